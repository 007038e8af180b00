#include "text/grammar/trigger.h"

#include "base/alloc.h"
#include "base/span.h"
#include "base/status.h"
#include "text/tokenizer/pattern.h"

enum { MAX_STEPS = 1 << 22, MAX_HEAP_KIB = 1 << 16 }; /* For one token. */

typedef struct {
    cria_token token;
    pcre2_code *code; /* NULL for a token. */
    bool is_full;
} trigger;

struct cria_triggers {
    pcre2_general_context *memory;
    pcre2_match_context *limits;
    size_t len;
    trigger list[CRIA_MAX_TRIGGERS];
};

static cria_status compile(cria_trigger given, size_t n_vocab, pcre2_compile_context *context, trigger *out,
                           cria_error *err) {
    *out = (trigger){.token = given.token, .is_full = given.kind == CRIA_TRIGGER_FULL_PATTERN};
    if (given.kind == CRIA_TRIGGER_TOKEN)
        return given.token < n_vocab
                   ? CRIA_OK
                   : cria_fail(err, CRIA_ERR_INVALID, "token %u is outside the vocabulary", given.token);
    if (given.kind > CRIA_TRIGGER_FULL_PATTERN) return cria_fail(err, CRIA_ERR_INVALID, "unknown kind %d", given.kind);
    if (given.text.len == 0) return cria_fail(err, CRIA_ERR_INVALID, "the text is empty");

    /* The options give ECMAScript's meanings. Output can end inside a character, so patterns match bytes. */
    uint32_t options =
        PCRE2_DOLLAR_ENDONLY | PCRE2_ALT_BSUX | PCRE2_ALLOW_EMPTY_CLASS | PCRE2_NEVER_UTF | PCRE2_AUTO_CALLOUT;
    if (given.kind == CRIA_TRIGGER_WORD) options = PCRE2_LITERAL;
    if (out->is_full) options |= PCRE2_ANCHORED | PCRE2_ENDANCHORED;
    int code;
    size_t offset;
    out->code = pcre2_compile((PCRE2_SPTR)given.text.data, given.text.len, options, &code, &offset, context);
    if (out->code) return CRIA_OK;
    if (code == PCRE2_ERROR_HEAP_FAILED) return cria_no_memory(err);
    char reason[128];
    pcre2_get_error_message(code, (PCRE2_UCHAR *)reason, sizeof reason);
    return cria_fail(err, CRIA_ERR_INVALID, "%s at offset %zu of \"%.*s\"", reason, offset, CRIA_STR_ARG(given.text));
}

static cria_status compile_all(cria_triggers *triggers, cria_trigger_span list, size_t n_vocab, cria_error *err) {
    triggers->memory = cria_pattern_allocator();
    triggers->limits = triggers->memory ? pcre2_match_context_create(triggers->memory) : NULL;
    pcre2_compile_context *context = triggers->limits ? pcre2_compile_context_create(triggers->memory) : NULL;
    if (!context) return cria_no_memory(err);
    pcre2_set_heap_limit(triggers->limits, MAX_HEAP_KIB);
    cria_status status = CRIA_OK;
    for (; triggers->len < list.len && status == CRIA_OK; triggers->len++) {
        status = compile(list.data[triggers->len], n_vocab, context, &triggers->list[triggers->len], err);
        if (status != CRIA_OK) cria_error_prefix(err, "grammar_triggers[%zu]", triggers->len);
    }
    pcre2_compile_context_free(context);
    return status;
}

cria_status cria_triggers_create(cria_trigger_span list, size_t n_vocab, cria_triggers **out, cria_error *err) {
    *out = NULL;
    if (list.len == 0 || list.len > CRIA_MAX_TRIGGERS)
        return cria_fail(err, list.len ? CRIA_ERR_LIMIT : CRIA_ERR_INVALID,
                         "grammar_triggers: a lazy grammar needs 1 to %d, not %zu", CRIA_MAX_TRIGGERS, list.len);
    cria_triggers *triggers = cria_calloc(1, sizeof *triggers);
    cria_status status = triggers ? compile_all(triggers, list, n_vocab, err) : cria_no_memory(err);
    if (status == CRIA_OK)
        *out = triggers;
    else
        cria_triggers_destroy(triggers);
    return status;
}

void cria_triggers_destroy(cria_triggers *triggers) {
    if (!triggers) return;
    for (size_t i = 0; i < triggers->len; i++) pcre2_code_free(triggers->list[i].code);
    pcre2_match_context_free(triggers->limits);
    pcre2_general_context_free(triggers->memory);
    cria_free(triggers);
}

/* The first group that is not empty, or else the match. */
static size_t start_of_match(const size_t *offsets, size_t n_groups) {
    for (size_t i = 1; i < n_groups; i++)
        if (offsets[2 * i + 1] > offsets[2 * i]) return offsets[2 * i];
    return offsets[0];
}

/* PCRE2's own limit starts afresh at each place in the text, and does not count what a repeat runs over. */
typedef struct {
    pcre2_match_context *context;
    size_t n_steps, position;
} effort;

static int count_step(pcre2_callout_block *step, void *user) {
    enum { BYTES_PER_STEP = 8 };
    effort *spent = user;
    size_t distance = step->current_position - cria_min(step->current_position, spent->position);
    spent->position = step->current_position;
    spent->n_steps += 1 + distance / BYTES_PER_STEP;
    return spent->n_steps > MAX_STEPS ? PCRE2_ERROR_CALLOUT : 0;
}

/* A match that the end of the output cuts short tells where to resume, so the search as a whole is linear. */
static cria_status find_pattern(const cria_triggers *triggers, const trigger *pattern, effort *spent, cria_str output,
                                size_t from, cria_trigger_search *search, cria_error *err) {
    pcre2_match_data *match = pcre2_match_data_create_from_pattern(pattern->code, triggers->memory);
    if (!match) return cria_no_memory(err);
    int result = pcre2_match(pattern->code, (PCRE2_SPTR)output.data, output.len, pattern->is_full ? 0 : from,
                             pattern->is_full ? 0 : PCRE2_PARTIAL_SOFT, match, spent->context);
    const size_t *offsets = pcre2_get_ovector_pointer(match);
    if (result > 0) search->start = cria_min(search->start, start_of_match(offsets, result));
    if (result == PCRE2_ERROR_PARTIAL) search->resume = cria_min(search->resume, offsets[0]);
    pcre2_match_data_free(match);
    if (result > 0 || result == PCRE2_ERROR_PARTIAL || result == PCRE2_ERROR_NOMATCH) return CRIA_OK;
    if (result == PCRE2_ERROR_NOMEMORY) return cria_no_memory(err);
    return cria_fail(err, CRIA_ERR_LIMIT, "grammar_triggers[%td]: the pattern takes too much work; make it simpler",
                     pattern - triggers->list);
}

cria_status cria_triggers_find(const cria_triggers *triggers, cria_str output, cria_token token, size_t token_offset,
                               cria_trigger_search *search, cria_error *err) {
    size_t from = search->resume;
    *search = (cria_trigger_search){.start = SIZE_MAX, .resume = output.len};
    effort spent = {pcre2_match_context_copy(triggers->limits), .position = from};
    if (!spent.context) return cria_no_memory(err);
    pcre2_set_callout(spent.context, count_step, &spent);
    cria_status status = CRIA_OK;
    for (const trigger *next = triggers->list; next < triggers->list + triggers->len && status == CRIA_OK; next++) {
        if (next->code)
            status = find_pattern(triggers, next, &spent, output, from, search, err);
        else if (next->token == token)
            search->start = cria_min(search->start, token_offset);
    }
    pcre2_match_context_free(spent.context);
    return status;
}

#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

/* NFKC makes a text at most 11 times longer, and marking spaces 3 times. */
enum { MAX_GROWTH = 64 };

typedef enum { NORMAL_FORM, REWRITE, STRIP_LEFT, STRIP_RIGHT, PREPEND, REPLACE, CHARSMAP } step_kind;

/* Appends what becomes of one character, and returns true, unless it stays as it is. */
typedef bool (*rewrite_rule)(uint32_t character, cria_buffer *out);

typedef struct cria_normalizer_step {
    step_kind kind;
    cria_normal_form form;
    rewrite_rule rule;
    cria_pattern pattern;
    cria_str content;
} step;

/* ---- Rules for single characters ---- */

static bool lower_case(uint32_t character, cria_buffer *out) {
    enum { CAPITAL_I_WITH_DOT = 0x130, COMBINING_DOT = 0x307 };
    uint32_t lower = (uint32_t)utf8proc_tolower((int32_t)character);
    if (lower == character) return false;
    cria_buffer_append_code_point(out, lower);
    if (character == CAPITAL_I_WITH_DOT) cria_buffer_append_code_point(out, COMBINING_DOT);
    return true;
}

static bool drop_mark(uint32_t character, cria_buffer *out) {
    (void)out;
    return cria_is_mark(character);
}

static bool drop_nonspacing_mark(uint32_t character, cria_buffer *out) {
    (void)out;
    return cria_is_nonspacing_mark(character);
}

static bool clean_for_bert(uint32_t character, cria_buffer *out) {
    if (character >= ' ' && character <= '~') return false;
    if (cria_is_invisible(character)) return true;
    if (cria_is_whitespace(character)) cria_buffer_append_byte(out, ' ');
    return cria_is_whitespace(character);
}

static bool surround_ideograph(uint32_t character, cria_buffer *out) {
    if (!cria_is_ideograph(character)) return false;
    cria_buffer_append_byte(out, ' ');
    cria_buffer_append_code_point(out, character);
    cria_buffer_append_byte(out, ' ');
    return true;
}

/* ---- Reading the steps ---- */

static cria_status add(cria_normalizer *normalizer, step added, cria_error *err) {
    added.content.data = cria_arena_strdup(&normalizer->arena, added.content);
    return added.content.data && cria_array_push(&normalizer->steps, added) ? CRIA_OK : cria_no_memory(err);
}

static cria_status add_rule(cria_normalizer *normalizer, rewrite_rule rule, cria_error *err) {
    return add(normalizer, (step){.kind = REWRITE, .rule = rule}, err);
}

static cria_status add_replace(cria_normalizer *normalizer, const json_t *declared, cria_error *err) {
    CRIA_TRY(add(normalizer, (step){.kind = REPLACE, .content = cria_field_str(declared, "content")}, err));
    cria_pattern *pattern = &normalizer->steps.data[normalizer->steps.len - 1].pattern;
    return cria_pattern_init(pattern, json_object_get(declared, "pattern"), err);
}

static cria_status add_strip(cria_normalizer *normalizer, const json_t *declared, cria_error *err) {
    if (cria_field_bool(declared, "strip_left", true)) CRIA_TRY(add(normalizer, (step){.kind = STRIP_LEFT}, err));
    return cria_field_bool(declared, "strip_right", true) ? add(normalizer, (step){.kind = STRIP_RIGHT}, err) : CRIA_OK;
}

static cria_status add_bert(cria_normalizer *normalizer, const json_t *declared, cria_error *err) {
    bool lowercase = cria_field_bool(declared, "lowercase", true);
    if (cria_field_bool(declared, "clean_text", true)) CRIA_TRY(add_rule(normalizer, clean_for_bert, err));
    if (cria_field_bool(declared, "handle_chinese_chars", true))
        CRIA_TRY(add_rule(normalizer, surround_ideograph, err));
    if (cria_field_bool(declared, "strip_accents", lowercase)) {
        CRIA_TRY(add(normalizer, (step){.kind = NORMAL_FORM, .form = CRIA_NFD}, err));
        CRIA_TRY(add_rule(normalizer, drop_nonspacing_mark, err));
    }
    return lowercase ? add_rule(normalizer, lower_case, err) : CRIA_OK;
}

static cria_status add_charsmap(cria_normalizer *normalizer, const cria_metadata *metadata, cria_error *err) {
    const cria_meta_entry *stored = cria_metadata_find(metadata, "tokenizer.ggml.precompiled_charsmap");
    if (!stored || stored->len == 0) return CRIA_OK;
    if (normalizer->charsmap.trie.data)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "a second \"Precompiled\" normalizer is not supported");
    if (stored->type != CRIA_META_U8 && stored->type != CRIA_META_I8)
        return cria_fail(err, CRIA_ERR_CORRUPT, "%s is not an array of bytes", stored->key);
    cria_str copy = {cria_arena_copy(&normalizer->arena, stored->data, stored->len, 1), stored->len};
    if (!copy.data) return cria_no_memory(err);
    CRIA_TRY(cria_charsmap_init(&normalizer->charsmap, copy, err));
    return add(normalizer, (step){.kind = CHARSMAP}, err);
}

static cria_status add_declared(cria_normalizer *normalizer, const json_t *declared, const cria_metadata *metadata,
                                cria_error *err) {
    static const char *const forms[] = {
        [CRIA_NFD] = "NFD", [CRIA_NFC] = "NFC", [CRIA_NFKD] = "NFKD", [CRIA_NFKC] = "NFKC"};
    cria_str type = cria_field_str(declared, "type");
    for (cria_normal_form form = 0; form < CRIA_COUNT(forms); form++)
        if (cria_str_is(type, forms[form])) return add(normalizer, (step){.kind = NORMAL_FORM, .form = form}, err);
    if (cria_str_is(type, "Lowercase")) return add_rule(normalizer, lower_case, err);
    if (cria_str_is(type, "StripAccents")) return add_rule(normalizer, drop_mark, err);
    if (cria_str_is(type, "Strip")) return add_strip(normalizer, declared, err);
    if (cria_str_is(type, "Replace")) return add_replace(normalizer, declared, err);
    if (cria_str_is(type, "BertNormalizer")) return add_bert(normalizer, declared, err);
    if (cria_str_is(type, "Precompiled")) return add_charsmap(normalizer, metadata, err);
    if (cria_str_is(type, "Prepend"))
        return add(normalizer, (step){.kind = PREPEND, .content = cria_field_str(declared, "prepend")}, err);
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, "the normalizer \"%.*s\" is not supported", CRIA_STR_ARG(type));
}

cria_status cria_normalizer_init(cria_normalizer *normalizer, const json_t *steps, const cria_metadata *metadata,
                                 cria_error *err) {
    if (json_array_size(steps) > CRIA_MAX_STEPS)
        return cria_fail(err, CRIA_ERR_LIMIT, "the tokenizer has more than %d normalizers", CRIA_MAX_STEPS);
    for (size_t i = 0; i < json_array_size(steps); i++)
        CRIA_TRY(add_declared(normalizer, json_array_get(steps, i), metadata, err));
    return CRIA_OK;
}

void cria_normalizer_deinit(cria_normalizer *normalizer) {
    for (size_t i = 0; i < normalizer->steps.len; i++) cria_pattern_deinit(&normalizer->steps.data[i].pattern);
    cria_free(normalizer->steps.data);
    cria_arena_deinit(&normalizer->arena);
    *normalizer = (cria_normalizer){0};
}

/* ---- Running them ---- */

void cria_normalizer_scratch_deinit(cria_normalizer_scratch *scratch) {
    for (size_t i = 0; i < CRIA_COUNT(scratch->texts); i++) cria_buffer_deinit(&scratch->texts[i]);
    cria_search_deinit(&scratch->search);
}

static void rewrite(rewrite_rule rule, cria_str text, cria_buffer *out) {
    for (size_t begin = 0, end = 0; begin < text.len; begin = end)
        if (!rule(cria_next_character(text, &end), out)) cria_buffer_append(out, cria_str_slice(text, begin, end));
}

/* Stops early once `out` has more than max_len bytes. */
static cria_status replace(const step *s, cria_search *search, cria_str text, size_t max_len, cria_buffer *out,
                           cria_error *err) {
    cria_match match = {0};
    do {
        size_t copied = match.end;
        CRIA_TRY(cria_pattern_next(&s->pattern, search, text, &match, err));
        cria_buffer_append(out, cria_str_slice(text, copied, match.begin));
        if (match.found) cria_buffer_append(out, s->content);
    } while (match.found && out->len <= max_len);
    return CRIA_OK;
}

cria_status cria_normalize(const cria_normalizer *normalizer, cria_normalizer_scratch *scratch, cria_edges edges,
                           cria_str *text, cria_error *err) {
    size_t max_len = cria_min(MAX_GROWTH * text->len + CRIA_MAX_TOKEN_BYTES, 3 * (size_t)CRIA_MAX_TEXT_BYTES);
    for (size_t i = 0; i < normalizer->steps.len && text->len; i++) {
        const step *s = &normalizer->steps.data[i];
        cria_buffer *out = &scratch->texts[i % 2];
        cria_buffer_truncate(out, 0);
        switch (s->kind) {
        case NORMAL_FORM: cria_append_normal_form(out, *text, s->form); break;
        case REWRITE: rewrite(s->rule, *text, out); break;
        case STRIP_LEFT: cria_buffer_append(out, edges.starts_segment ? cria_strip_left(*text) : *text); break;
        case STRIP_RIGHT: cria_buffer_append(out, edges.ends_segment ? cria_strip_right(*text) : *text); break;
        case REPLACE: CRIA_TRY(replace(s, &scratch->search, *text, max_len, out, err)); break;
        case CHARSMAP: cria_charsmap_apply(&normalizer->charsmap, *text, max_len, out); break;
        case PREPEND:
            if (edges.starts_segment) cria_buffer_append(out, s->content);
            cria_buffer_append(out, *text);
            break;
        }
        if (out->failed) return cria_no_memory(err);
        if (out->len > max_len)
            return cria_fail(err, CRIA_ERR_LIMIT, "the tokenizer's normalizer grows a text past %zu bytes", max_len);
        *text = cria_buffer_view(out);
    }
    return CRIA_OK;
}

#include "text/grammar/matcher.h"

#include "base/span.h"
#include "text/grammar/automaton.h"
#include "text/grammar/compiled.h"
#include "text/grammar/derive.h"

enum { HISTORY = CRIA_MATCHER_MAX_ROLLBACK + 1 };

/* Stands for a lazy grammar's state before its trigger. No state that a matcher reaches is this rule. */
#define WAITING CRIA_RULE_NOTHING

typedef struct {
    cria_token token;
    size_t end;    /* Of its text in `free_text`. */
    size_t resume; /* Where the next search for a trigger begins. */
} free_token;

struct cria_matcher {
    cria_grammar *grammar;
    cria_automaton automaton;
    size_t n_accepted;
    struct {
        cria_rule root;
        cria_rule after[HISTORY]; /* after[n % HISTORY] is the state after n tokens. */
    } states;
    cria_buffer free_text; /* The output up to the trigger. */
    CRIA_ARRAY(free_token) free_tokens;
};

cria_status cria_matcher_create(const cria_grammar *grammar, cria_matcher **out, cria_error *err) {
    *out = NULL;
    cria_matcher *matcher = cria_calloc(1, sizeof *matcher);
    if (!matcher) return cria_no_memory(err);
    matcher->grammar = cria_grammar_share(grammar);
    matcher->states.root = grammar->root;
    matcher->states.after[0] = grammar->triggers ? WAITING : grammar->root;
    cria_status status = cria_automaton_init(&matcher->automaton, grammar->rules, grammar->tries, err);
    if (status == CRIA_OK)
        *out = matcher;
    else
        cria_matcher_destroy(matcher);
    return status;
}

void cria_matcher_destroy(cria_matcher *matcher) {
    if (!matcher) return;
    cria_automaton_deinit(&matcher->automaton);
    cria_buffer_deinit(&matcher->free_text);
    cria_free(matcher->free_tokens.data);
    cria_grammar_destroy(matcher->grammar);
    cria_free(matcher);
}

static cria_rule refreshed_state(cria_matcher *matcher) {
    cria_automaton_refresh(&matcher->automaton, (cria_rule *)&matcher->states, 1 + HISTORY);
    return matcher->states.after[matcher->n_accepted % HISTORY];
}

cria_status cria_matcher_mask(cria_matcher *matcher, const uint64_t **mask, cria_error *err) {
    cria_rule state = refreshed_state(matcher);
    *mask = state == WAITING ? NULL : cria_automaton_mask(&matcher->automaton, state);
    return cria_rules_status(matcher->automaton.rules, err);
}

/* The state after the free output from offset `start` on, which may lie inside a token. */
static cria_rule replay(cria_matcher *matcher, size_t start) {
    cria_rule state = matcher->states.root;
    cria_str text = cria_buffer_view(&matcher->free_text);
    for (size_t i = 0, begin = 0; i < matcher->free_tokens.len; begin = matcher->free_tokens.data[i++].end) {
        free_token next = matcher->free_tokens.data[i];
        if (begin >= start && next.end > begin)
            state = cria_automaton_step(&matcher->automaton, state, next.token);
        else if (next.end > start)
            state = cria_rule_derive_text(matcher->automaton.rules, state, cria_str_slice(text, start, next.end));
    }
    return state;
}

/* `*state` stays WAITING unless the token fires a trigger. */
static cria_status accept_free(cria_matcher *matcher, cria_token token, cria_str bytes, cria_rule *state,
                               cria_error *err) {
    /* Drops what was rolled back or refused. */
    matcher->free_tokens.len = matcher->n_accepted;
    free_token last = matcher->n_accepted ? matcher->free_tokens.data[matcher->n_accepted - 1] : (free_token){0};
    cria_buffer_truncate(&matcher->free_text, last.end);
    cria_buffer_append(&matcher->free_text, bytes);
    if (matcher->free_text.failed) return cria_no_memory(err);

    cria_str text = cria_buffer_view(&matcher->free_text);
    cria_trigger_search search = {.resume = last.resume};
    CRIA_TRY(cria_triggers_find(matcher->grammar->triggers, text, token, last.end, &search, err));
    if (!cria_array_push(&matcher->free_tokens, (free_token){token, text.len, search.resume}))
        return cria_no_memory(err);
    if (search.start == SIZE_MAX) return CRIA_OK;
    *state = replay(matcher, search.start);
    CRIA_TRY(cria_rules_status(matcher->automaton.rules, err));
    if (*state != CRIA_RULE_NOTHING) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID, "grammar: a trigger fired, but the grammar cannot start with \"%.*s\"",
                     CRIA_STR_ARG(cria_str_slice(text, search.start, text.len)));
}

cria_status cria_matcher_accept(cria_matcher *matcher, cria_token token, cria_error *err) {
    const cria_tokenizer *tokenizer = cria_vocabulary_tokenizer(matcher->automaton.rules->vocabulary);
    if (token >= cria_tokenizer_n_vocab(tokenizer))
        return cria_fail(err, CRIA_ERR_INVALID, "grammar: token %u is outside the vocabulary", token);
    cria_str bytes = cria_tokenizer_bytes(tokenizer, token);
    cria_rule state = refreshed_state(matcher);
    if (state == WAITING) {
        CRIA_TRY(accept_free(matcher, token, bytes, &state, err));
    } else {
        state = cria_automaton_step(&matcher->automaton, state, token);
        CRIA_TRY(cria_rules_status(matcher->automaton.rules, err));
        if (state == CRIA_RULE_NOTHING)
            return cria_fail(err, CRIA_ERR_INVALID, "grammar: token %u, \"%.*s\", is not allowed here", token,
                             CRIA_STR_ARG(bytes));
    }
    matcher->states.after[++matcher->n_accepted % HISTORY] = state;
    return CRIA_OK;
}

void cria_matcher_rollback(cria_matcher *matcher, size_t n_tokens) {
    matcher->n_accepted -= cria_min(n_tokens, matcher->n_accepted);
}

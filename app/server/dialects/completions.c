/* OpenAI's text completions. With `echo` and `logprobs` they score a prompt, as evaluation harnesses need. */
#include "base/utf8.h"
#include "server/dialects/handlers.h"
#include "server/generate.h"
#include "server/infill.h"
#include "server/reports.h"
#include "server/request_fields.h"

static const char KIND[] = "text_completion";

/* From each alternative's text to its log-probability. Of tokens that read the same, the likeliest counts. */
static json_t *alternatives_json(const json_t *score) {
    if (json_is_null(json_object_get(score, "logprob"))) return json_null();
    const json_t *alternatives = json_object_get(score, "top_logprobs");
    json_t *by_text = json_object();
    for (size_t i = 0; i < json_array_size(alternatives); i++) {
        const json_t *alternative = json_array_get(alternatives, i);
        cria_str text = cria_json_str(json_object_get(alternative, "token"));
        if (json_object_getn(by_text, text.data, text.len) ||
            json_object_setn(by_text, text.data, text.len, json_object_get(alternative, "logprob")) == 0)
            continue;
        json_decref(by_text);
        return NULL;
    }
    return by_text;
}

/* OpenAI's columns, and beside them the rows that llama.cpp gives. */
static json_t *logprobs_json(choice_state *c, json_t *scores) {
    json_t *tokens = json_array(), *logprobs = json_array(), *tops = json_array(), *offsets = json_array();
    for (size_t i = 0; i < json_array_size(scores); i++) {
        const json_t *score = json_array_get(scores, i);
        add_item(&tokens, json_incref(json_object_get(score, "token")));
        add_item(&logprobs, json_incref(json_object_get(score, "logprob")));
        add_item(&tops, alternatives_json(score));
        add_item(&offsets, json_integer((json_int_t)c->n_characters_sent));
        c->n_characters_sent += cria_utf8_count(cria_json_str(json_object_get(score, "token")));
    }
    return OBJECT(PAIR("tokens", tokens), PAIR("token_logprobs", logprobs), PAIR("top_logprobs", tops),
                  PAIR("text_offset", offsets), PAIR("content", json_incref(scores)));
}

static json_t *choice_json(const generation *g, choice_state *c, cria_str text, json_t *scores, const char *reason) {
    return OBJECT(PAIR("index", c->index), PAIR("text", text),
                  PAIR("logprobs", g->options.logprobs ? logprobs_json(c, scores) : json_null()),
                  PAIR("finish_reason", reason), PAIR_IF(reason && g->is_truncated, "truncated", json_true()));
}

/* ---- Echo ---- */

/* NULL if the prompt was not given as a string. */
static const json_t *given_text(const generation *g, const choice_state *c) {
    const json_t *prompt = json_object_get(g->x->in.object, "prompt");
    if (json_array_size(prompt) == g->prompts.len) prompt = json_array_get(prompt, c->index / g->options.n_choices);
    return json_is_string(prompt) ? prompt : NULL;
}

static void echo_text(const generation *g, const choice_state *c, cria_buffer *out) {
    cria_str spelled = {0};
    const json_t *given = given_text(g, c);
    if (!given) out->failed |= cria_detokenize(g->x->served->model, c->prompt, &spelled, NULL) != CRIA_OK;
    cria_buffer_append(out, given ? cria_json_str(given) : spelled);
    cria_free(spelled.data);
}

static json_t *echo_scores(const generation *g, const choice_state *c) {
    json_t *scores = json_array();
    for (uint32_t position = 0; g->options.prompt_logprobs && position < c->prompt.len; position++) {
        cria_token_score score;
        bool is_scored = cria_request_prompt_score(c->request, position, &score, NULL) == CRIA_OK;
        add_item(&scores, token_score_json(g, c->prompt.data[position], is_scored ? &score : NULL));
    }
    /* A BOS that the tokenizer added is not in the text, and must not shift the offsets. */
    const cria_model *model = g->x->served->model;
    cria_token bos = cria_token_special(model, CRIA_SPECIAL_BOS);
    const json_t *given = given_text(g, c);
    json_t *first = json_array_get(scores, 0);
    bool hides_bos = first && given && c->prompt.data[0] == bos &&
                     !cria_str_starts_with(cria_json_str(given), cria_token_bytes(model, bos));
    if (!hides_bos || json_object_set_new(first, "token", json_string("")) == 0) return scores;
    json_decref(scores);
    return NULL;
}

/* The prompt if it is to be echoed, and after it what was generated unless that is streamed. */
static json_t *opening_json(const generation *g, choice_state *c) {
    cria_buffer text = {0};
    json_t *scores = echo_scores(g, c);
    if (g->wants_echo) echo_text(g, c, &text);
    if (!g->is_stream) cria_buffer_append(&text, cria_buffer_view(&c->text));
    bool failed = text.failed || !scores || (!g->is_stream && json_array_extend(scores, c->scores) != 0);
    json_t *choice =
        failed ? NULL : choice_json(g, c, cria_buffer_view(&text), scores, g->is_stream ? NULL : finish_reason(c));
    cria_buffer_deinit(&text);
    json_decref(scores);
    return choice;
}

/* ---- Replies ---- */

static cria_status send_whole(generation *g) {
    json_t *choices = json_array();
    for (size_t i = 0; i < g->n_choices; i++) add_item(&choices, opening_json(g, &g->choices[i]));
    return send_json(g->x, openai_summary(g, KIND, choices));
}

static void send_progress(generation *g, const choice_state *first, cria_request_stats stats) {
    json_t *choice = OBJECT(PAIR("index", first->index), PAIR("text", ""));
    send_data(g->x, with_progress(openai_envelope(g, KIND, array_of(choice)), g, stats));
}

static void send_event(generation *g, choice_state *c, const cria_event *event) {
    bool is_token = event->kind == CRIA_EVENT_TOKEN, is_first_event = c->tokens.len == (is_token ? 1 : 0);
    if (g->wants_echo && is_first_event) send_data(g->x, openai_envelope(g, KIND, array_of(opening_json(g, c))));
    json_t *chunk = openai_envelope(g, KIND, array_of(choice_json(g, c, event->text, c->scores, finish_reason(c))));
    send_data(g->x, EXTENDED(chunk, PAIR_IF(g->wants_timings || !is_token, "timings", timings_json(c))));
}

static void send_end(generation *g) {
    end_openai_stream(g, KIND);
}

static const dialect COMPLETIONS = {
    .whole = send_whole,
    .progress = send_progress,
    .event = send_event,
    .end = send_end,
    .id_prefix = "cmpl-",
    .kept_keys = "prompt",
};

cria_status handle_completions(exchange *x) {
    generation *g = generation_create(x, &COMPLETIONS);
    if (!g) return x->error.status;
    field_bool(x->in, "echo", &g->wants_echo);
    g->options.prompt_logprobs = g->wants_echo && g->options.logprobs;
    uint32_t best_of = 1;
    field_count(x->in, "best_of", &best_of);
    if (best_of > g->options.n_choices)
        field_fail(x->in, "best_of", "is not supported: ask for n replies and choose among them");
    bool has_suffix = field_text(x->in, "suffix").len > 0;
    if (has_suffix && g->wants_echo) field_fail(x->in, "suffix", "cannot be given together with echo");
    read_grammar(g);
    CRIA_TRY(read_prompts(x, "prompt", GENERATION_MAX_CHOICES, &g->prompts));
    if (has_suffix) CRIA_TRY(add_suffix_to_prompts(g));
    return generation_run(g);
}

/* OpenAI's text completions. With `echo` and `logprobs` they score a prompt, as evaluation harnesses need. */
#include "server/reports.h"
#include "server/request_fields.h"
#include "server/routes.h"

static const char OBJECT[] = "text_completion";

static bool echoes(const generation *g) {
    return json_is_true(json_object_get(g->x->in.object, "echo"));
}

static size_t count_characters(cria_str text) {
    size_t n = 0;
    for (size_t i = 0; i < text.len; i++) n += (text.data[i] & 0xC0) != 0x80;
    return n;
}

/* OpenAI's columns, and beside them the rows that llama.cpp gives. Takes the scores, and advances the offset. */
static json_t *logprobs_json(json_t *scores, size_t *offset) {
    json_t *tokens = json_array(), *logprobs = json_array(), *tops = json_array(), *offsets = json_array();
    for (size_t i = 0; i < json_array_size(scores); i++) {
        const json_t *score = json_array_get(scores, i), *alternatives = json_object_get(score, "top_logprobs");
        json_t *top = json_is_null(json_object_get(score, "logprob")) ? json_null() : json_object();
        for (size_t j = 0; j < json_array_size(alternatives); j++) {
            cria_str text = cria_json_str(json_object_get(json_array_get(alternatives, j), "token"));
            if (!json_object_getn(top, text.data, text.len))
                json_object_setn(top, text.data, text.len, json_object_get(json_array_get(alternatives, j), "logprob"));
        }
        json_array_append(tokens, json_object_get(score, "token"));
        json_array_append(logprobs, json_object_get(score, "logprob"));
        json_array_append_new(tops, top);
        json_array_append_new(offsets, json_integer((json_int_t)*offset));
        *offset += count_characters(cria_json_str(json_object_get(score, "token")));
    }
    return json_pack("{s:o, s:o, s:o, s:o, s:o}", "tokens", tokens, "token_logprobs", logprobs, "top_logprobs", tops,
                     "text_offset", offsets, "content", scores);
}

/* Takes the scores. */
static json_t *choice_json(const generation *g, const choice_state *c, cria_str text, json_t *scores, size_t *offset,
                           const char *reason) {
    json_t *logprobs = g->options.logprobs ? logprobs_json(json_incref(scores), offset) : NULL;
    json_decref(scores);
    return json_pack("{s:i, s:o, s:o?, s:s?}", "index", c->index, "text", text_json(text), "logprobs", logprobs,
                     "finish_reason", reason);
}

/* With `echo`, appends the prompt's text and gives its scores. */
static json_t *echo_prompt(const generation *g, const choice_state *c, cria_buffer *text) {
    json_t *scores = json_array();
    if (!echoes(g)) return scores;
    cria_str prompt = {0};
    text->failed |= cria_detokenize(g->x->server->runtime.model, c->prompt, &prompt, NULL) != CRIA_OK;
    cria_buffer_append(text, prompt);
    cria_free(prompt.data);
    for (uint32_t position = 0; g->options.logprobs && position < c->prompt.len; position++) {
        cria_token_score score;
        bool is_scored = cria_request_prompt_score(c->request, position, &score, NULL) == CRIA_OK;
        json_array_append_new(scores, token_score_json(g, c->prompt.data[position], is_scored ? &score : NULL));
    }
    return scores;
}

static json_t *whole(const generation *g) {
    json_t *choices = json_array();
    for (const choice_state *c = g->choices; c < g->choices + g->n_choices; c++) {
        cria_buffer text = {0};
        json_t *scores = echo_prompt(g, c, &text);
        json_array_extend(scores, c->scores);
        cria_buffer_append(&text, cria_buffer_view(&c->text));
        json_array_append_new(choices,
                              choice_json(g, c, cria_buffer_view(&text), scores, &(size_t){0}, finish_reason(c)));
        g->x->out.failed |= text.failed;
        cria_buffer_deinit(&text);
    }
    json_t *reply = openai_envelope(g, OBJECT, choices);
    json_object_update_new(reply, json_pack("{s:o, s:o}", "usage", usage_json(g), "timings", timings_json(g->choices)));
    return reply;
}

static void send_chunk(generation *g, choice_state *c, cria_str text, json_t *scores, const char *reason) {
    json_t *chunk =
        openai_envelope(g, OBJECT, json_pack("[o]", choice_json(g, c, text, scores, &c->n_characters_sent, reason)));
    if (g->wants_timings || reason) json_object_set_new(chunk, "timings", timings_json(c));
    send_data(g->x, chunk);
}

static void send_event(generation *g, choice_state *c, const cria_event *event) {
    if (echoes(g) && c->tokens.len == (event->kind == CRIA_EVENT_TOKEN)) {
        cria_buffer text = {0};
        json_t *scores = echo_prompt(g, c, &text);
        send_chunk(g, c, cria_buffer_view(&text), scores, NULL);
        g->x->out.failed |= text.failed;
        cria_buffer_deinit(&text);
    }
    send_chunk(g, c, event->text, latest_score_json(c, event), finish_reason(c));
}

static void end(generation *g) {
    end_openai_stream(g, OBJECT);
}

static const dialect COMPLETIONS = {whole, .event = send_event, .end = end, .id_prefix = "cmpl-"};

cria_status handle_completions(exchange *x) {
    generation *g = generation_create(x, &COMPLETIONS);
    if (!g) return x->error.status;
    field_bool(x->in, "echo", &g->options.prompt_logprobs);
    g->options.prompt_logprobs &= g->options.logprobs;
    uint32_t best_of = 1;
    field_count(x->in, "best_of", &best_of);
    if (best_of > g->options.n_choices)
        field_fail(x->in, "best_of", "is not supported: ask for n replies and choose among them");
    field_refuse(x->in, "suffix", "use /infill");
    read_grammar(g);
    read_prompts(x, "prompt", GENERATION_MAX_CHOICES, &g->prompts);
    return generation_run(g);
}

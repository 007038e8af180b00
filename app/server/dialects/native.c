/* llama.cpp's own routes: completion, infill and tokenising. */
#include "base/utf8.h"
#include "server/dialects/handlers.h"
#include "server/generate.h"
#include "server/infill.h"
#include "server/reports.h"
#include "server/request_fields.h"

enum { MAX_RESPONSE_FIELDS = 64, MAX_PIECES = 1 << 20 };

/* ---- Completion ---- */

/* Keeps the slash paths of `response_fields`, each under its whole path. Takes the result. */
static json_t *select_fields(const generation *g, json_t *result) {
    const json_t *paths = json_object_get(g->x->in.object, "response_fields");
    if (json_array_size(paths) == 0) return result;
    json_t *selected = json_object();
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *path = cria_json_str(json_array_get(paths, i)).data;
        json_t *value = *path ? result : NULL;
        for (const char *rest = path; value && *rest; rest += *rest == '/') {
            value = json_object_getn(value, rest, strcspn(rest, "/"));
            rest += strcspn(rest, "/");
        }
        if (value) selected = EXTENDED(selected, PAIR(path, json_incref(value)));
    }
    json_decref(result);
    return selected;
}

static json_t *piece_json(const generation *g, const choice_state *c, cria_str text, cria_token_span tokens) {
    bool has_finished = c->finish != CRIA_FINISH_NONE;
    return OBJECT(PAIR("index", c->index), PAIR("content", text), PAIR("tokens", tokens_json(tokens)),
                  PAIR("stop", json_boolean(has_finished)), PAIR("id_slot", 0), PAIR("tokens_predicted", c->tokens.len),
                  PAIR("tokens_evaluated", c->prompt.len),
                  PAIR_IF(g->wants_timings || has_finished, "timings", timings_json(c)));
}

static json_t *with_scores(json_t *piece, const choice_state *c) {
    return EXTENDED(piece, PAIR_IF(json_array_size(c->scores), "completion_probabilities", json_incref(c->scores)));
}

/* Takes the last piece. */
static json_t *final_json(const generation *g, const choice_state *c, json_t *piece) {
    piece = with_outcome(piece, g, c);
    return piece ? select_fields(g, piece) : NULL;
}

static json_t *result_json(const generation *g, const choice_state *c) {
    cria_token_span tokens = {c->tokens.data, g->wants_tokens ? c->tokens.len : 0};
    return final_json(g, c, with_scores(piece_json(g, c, cria_buffer_view(&c->text), tokens), c));
}

static cria_status send_whole(generation *g) {
    if (g->n_choices == 1) return send_json(g->x, result_json(g, g->choices));
    json_t *results = json_array();
    for (size_t i = 0; i < g->n_choices; i++) add_item(&results, result_json(g, &g->choices[i]));
    return send_json(g->x, results);
}

static void send_progress(generation *g, const choice_state *first, cria_request_stats stats) {
    json_t *piece = piece_json(g, first, cria_str_of(""), (cria_token_span){0});
    send_data(g->x, with_progress(piece, g, stats));
}

static void send_event(generation *g, choice_state *c, const cria_event *event) {
    bool is_token = event->kind == CRIA_EVENT_TOKEN;
    json_t *piece = piece_json(g, c, event->text, (cria_token_span){&event->token, is_token});
    send_data(g->x, is_token ? with_scores(piece, c) : final_json(g, c, piece));
}

static const dialect NATIVE = {
    .whole = send_whole,
    .progress = send_progress,
    .event = send_event,
    .id_prefix = "",
    .kept_keys = "response_fields",
};

static generation *create_generation(exchange *x) {
    generation *g = generation_create(x, &NATIVE);
    if (!g) return NULL;
    field_bool(x->in, "return_tokens", &g->wants_tokens);
    if (json_array_size(field_array(x->in, "response_fields")) > MAX_RESPONSE_FIELDS)
        field_fail(x->in, "response_fields", "lists more than the limit of %d", MAX_RESPONSE_FIELDS);
    read_grammar(g);
    return x->error.status == CRIA_OK ? g : NULL;
}

cria_status handle_native_completion(exchange *x) {
    generation *g = create_generation(x);
    if (!g) return x->error.status;
    read_prompts(x, "prompt", GENERATION_MAX_CHOICES, &g->prompts);
    return generation_run(g);
}

cria_status handle_infill(exchange *x) {
    generation *g = create_generation(x);
    cria_token_array *prompt = g ? prompt_list_add(x, &g->prompts) : NULL;
    if (!prompt) return x->error.status;
    read_infill_prompt(g, prompt);
    return generation_run(g);
}

/* ---- Tokens ---- */

static json_t *spelled_token_json(const exchange *x, cria_token token) {
    cria_str bytes = cria_token_bytes(x->served->model, token);
    return OBJECT(PAIR("id", token),
                  PAIR("piece", cria_utf8_valid_len(bytes) == bytes.len ? text_json(bytes) : bytes_json(bytes)));
}

/* One by one, since millions of them as JSON values would take gigabytes. */
static void send_tokens(exchange *x, cria_token_array tokens, bool wants_pieces) {
    send_text(x, "{\"tokens\":[");
    for (size_t i = 0; i < tokens.len; i++) {
        if (i > 0) send_text(x, ",");
        send_json(x, wants_pieces ? spelled_token_json(x, tokens.data[i]) : json_integer(tokens.data[i]));
    }
    send_text(x, "]}");
}

/* vLLM's clients send `prompt`, and expect special tokens unless they say otherwise. */
cria_status handle_tokenize(exchange *x) {
    bool is_vllm = !field_any(x->in, "content") && field_any(x->in, "prompt");
    const char *key = is_vllm ? "prompt" : "content";
    bool adds_special = is_vllm, parses_special = true, wants_pieces = false;
    field_bool(x->in, "add_special_tokens", &adds_special);
    field_bool(x->in, "add_special", &adds_special);
    field_bool(x->in, "parse_special", &parses_special);
    field_bool(x->in, "with_pieces", &wants_pieces);
    cria_token_array tokens = {0};
    append_prompt(x, key, field_any(x->in, key),
                  (adds_special ? CRIA_ADD_SPECIAL : 0) | (parses_special ? CRIA_PARSE_SPECIAL : 0), &tokens);
    if (wants_pieces && tokens.len > MAX_PIECES)
        field_fail(x->in, "with_pieces", "would spell out %zu tokens; the limit is %d", tokens.len, MAX_PIECES);
    if (exchange_finish_reading(x) == CRIA_OK) send_tokens(x, tokens, wants_pieces);
    cria_free(tokens.data);
    return x->error.status;
}

cria_status handle_detokenize(exchange *x) {
    cria_token_array tokens = {0};
    cria_str text = {0};
    append_prompt(x, "tokens", field_array(x->in, "tokens"), 0, &tokens);
    if (exchange_finish_reading(x) == CRIA_OK)
        cria_detokenize(x->served->model, (cria_token_span){tokens.data, tokens.len}, &text, &x->error);
    if (x->error.status == CRIA_OK) send_json(x, OBJECT(PAIR("content", text), PAIR("prompt", text)));
    cria_free(tokens.data);
    cria_free(text.data);
    return x->error.status;
}

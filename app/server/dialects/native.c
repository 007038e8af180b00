/* llama.cpp's own routes: completion, infill and tokenising. */
#include "base/utf8.h"
#include "server/reports.h"
#include "server/request_fields.h"
#include "server/routes.h"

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
        if (value) json_object_set(selected, path, value);
    }
    json_decref(result);
    return selected;
}

static json_t *piece_json(const generation *g, const choice_state *c, cria_str text, cria_token_span tokens,
                          json_t *scores) {
    json_t *piece = json_pack("{s:i, s:o, s:o, s:b, s:i, s:i, s:i}", "index", c->index, "content", text_json(text),
                              "tokens", tokens_json(tokens), "stop", c->finish != CRIA_FINISH_NONE, "id_slot", 0,
                              "tokens_predicted", (int)c->tokens.len, "tokens_evaluated", (int)c->prompt.len);
    if (json_array_size(scores)) json_object_set(piece, "completion_probabilities", scores);
    if (g->wants_timings || c->finish != CRIA_FINISH_NONE) json_object_set_new(piece, "timings", timings_json(c));
    json_decref(scores);
    return piece;
}

/* Takes the last piece, and adds how the choice ended. */
static json_t *final_json(const generation *g, const choice_state *c, json_t *piece) {
    cria_str prompt = {0};
    cria_detokenize(g->x->server->runtime.model, c->prompt, &prompt, NULL);
    cria_sampling sampling = g->sampling;
    sampling.seed = request_stats(c).seed;
    const char *stop_type = c->finish == CRIA_FINISH_END ? "eos" : c->finish == CRIA_FINISH_STOP ? "word" : "limit";
    json_object_update_new(piece, json_pack("{s:o, s:o, s:o, s:b, s:b, s:s, s:o, s:i}", "model",
                                            text_json(cria_str_of(g->x->server->model_name)), "generation_settings",
                                            sampling_json(&sampling, g->options.max_tokens), "prompt",
                                            text_json(prompt), "has_new_line", c->n_lines > 0, "truncated",
                                            g->is_truncated || c->finish == CRIA_FINISH_CONTEXT, "stop_type", stop_type,
                                            "stopping_word", text_json(cria_buffer_view(&c->stop)), "tokens_cached",
                                            (int)(c->prompt.len + cria_max(c->tokens.len, 1) - 1)));
    cria_free(prompt.data);
    return select_fields(g, piece);
}

static json_t *result_json(const generation *g, const choice_state *c) {
    cria_token_span tokens = {c->tokens.data,
                              json_is_true(json_object_get(g->x->in.object, "return_tokens")) ? c->tokens.len : 0};
    return final_json(g, c, piece_json(g, c, cria_buffer_view(&c->text), tokens, json_incref(c->scores)));
}

static json_t *whole(const generation *g) {
    if (g->n_choices == 1) return result_json(g, g->choices);
    json_t *results = json_array();
    for (size_t i = 0; i < g->n_choices; i++) json_array_append_new(results, result_json(g, &g->choices[i]));
    return results;
}

static void progress(generation *g, const choice_state *first) {
    if (!g->wants_progress) return;
    json_t *piece = piece_json(g, first, cria_str_of(""), (cria_token_span){0}, NULL);
    json_object_set_new(piece, "prompt_progress", progress_json(first));
    send_data(g->x, piece);
}

static void send_event(generation *g, choice_state *c, const cria_event *event) {
    bool is_token = event->kind == CRIA_EVENT_TOKEN;
    json_t *piece =
        piece_json(g, c, event->text, (cria_token_span){&event->token, is_token}, latest_score_json(c, event));
    send_data(g->x, is_token ? piece : final_json(g, c, piece));
}

static const dialect NATIVE = {whole, .progress = progress, .event = send_event, .id_prefix = ""};

static generation *create_generation(exchange *x) {
    generation *g = generation_create(x, &NATIVE);
    if (!g) return NULL;
    field_bool(x->in, "return_tokens", &(bool){false});
    field_array(x->in, "response_fields");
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
    read_infill_prompt(x, g->options.max_tokens, prompt);
    return generation_run(g);
}

/* ---- Tokens ---- */

static json_t *pieces_json(const exchange *x, cria_token_array tokens) {
    json_t *pieces = json_array();
    for (size_t i = 0; i < tokens.len; i++) {
        cria_str bytes = cria_token_bytes(x->server->runtime.model, tokens.data[i]);
        json_array_append_new(
            pieces, json_pack("{s:i, s:o}", "id", tokens.data[i], "piece",
                              cria_utf8_valid_len(bytes) == bytes.len ? text_json(bytes) : bytes_json(bytes)));
    }
    return pieces;
}

cria_status handle_tokenize(exchange *x) {
    bool adds_special = false, parses_special = true, wants_pieces = false;
    field_bool(x->in, "add_special", &adds_special);
    field_bool(x->in, "parse_special", &parses_special);
    field_bool(x->in, "with_pieces", &wants_pieces);
    cria_token_array tokens = {0};
    append_prompt(x, "content", field_any(x->in, "content"),
                  (adds_special ? CRIA_ADD_SPECIAL : 0) | (parses_special ? CRIA_PARSE_SPECIAL : 0), &tokens);
    if (exchange_finish_reading(x) == CRIA_OK)
        send_json(x, json_pack("{s:o}", "tokens",
                               wants_pieces ? pieces_json(x, tokens)
                                            : tokens_json((cria_token_span){tokens.data, tokens.len})));
    cria_free(tokens.data);
    return x->error.status;
}

cria_status handle_detokenize(exchange *x) {
    cria_token_array tokens = {0};
    cria_str text = {0};
    append_prompt(x, "tokens", field_array(x->in, "tokens"), 0, &tokens);
    if (exchange_finish_reading(x) == CRIA_OK &&
        cria_detokenize(x->server->runtime.model, (cria_token_span){tokens.data, tokens.len}, &text, &x->error) ==
            CRIA_OK)
        send_json(x, json_pack("{s:o}", "content", text_json(text)));
    cria_free(tokens.data);
    cria_free(text.data);
    return x->error.status;
}

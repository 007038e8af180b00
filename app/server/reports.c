#include "server/reports.h"

#include <math.h>

cria_request_stats request_stats(const choice_state *c) {
    cria_request_stats stats;
    cria_request_read_stats(c->request, &stats, sizeof stats);
    return stats;
}

usage generation_usage(const generation *g) {
    usage sum = {0};
    for (const choice_state *c = g->choices; c < g->choices + g->n_choices; c++) {
        sum.n_generated += (int)c->tokens.len;
        sum.n_reasoning += (int)c->n_reasoning_tokens;
        if (c->index % g->options.n_choices != 0) continue;
        sum.n_prompt += (int)c->prompt.len;
        sum.n_cached += (int)request_stats(c).n_cached;
    }
    return sum;
}

json_t *usage_json(const generation *g) {
    usage sum = generation_usage(g);
    return json_pack("{s:i, s:i, s:i, s:{s:i}, s:{s:i}}", "prompt_tokens", sum.n_prompt, "completion_tokens",
                     sum.n_generated, "total_tokens", sum.n_prompt + sum.n_generated, "prompt_tokens_details",
                     "cached_tokens", sum.n_cached, "completion_tokens_details", "reasoning_tokens", sum.n_reasoning);
}

const char *finish_reason(const choice_state *c) {
    if (c->finish == CRIA_FINISH_NONE) return NULL;
    if (c->finish == CRIA_FINISH_LENGTH || c->finish == CRIA_FINISH_CONTEXT) return "length";
    return c->n_calls ? "tool_calls" : "stop";
}

json_t *openai_envelope(const generation *g, const char *object, json_t *choices) {
    return json_pack("{s:s, s:s, s:I, s:o, s:s+, s:I, s:o}", "id", g->id.text, "object", object, "created",
                     (json_int_t)g->created, "model", text_json(cria_str_of(g->x->server->model_name)),
                     "system_fingerprint", "cria-", cria_version(), "seed", (json_int_t)request_stats(g->choices).seed,
                     "choices", choices);
}

void end_openai_stream(generation *g, const char *object) {
    if (g->wants_usage) {
        json_t *chunk = openai_envelope(g, object, json_array());
        json_object_update_new(chunk,
                               json_pack("{s:o, s:o}", "usage", usage_json(g), "timings", timings_json(g->choices)));
        send_data(g->x, chunk);
    }
    cria_buffer_append(&g->x->out, cria_str_of("data: [DONE]\n\n"));
}

double ratio(double numerator, double denominator) {
    return denominator > 0 ? numerator / denominator : 0;
}

json_t *timings_json(const choice_state *c) {
    cria_request_stats stats = request_stats(c);
    /* The first token comes out of the prompt's time. */
    double n_prompt = stats.n_processed - stats.n_cached, n_later = fmax(0, stats.n_generated - 1.0);
    json_t *timings =
        json_pack("{s:i, s:i, s:f, s:f, s:f, s:i, s:f, s:f, s:f}", "cache_n", stats.n_cached, "prompt_n", (int)n_prompt,
                  "prompt_ms", stats.prompt_ms, "prompt_per_token_ms", ratio(stats.prompt_ms, n_prompt),
                  "prompt_per_second", ratio(1000 * n_prompt, stats.prompt_ms), "predicted_n", (int)c->tokens.len,
                  "predicted_ms", stats.generation_ms, "predicted_per_token_ms", ratio(stats.generation_ms, n_later),
                  "predicted_per_second", ratio(1000 * n_later, stats.generation_ms));
    if (stats.n_drafted)
        json_object_update_new(
            timings, json_pack("{s:i, s:i}", "draft_n", stats.n_drafted, "draft_n_accepted", stats.n_accepted));
    return timings;
}

json_t *progress_json(const choice_state *c) {
    cria_request_stats stats = request_stats(c);
    return json_pack("{s:i, s:i, s:i, s:I}", "total", stats.n_prompt, "cache", stats.n_cached, "processed",
                     stats.n_processed, "time_ms", (json_int_t)stats.prompt_ms);
}

static json_t *scored_token_json(const generation *g, cria_token token, const float *logprob) {
    const float impossible = -9999; /* JSON has no infinity. */
    cria_str bytes = cria_token_bytes(g->x->server->runtime.model, token);
    json_t *entry =
        json_pack("{s:i, s:o, s:o, s:o}", "id", token, "token", text_json(bytes), "bytes", bytes_json(bytes), "logprob",
                  logprob ? json_real(fmaxf(*logprob, impossible)) : json_null());
    if (logprob && g->options.post_sampling_logprobs) json_object_set_new(entry, "prob", json_real(expf(*logprob)));
    return entry;
}

json_t *token_score_json(const generation *g, cria_token token, const cria_token_score *score) {
    json_t *entry = scored_token_json(g, token, score ? &score->logprob : NULL), *top = json_array();
    for (size_t i = 0; score && i < score->top.len; i++)
        json_array_append_new(top, scored_token_json(g, score->top.data[i].token, &score->top.data[i].logprob));
    if (g->options.post_sampling_logprobs) json_object_set(entry, "top_probs", top);
    json_object_set_new(entry, "top_logprobs", top);
    return entry;
}

json_t *latest_score_json(const choice_state *c, const cria_event *event) {
    return json_pack("[O*]", event->kind == CRIA_EVENT_TOKEN ? json_array_get(c->scores, c->tokens.len - 1) : NULL);
}

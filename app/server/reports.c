#include "server/reports.h"

#include "server/request_fields.h"

#include <math.h>

cria_request_stats request_stats(const choice_state *c) {
    cria_request_stats stats;
    cria_request_read_stats(c->request, &stats, sizeof stats);
    return stats;
}

usage generation_usage(const generation *g) {
    usage sum = {0};
    for (const choice_state *c = g->choices; c < g->choices + g->n_choices; c++) {
        sum.n_generated += c->tokens.len;
        sum.n_reasoning += c->n_reasoning_tokens;
        if (c->index % g->options.n_choices != 0) continue;
        sum.n_prompt += c->prompt.len;
        sum.n_cached += request_stats(c).n_cached;
    }
    return sum;
}

static json_t *usage_json(const generation *g) {
    usage sum = generation_usage(g);
    return OBJECT(PAIR("prompt_tokens", sum.n_prompt), PAIR("completion_tokens", sum.n_generated),
                  PAIR("total_tokens", sum.n_prompt + sum.n_generated),
                  PAIR("prompt_tokens_details", OBJECT(PAIR("cached_tokens", sum.n_cached))),
                  PAIR("completion_tokens_details", OBJECT(PAIR("reasoning_tokens", sum.n_reasoning))));
}

bool is_cut_short(const choice_state *c) {
    return c->finish == CRIA_FINISH_LENGTH || c->finish == CRIA_FINISH_CONTEXT;
}

const char *finish_reason(const choice_state *c) {
    if (c->finish == CRIA_FINISH_NONE) return NULL;
    if (is_cut_short(c)) return "length";
    return c->n_calls ? "tool_calls" : "stop";
}

json_t *openai_envelope(const generation *g, const char *object, json_t *choices) {
    return OBJECT(PAIR("id", g->id.text), PAIR("object", object), PAIR("created", g->created),
                  PAIR("model", exchange_model_name(g->x)), PAIR("system_fingerprint", "cria-" CRIA_VERSION),
                  PAIR("seed", request_stats(g->choices).seed), PAIR("choices", choices));
}

static json_t *verbose_json(const generation *g, const choice_state *c) {
    json_t *result = OBJECT(PAIR("content", c->text), PAIR("tokens_predicted", c->tokens.len),
                            PAIR("tokens_evaluated", c->prompt.len));
    return with_outcome(result, g, c);
}

json_t *openai_summary(const generation *g, const char *object, json_t *choices) {
    return EXTENDED(openai_envelope(g, object, choices), PAIR("usage", usage_json(g)),
                    PAIR("timings", timings_json(g->choices)),
                    PAIR_IF(g->is_verbose, "__verbose", verbose_json(g, g->choices)));
}

void end_openai_stream(generation *g, const char *object) {
    if (g->wants_usage) send_data(g->x, openai_summary(g, object, json_array()));
    send_text(g->x, "data: [DONE]\n\n");
}

double ratio(double numerator, double denominator) {
    return denominator > 0 ? numerator / denominator : 0;
}

static json_t *speeds_json(cria_request_stats stats, size_t n_predicted) {
    uint32_t n_prompt = stats.n_processed - stats.n_cached;
    double n_later = fmax(0, stats.n_generated - 1.0); /* The first token comes out of the prompt's time. */
    return OBJECT(PAIR("cache_n", stats.n_cached), PAIR("prompt_n", n_prompt), PAIR("prompt_ms", stats.prompt_ms),
                  PAIR("prompt_per_token_ms", ratio(stats.prompt_ms, n_prompt)),
                  PAIR("prompt_per_second", 1000 * ratio(n_prompt, stats.prompt_ms)), PAIR("predicted_n", n_predicted),
                  PAIR("predicted_ms", stats.generation_ms),
                  PAIR("predicted_per_token_ms", ratio(stats.generation_ms, n_later)),
                  PAIR("predicted_per_second", 1000 * ratio(n_later, stats.generation_ms)),
                  PAIR_IF(stats.n_drafted, "draft_n", stats.n_drafted),
                  PAIR_IF(stats.n_drafted, "draft_n_accepted", stats.n_accepted));
}

json_t *timings_json(const choice_state *c) {
    return speeds_json(request_stats(c), c->tokens.len);
}

json_t *with_progress(json_t *event, const generation *g, cria_request_stats stats) {
    json_t *progress = OBJECT(PAIR("total", stats.n_prompt), PAIR("cache", stats.n_cached),
                              PAIR("processed", stats.n_processed), PAIR("time_ms", (int64_t)stats.prompt_ms));
    stats.generation_ms = 0; /* The engine may be ahead of the stream. */
    return EXTENDED(event, PAIR("prompt_progress", progress),
                    PAIR_IF(g->wants_timings, "timings", speeds_json(stats, 0)));
}

static const char *stop_type(const choice_state *c) {
    if (c->finish == CRIA_FINISH_END) return "eos";
    return c->finish == CRIA_FINISH_STOP ? "word" : "limit";
}

static json_t *settings_json(const generation *g, const choice_state *c) {
    cria_sampling sampling = g->sampling;
    sampling.seed = request_stats(c).seed;
    return EXTENDED(sampling_json(&sampling, g->options.max_tokens), PAIR("stream", json_boolean(g->is_stream)),
                    PAIR("n_probs", g->options.n_top_logprobs));
}

json_t *with_outcome(json_t *result, const generation *g, const choice_state *c) {
    cria_str prompt = {0};
    bool is_spelled = cria_detokenize(g->x->served->model, c->prompt, &prompt, NULL) == CRIA_OK;
    result = EXTENDED(
        result, PAIR("model", exchange_model_name(g->x)), PAIR("generation_settings", settings_json(g, c)),
        PAIR("prompt", is_spelled ? text_json(prompt) : NULL), PAIR("has_new_line", json_boolean(c->n_lines > 0)),
        PAIR("truncated", json_boolean(g->is_truncated || c->finish == CRIA_FINISH_CONTEXT)),
        PAIR("stop_type", stop_type(c)), PAIR("stopping_word", c->stop),
        PAIR("tokens_cached", c->prompt.len + cria_max(c->tokens.len, 1) - 1));
    cria_free(prompt.data);
    return result;
}

static json_t *scored_token_json(const generation *g, cria_token token, const float *logprob) {
    const float impossible = -9999; /* JSON has no infinity. */
    cria_str bytes = cria_token_bytes(g->x->served->model, token);
    return OBJECT(PAIR("id", token), PAIR("token", bytes), PAIR("bytes", bytes_json(bytes)),
                  PAIR("logprob", logprob ? json_real(fmaxf(*logprob, impossible)) : json_null()),
                  PAIR_IF(logprob && g->options.post_sampling_logprobs, "prob", expf(*logprob)));
}

json_t *token_score_json(const generation *g, cria_token token, const cria_token_score *score) {
    json_t *top = json_array();
    for (size_t i = 0; score && i < score->top.len; i++)
        add_item(&top, scored_token_json(g, score->top.data[i].token, &score->top.data[i].logprob));
    return EXTENDED(scored_token_json(g, token, score ? &score->logprob : NULL), PAIR("top_logprobs", top),
                    PAIR_IF(g->options.post_sampling_logprobs, "top_probs", json_incref(top)));
}

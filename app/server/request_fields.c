#include "server/request_fields.h"

#include "server/modelfile.h"

/* `logprobs` is a switch in a chat, and a number of alternatives elsewhere. */
static void read_logprobs(fields in, cria_request_options *options) {
    field_count(in, "n_probs", &options->n_top_logprobs);
    options->logprobs = options->n_top_logprobs > 0 || json_is_number(field_any(in, "logprobs"));
    if (json_is_number(field_any(in, "logprobs")))
        field_count(in, "logprobs", &options->n_top_logprobs);
    else
        field_bool(in, "logprobs", &options->logprobs);
    field_count(in, "top_logprobs", &options->n_top_logprobs);
    options->logprobs |= options->n_top_logprobs > 0;
    field_bool(in, "post_sampling_probs", &options->post_sampling_logprobs);
}

void read_request_fields(generation *g) {
    const model_settings *settings = g->x->served->settings;
    fields in = g->x->in;
    cria_request_options *options = &g->options;
    cria_request_options_init(options, sizeof *options, g->x->served->model);
    options->sampling = &g->sampling;
    options->max_tokens = settings->max_tokens;
    read_sampling(g);
    read_logprobs(in, options);
    options->stop = modelfile_stops(g->x, &g->arena);
    field_strings(in, "stop", &g->arena, &options->stop);
    const char *length_keys[] = {"max_tokens", "max_completion_tokens", "n_predict"};
    for (size_t i = 0; i < CRIA_COUNT(length_keys); i++)
        field_count_or(in, length_keys[i], settings->max_tokens, &options->max_tokens);
    field_count(in, "n", &options->n_choices);
    field_count(in, "n_cmpl", &options->n_choices);

    field_bool(in, "stream", &g->is_stream);
    fields streaming = fields_within(in, field_any(in, "stream_options"), "stream_options.");
    field_bool(streaming, "include_usage", &g->wants_usage);
    fields_note_others(streaming, "include_usage");
    field_bool(in, "return_progress", &g->wants_progress);
    field_bool(in, "timings_per_token", &g->wants_timings);
    field_bool(in, "verbose", &g->is_verbose);
    field_count_or(in, "sse_ping_interval", 0, &g->keep_alive_s);
    field_count_or(in, "n_indent", 0, &g->min_indent);
    field_count_or(in, "t_max_predict_ms", 0, &g->max_ms);

    fields_skip(in, "lora"); /* The exchange has read it, before any translation. */
    fields_skip(in, "id_slot n_keep n_discard n_cache_reuse t_max_prompt_ms backend_sampling metadata store "
                    "service_tier prompt_cache_key");
}

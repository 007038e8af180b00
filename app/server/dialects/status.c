/* What the server says about itself: health, the model, its settings, its work and its metrics. */
#include "server/reports.h"
#include "server/request_fields.h"
#include "server/routes.h"

#include <microhttpd.h>

static cria_engine_stats engine_stats(const exchange *x) {
    cria_engine_stats stats;
    cria_engine_read_stats(x->server->runtime.engine, &stats, sizeof stats);
    return stats;
}

cria_status handle_health(exchange *x) {
    if (!x->server->is_ready) return exchange_refuse(x, MHD_HTTP_SERVICE_UNAVAILABLE, "Loading model");
    if (x->server->is_draining) return exchange_refuse(x, MHD_HTTP_SERVICE_UNAVAILABLE, "the server is stopping");
    if (engine_stats(x).last_step_failed)
        return exchange_refuse(x, MHD_HTTP_SERVICE_UNAVAILABLE, "the device failed in its last step");
    return send_json(x, json_pack("{s:s}", "status", "ok"));
}

cria_status handle_models(exchange *x) {
    const cria_model_info *model = exchange_model_info(x);
    json_t *name = text_json(cria_str_of(x->server->model_name));
    json_t *meta = json_pack("{s:i, s:i, s:i, s:i, s:I, s:I, s:s}", "n_vocab", model->n_vocab, "n_ctx",
                             exchange_engine_info(x)->n_ctx_per_sequence, "n_ctx_train", model->n_ctx_train, "n_embd",
                             model->d_model, "n_params", (json_int_t)model->n_parameters, "size",
                             (json_int_t)model->size_bytes, "ftype", model->quant);
    json_t *entry = json_pack("{s:O, s:s, s:I, s:s, s:o}", "id", name, "object", "model", "created",
                              (json_int_t)x->server->start_time, "owned_by", "cria", "meta", meta);
    return send_json(x,
                     json_pack("{s:s, s:[o], s:[{s:O, s:o, s:[s]}]}", "object", "list", "data", entry, "models", "name",
                               name, "model", name, "capabilities", model->generates ? "completion" : "embedding"));
}

static json_t *special_json(const exchange *x, cria_special role) {
    const cria_model *model = x->server->runtime.model;
    return text_json(cria_token_bytes(model, cria_token_special(model, role)));
}

cria_status handle_props(exchange *x) {
    const server *s = x->server;
    const cria_engine_info *engine = exchange_engine_info(x);
    const cria_chat_template_info *template = cria_model_describe_template(s->runtime.model);
    json_t *defaults = json_pack("{s:o, s:i}", "params", sampling_json(&s->sampling.settings, s->settings.max_tokens),
                                 "n_ctx", engine->n_ctx_per_sequence);
    json_t *abilities =
        json_pack("{s:b, s:b, s:b, s:b, s:b}", "supports_system_role", template->system_role, "supports_tools",
                  template->tools, "supports_tool_calls", template->tools, "supports_parallel_tool_calls",
                  template->parallel_tool_calls, "supports_reasoning", template->reasoning);
    json_t *props = json_pack("{s:o, s:i, s:o, s:o, s:s, s:{s:b, s:b}}", "default_generation_settings", defaults,
                              "total_slots", engine->n_sequences, "model_alias", text_json(cria_str_of(s->model_name)),
                              "model_path", text_json(cria_str_of(exchange_model_info(x)->name)), "model_ftype",
                              exchange_model_info(x)->quant, "modalities", "vision", false, "audio", false);
    json_object_update_new(props,
                           json_pack("{s:o, s:o*, s:o, s:o, s:o}", "chat_template", text_json(template->source),
                                     "chat_template_tool_use",
                                     template->tool_use_source.len ? text_json(template->tool_use_source) : NULL,
                                     "chat_template_caps", abilities, "bos_token", special_json(x, CRIA_SPECIAL_BOS),
                                     "eos_token", special_json(x, CRIA_SPECIAL_EOS)));
    json_object_update_new(props, json_pack("{s:b, s:b, s:b, s:s+, s:s}", "endpoint_slots", s->settings.has_slots,
                                            "endpoint_metrics", true, "is_sleeping", false, "build_info", "cria-",
                                            cria_version(), "device", engine->device));
    return send_json(x, props);
}

/* cria has no slots, so this shows as many as can run at once, with the requests that are under way. */
cria_status handle_slots(exchange *x) {
    server *s = x->server;
    if (!s->settings.has_slots)
        return exchange_refuse(x, MHD_HTTP_NOT_IMPLEMENTED, "the server was started with --no-slots");
    const cria_engine_info *engine = exchange_engine_info(x);
    uint32_t n_running = engine_stats(x).n_running;
    if (exchange_query(x, "fail_on_no_slot") && n_running == engine->n_sequences)
        return exchange_refuse(x, MHD_HTTP_SERVICE_UNAVAILABLE, "no slot is free");
    json_t *slots = json_array();
    for (uint32_t i = 0; i < engine->n_sequences; i++)
        json_array_append_new(slots, json_pack("{s:i, s:i, s:b, s:b}", "id", i, "n_ctx", engine->n_ctx_per_sequence,
                                               "speculative", strcmp(engine->spec_type, "none") != 0, "is_processing",
                                               i < n_running));
    pthread_mutex_lock(&s->mutex);
    for (const generation *g = s->generations; g && n_running > 0; g = g->next) {
        cria_request_stats stats = request_stats(g->choices);
        if (stats.n_processed == 0) continue;
        json_object_update_new(json_array_get(slots, --n_running),
                               json_pack("{s:I, s:i, s:i, s:i, s:[{s:i}]}", "id_task", (json_int_t)g->number,
                                         "n_prompt_tokens", stats.n_prompt, "n_prompt_tokens_processed",
                                         stats.n_processed - stats.n_cached, "n_prompt_tokens_cache", stats.n_cached,
                                         "next_token", "n_decoded", stats.n_generated));
    }
    pthread_mutex_unlock(&s->mutex);
    return send_json(x, slots);
}

cria_status handle_metrics(exchange *x) {
    cria_engine_stats stats = engine_stats(x);
    double prompt_s = stats.prompt_ms / 1000, generation_s = stats.generation_ms / 1000;
    const struct {
        const char *name;
        double value;
        const char *help;
    } metrics[] = {
        {"prompt_tokens_total", (double)stats.n_prompt_tokens, "Prompt tokens evaluated."},
        {"prompt_tokens_cached_total", (double)stats.n_cached_tokens, "Prompt tokens reused."},
        {"prompt_seconds_total", prompt_s, "Time spent on prompts."},
        {"tokens_predicted_total", (double)stats.n_generated_tokens, "Tokens generated."},
        {"tokens_predicted_seconds_total", generation_s, "Time spent generating."},
        {"n_decode_total", (double)stats.n_steps, "Steps run."},
        {"preemptions_total", (double)stats.n_preemptions, "Times that a sequence gave way for lack of cache."},
        {"spec_decode_num_drafts_total", (double)stats.n_drafts, "Drafts checked."},
        {"spec_decode_num_draft_tokens_total", (double)stats.n_drafted_tokens, "Tokens drafted."},
        {"spec_decode_num_accepted_tokens_total", (double)stats.n_accepted_tokens, "Drafted tokens accepted."},
        {"prompt_tokens_seconds", ratio((double)stats.n_prompt_tokens, prompt_s),
         "Prompt tokens per second, since the start."},
        {"predicted_tokens_seconds", ratio((double)stats.n_generated_tokens, generation_s),
         "Generated tokens per second, since the start."},
        {"n_busy_slots_per_decode", ratio((double)stats.n_sequence_steps, (double)stats.n_steps),
         "Sequences in a step, on average."},
        {"requests_processing", stats.n_running, "Sequences running."},
        {"requests_deferred", stats.n_waiting, "Sequences waiting."},
        {"kv_cache_tokens", stats.n_cache_tokens, "Tokens of cache that running sequences hold."},
    };
    for (size_t i = 0; i < CRIA_COUNT(metrics); i++) {
        const char *name = metrics[i].name,
                   *type = cria_str_ends_with(cria_str_of(name), cria_str_of("_total")) ? "counter" : "gauge";
        cria_buffer_printf(&x->out, "# HELP llamacpp:%s %s\n# TYPE llamacpp:%s %s\nllamacpp:%s %.15g\n", name,
                           metrics[i].help, name, type, name, metrics[i].value);
    }
    x->content_type = "text/plain; version=0.0.4";
    return x->out.failed ? cria_no_memory(&x->error) : CRIA_OK;
}

/* What the server says about itself: health, its settings, its work and its metrics. */
#include "server/dialects/handlers.h"
#include "server/reports.h"

#include <microhttpd.h>
#include <stdlib.h>

cria_status handle_health(exchange *x) {
    if (!x->server->is_ready) return exchange_refuse(x, MHD_HTTP_SERVICE_UNAVAILABLE, "Loading model");
    if (x->server->is_draining) return exchange_refuse(x, MHD_HTTP_SERVICE_UNAVAILABLE, "the server is stopping");
    if (x->server->settings.models.is_single && models_read_stats(x->server->models, NULL).last_step_failed)
        return exchange_refuse(x, MHD_HTTP_SERVICE_UNAVAILABLE, "the device failed in its last step");
    return send_json(x, OBJECT(PAIR("status", "ok")));
}

static json_t *spelling_or_null(const cria_model *model, cria_special role) {
    cria_token token = cria_token_special(model, role);
    return token == CRIA_NO_TOKEN ? json_null() : text_json(cria_token_bytes(model, token));
}

/* vLLM's route, from which evaluation harnesses learn that they need no tokenizer of their own. */
cria_status handle_tokenizer_info(exchange *x) {
    const cria_model *model = x->served->model;
    return send_json(x, OBJECT(PAIR("bos_token", spelling_or_null(model, CRIA_SPECIAL_BOS)),
                               PAIR("eos_token", spelling_or_null(model, CRIA_SPECIAL_EOS)),
                               PAIR("add_bos_token", json_boolean(exchange_model_info(x)->adds_bos)),
                               PAIR("model_max_length", exchange_engine_info(x)->n_ctx_per_sequence),
                               PAIR("chat_template", cria_model_describe_template(model)->source)));
}

/* llama.cpp's page reads a model's members from this too. */
static json_t *router_props(const model_rules *rules) {
    return OBJECT(PAIR("role", "router"), PAIR("max_instances", rules->max_loaded),
                  PAIR("models_autoload", json_boolean(rules->autoloads)), PAIR("model_alias", "cria"),
                  PAIR("model_path", "none"),
                  PAIR("default_generation_settings", OBJECT(PAIR("params", json_object()), PAIR("n_ctx", 0))));
}

static cria_status send_props(exchange *x, json_t *props, bool is_sleeping) {
    return send_json(x, EXTENDED(props, PAIR("endpoint_slots", json_boolean(x->server->settings.has_slots)),
                                 PAIR("endpoint_metrics", json_true()), PAIR("is_sleeping", json_boolean(is_sleeping)),
                                 PAIR("build_info", "cria-" CRIA_VERSION)));
}

/* It neither wakes a model nor keeps one awake. */
cria_status handle_props(exchange *x) {
    const server *s = x->server;
    model_wish wish = exchange_read_wish(x);
    wish.is_glance = true;
    if (!s->settings.models.is_single && wish.name.len == 0)
        return send_props(x, router_props(&s->settings.models), false);
    model_status model;
    CRIA_TRY(models_find(s->models, wish.name, &model, &x->error));
    bool is_sleeping = s->settings.models.is_single ? model.state != MODEL_LOADED : model.state == MODEL_SLEEPING;
    if (!is_sleeping && model.state != MODEL_LOADED) CRIA_TRY(exchange_take_model(x, wish));
    json_t *props = x->served ? json_deep_copy(x->served->props) : models_copy_props(s->models, model.offer);
    return send_props(x, props, is_sleeping);
}

static json_t *slot_json(const exchange *x, size_t id, bool is_busy) {
    const cria_engine_info *engine = exchange_engine_info(x);
    return OBJECT(PAIR("id", id), PAIR("n_ctx", engine->n_ctx_per_sequence),
                  PAIR("speculative", json_boolean(strcmp(engine->spec_type, "none") != 0)),
                  PAIR("is_processing", json_boolean(is_busy)));
}

/* The log's number would count the requests of other keys, so then it is the random end of the reply's id. */
static uint64_t task_number(const generation *g) {
    enum { N_UNUSED_DIGITS = 17 };
    if (g->x->server->settings.keys.len <= 1) return g->number;
    return strtoull(g->id.text + strlen(g->dialect->id_prefix) + N_UNUSED_DIGITS, NULL, 16);
}

static json_t *with_task(json_t *slot, uint64_t number, cria_request_stats stats) {
    return EXTENDED(slot, PAIR("id_task", number), PAIR("n_prompt_tokens", stats.n_prompt),
                    PAIR("n_prompt_tokens_processed", stats.n_processed - stats.n_cached),
                    PAIR("n_prompt_tokens_cache", stats.n_cached),
                    PAIR("next_token", array_of(OBJECT(PAIR("n_decoded", stats.n_generated)))));
}

/* cria has no slots, so this shows as many as can run at once, with the caller's requests that are under way. */
cria_status handle_slots(exchange *x) {
    server *s = x->server;
    if (!s->settings.has_slots)
        return exchange_refuse(x, MHD_HTTP_NOT_IMPLEMENTED, "the server was started with --no-slots");
    const cria_engine_info *engine = exchange_engine_info(x);
    uint32_t n_running = cria_min(stats_of(x->served).n_running, engine->n_sequences);
    if (exchange_query(x, "fail_on_no_slot") && n_running == engine->n_sequences)
        return exchange_refuse(x, MHD_HTTP_SERVICE_UNAVAILABLE, "no slot is free");
    json_t *slots = json_array();
    size_t id = 0;
    pthread_mutex_lock(&s->mutex);
    for (const generation *g = s->generations; g && id < n_running; g = g->next) {
        cria_request_stats stats = request_stats(g->choices);
        if (stats.n_processed == 0 || g->x->served != x->served || !exchange_has_same_key(x, g->x)) continue;
        add_item(&slots, with_task(slot_json(x, id++, true), task_number(g), stats));
    }
    pthread_mutex_unlock(&s->mutex);
    for (; id < engine->n_sequences; id++) add_item(&slots, slot_json(x, id, id < n_running));
    return send_json(x, slots);
}

static size_t longest_sequence(server *s) {
    pthread_mutex_lock(&s->mutex);
    size_t len = s->longest_sequence;
    pthread_mutex_unlock(&s->mutex);
    return len;
}

/* Of the model that is named, or else of all. It loads none. */
cria_status handle_metrics(exchange *x) {
    cria_str named = exchange_read_wish(x).name;
    model_status model = {0};
    if (named.len) CRIA_TRY(models_find(x->server->models, named, &model, &x->error));
    cria_engine_stats stats = models_read_stats(x->server->models, model.offer);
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
        {"n_tokens_max", (double)longest_sequence(x->server), "The most tokens in a prompt with its reply."},
        {"preemptions_total", (double)stats.n_preemptions, "Times that a sequence paused for another."},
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
        {"kv_cache_tokens", stats.n_held_tokens, "Tokens of cache that running sequences hold."},
    };
    /* Read often enough, the others give the length of each prompt and reply, and how much of it was cached. */
    const char *about_load = "requests_processing requests_deferred";
    bool shows_all = x->server->settings.keys.len <= 1 || x->server->settings.shares_metrics;
    if (!shows_all)
        send_text(x, "# The other metrics tell of other keys' requests. --metrics shows them to all keys.\n");
    for (size_t i = 0; i < CRIA_COUNT(metrics); i++) {
        if (!shows_all && !cria_str_is_among(cria_str_of(metrics[i].name), about_load)) continue;
        const char *name = metrics[i].name;
        const char *type = strstr(name, "_total") || strstr(name, "_max") ? "counter" : "gauge";
        cria_buffer_printf(&x->out, "# HELP llamacpp:%s %s\n# TYPE llamacpp:%s %s\nllamacpp:%s %.15g\n", name,
                           metrics[i].help, name, type, name, metrics[i].value);
    }
    x->content_type = "text/plain; version=0.0.4";
    x->tells_start_time = true;
    return x->out.failed ? cria_no_memory(&x->error) : CRIA_OK;
}

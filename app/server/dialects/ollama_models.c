/* The routes of Ollama's that describe models, none of which loads one, and those that would change them. */
#include "server/dialects/handlers.h"
#include "server/dialects/models.h"
#include "server/dialects/ollama.h"
#include "server/output.h"

#include <microhttpd.h>
#include <stdio.h>

/* Clients turn features on by this number, so it is that of the release whose API is spoken. */
#define OLLAMA_VERSION "0.33.0"

cria_status handle_ollama_version(exchange *x) {
    return send_json(x, OBJECT(PAIR("version", OLLAMA_VERSION), PAIR("cria_version", cria_version())));
}

cria_status handle_ollama_probe(exchange *x) {
    x->content_type = "text/plain; charset=utf-8";
    return send_text(x, "cria is running");
}

/* ---- Describing ---- */

static json_t *parameter_size_json(uint64_t n_parameters) {
    double n = (double)n_parameters;
    return n >= 1e9 ? json_sprintf("%.1fB", n / 1e9) : json_sprintf("%.2fM", n / 1e6);
}

static json_t *details_json(const cria_model_facts *facts) {
    return OBJECT(PAIR("parent_model", ""), PAIR("format", "gguf"), PAIR("family", facts->architecture),
                  PAIR("families", array_of(string_json(facts->architecture))),
                  PAIR("parameter_size", parameter_size_json(facts->n_parameters)),
                  PAIR("quantization_level", facts->type));
}

static json_t *capabilities_json(const cria_model_facts *facts) {
    const struct {
        bool holds;
        const char *name;
    } all[] = {{facts->generates, "completion"}, {facts->calls_tools, "tools"}, {facts->infills, "insert"},
               {facts->sees, "vision"},          {facts->embeds, "embedding"},  {facts->reasons, "thinking"}};
    json_t *names = json_array();
    for (size_t i = 0; i < CRIA_COUNT(all); i++)
        if (all[i].holds) add_item(&names, json_string(all[i].name));
    return names;
}

static json_t *entry_json(const model_offer *offer, uint64_t size_bytes) {
    const cria_listed_model *listed = offer->listed;
    return OBJECT(PAIR("name", offer->name), PAIR("model", offer->name), PAIR("size", size_bytes),
                  PAIR("digest", (const char *)listed->digest), PAIR("details", details_json(&listed->facts)));
}

static json_t *tag_json(const model_offer *offer) {
    const cria_listed_model *listed = offer->listed;
    return EXTENDED(entry_json(offer, listed->size_bytes), PAIR("modified_at", time_json(listed->modified)),
                    PAIR("capabilities", capabilities_json(&listed->facts)));
}

static void add_tags(const exchange *x, const model_offer *offer, json_t **list) {
    add_item(list, tag_json(offer));
    for (size_t i = 0; i < offer->adapters.len; i++) {
        cria_str name = offer->adapters.data[i];
        if (is_adapter_listed(x, offer, name))
            add_item(list, EXTENDED(tag_json(offer), PAIR("name", name), PAIR("model", name)));
    }
}

static json_t *process_json(const model_status *model) {
    const int64_t for_ever_s = 200LL * 365 * 24 * 3600; /* Ollama's clients take a far date to mean that. */
    uint64_t size_bytes = model->size.cpu_bytes + model->size.gpu_bytes;
    return EXTENDED(entry_json(model->offer, size_bytes ? size_bytes : model->figures.weight_bytes),
                    PAIR("expires_at", time_json(model->expires_at ? model->expires_at : time(NULL) + for_ever_s)),
                    PAIR("size_vram", model->size.gpu_bytes), PAIR("context_length", model->figures.n_ctx));
}

static cria_status send_models(exchange *x, bool only_loaded) {
    model_list models;
    models_list(x->server->models, &models, &x->error);
    json_t *list = json_array();
    for (size_t i = 0; i < models.len; i++) {
        const model_status *model = &models.data[i];
        if (!only_loaded)
            add_tags(x, model->offer, &list);
        else if (model->state == MODEL_LOADED)
            add_item(&list, process_json(model));
    }
    cria_free(models.data);
    send_json(x, OBJECT(PAIR("models", list)));
    return x->error.status;
}

cria_status handle_ollama_tags(exchange *x) {
    models_refresh(x->server->models, false, &(cria_error){0}); /* The last good list will do. */
    return send_models(x, false);
}

cria_status handle_ollama_ps(exchange *x) {
    return send_models(x, true);
}

/* Older clients say `name`. */
static cria_str read_name(exchange *x) {
    cria_str name = field_text(x->in, "name"), model = field_text(x->in, "model");
    return model.len ? model : name;
}

static json_t *parameters_json(const json_t *pairs) {
    cria_buffer text = {0};
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const json_t *name = json_array_get(json_array_get(pairs, i), 0),
                     *value = json_array_get(json_array_get(pairs, i), 1);
        cria_buffer_printf(&text, "%s%-30s ", i ? "\n" : "", cria_json_str(name).data);
        if (cria_str_is(cria_json_str(name), "stop"))
            cria_json_write(value, JSON_ENCODE_ANY, &text);
        else
            cria_buffer_append(&text, cria_json_str(value));
    }
    json_t *json = buffer_json(text);
    cria_buffer_deinit(&text);
    return json;
}

static json_t *show_json(const cria_listed_model *listed) {
    const cria_model_facts *facts = &listed->facts;
    const json_t *modelfile = listed->modelfile, *messages = json_object_get(modelfile, "messages");
    json_t *keys = facts->keys ? cria_json_copy_object(facts->keys) : json_object();
    return OBJECT(PAIR("modelfile", ""), PAIR("license", cria_json_str(json_object_get(modelfile, "license"))),
                  PAIR("system", cria_json_str(json_object_get(modelfile, "system"))),
                  PAIR_IF(json_is_array(messages), "messages", json_incref((json_t *)messages)),
                  PAIR("parameters", parameters_json(json_object_get(modelfile, "parameters"))),
                  PAIR("template", facts->chat_template), PAIR("details", details_json(facts)),
                  PAIR("model_info", EXTENDED(keys, PAIR("general.parameter_count", facts->n_parameters))),
                  PAIR("capabilities", capabilities_json(facts)), PAIR("modified_at", time_json(listed->modified)));
}

cria_status handle_ollama_show(exchange *x) {
    cria_str name = ollama_plain_name(x, read_name(x));
    fields_skip(x->in, "verbose system template options");
    CRIA_TRY(exchange_finish_reading(x));
    model_status model;
    if (models_find(x->server->models, name, &model, &x->error) == CRIA_ERR_NOT_FOUND) x->status = MHD_HTTP_NOT_FOUND;
    CRIA_TRY(x->error.status);
    return send_json(x, show_json(model.offer->listed));
}

/* ---- What no request may do ---- */

cria_status handle_ollama_pull(exchange *x) {
    static const cria_str hub = CRIA_STR("hf.co/");
    cria_str name = read_name(x);
    if (!cria_str_starts_with(name, hub))
        return refuse_with_command(x, "download", strchr(name.data, '/') ? "cria pull" : "ollama pull", name);
    return refuse_with_command(x, "download", "cria pull", cria_str_slice(name, hub.len, name.len));
}

cria_status handle_ollama_delete(exchange *x) {
    cria_str name = ollama_plain_name(x, read_name(x));
    model_status model;
    bool is_ollamas = models_find(x->server->models, name, &model, NULL) == CRIA_OK &&
                      model.offer->listed->origin == CRIA_FROM_OLLAMA;
    return refuse_with_command(x, "delete", is_ollamas ? "ollama rm" : "cria rm", name);
}

cria_status handle_ollama_create(exchange *x) {
    return refuse_with_command(x, "create", "ollama create", read_name(x));
}

cria_status handle_ollama_push(exchange *x) {
    return refuse_with_command(x, "upload", "ollama push", read_name(x));
}

cria_status handle_ollama_copy(exchange *x) {
    return exchange_refuse(x, MHD_HTTP_NOT_IMPLEMENTED,
                           "no request can copy a model; on the server, give it an --alias, or run: ollama cp");
}

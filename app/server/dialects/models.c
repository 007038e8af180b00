/* The routes that list models, as OpenAI has them, and those of llama.cpp's router. */
#include "server/dialects/models.h"

#include "server/dialects/handlers.h"
#include "server/output.h"

#include <microhttpd.h>

/* ---- Listing ---- */

static json_t *meta_json(const model_figures *figures) {
    return OBJECT(PAIR("n_vocab", figures->n_vocab), PAIR("n_ctx", figures->n_ctx),
                  PAIR("n_ctx_train", figures->n_ctx_train), PAIR("n_embd", figures->d_model),
                  PAIR("n_params", figures->n_parameters), PAIR("size", figures->weight_bytes),
                  PAIR("ftype", (const char *)figures->quant));
}

static json_t *status_json(const model_status *model) {
    return OBJECT(PAIR("value", model_state_name(model->state)), PAIR("args", json_array()),
                  PAIR_IF(model->has_failed, "failed", json_true()), PAIR_IF(model->has_failed, "exit_code", 1));
}

static json_t *model_json(const exchange *x, const model_status *model) {
    const model_offer *offer = model->offer;
    json_t *json = OBJECT(PAIR("id", offer->name), PAIR("object", "model"), PAIR("created", x->server->start_time),
                          PAIR("owned_by", "cria"), PAIR("aliases", texts_json(offer->aliases)),
                          PAIR("tags", texts_json(offer->tags)),
                          PAIR_IF(model->figures.n_ctx, "meta", meta_json(&model->figures)));
    if (x->server->settings.models.is_single) return json;
    json_t *inputs = array_of(json_string("text"));
    if (offer->listed->facts.sees) add_item(&inputs, json_string("image"));
    json_t *architecture =
        OBJECT(PAIR("input_modalities", inputs), PAIR("output_modalities", array_of(json_string("text"))));
    return EXTENDED(json, PAIR("status", status_json(model)), PAIR("architecture", architecture));
}

bool is_adapter_listed(const exchange *x, const model_offer *offer, cria_str adapter) {
    if (offer->listed->adapters.len && cria_str_starts_with(adapter, cria_str_of("sha256-"))) return false;
    model_status found;
    return !cria_str_is(adapter, offer->name) && models_find(x->server->models, adapter, &found, NULL) == CRIA_OK &&
           found.offer == offer;
}

/* As vLLM lists one. */
static json_t *adapter_json(const exchange *x, const model_status *model, cria_str name) {
    return EXTENDED(model_json(x, model), PAIR("id", name), PAIR("aliases", json_array()),
                    PAIR("parent", model->offer->name));
}

static json_t *ollama_json(const exchange *x, const model_status *model) {
    const cria_model_facts *facts = x->server->settings.models.is_single ? NULL : &model->offer->listed->facts;
    bool generates = facts ? facts->generates && !facts->embeds && !facts->ranks : model->figures.generates;
    return OBJECT(PAIR("name", model->offer->name), PAIR("model", model->offer->name),
                  PAIR("capabilities", array_of(json_string(generates ? "completion" : "embedding"))));
}

/* `data` is for OpenAI's clients, and `models` for Ollama's. */
cria_status handle_models(exchange *x) {
    bool reloads = cria_str_of(exchange_query(x, "reload")).len > 0;
    cria_error stale; /* Without `reload`, the last good list will do. */
    if (models_refresh(x->server->models, reloads, reloads ? &x->error : &stale) != CRIA_OK && reloads)
        return x->error.status;
    model_list models;
    models_list(x->server->models, &models, &x->error);
    json_t *openai = json_array(), *ollama = json_array();
    for (size_t i = 0; i < models.len; i++) {
        add_item(&openai, model_json(x, &models.data[i]));
        cria_str_span adapters = models.data[i].offer->adapters;
        for (size_t id = 0; id < adapters.len; id++)
            if (is_adapter_listed(x, models.data[i].offer, adapters.data[id]))
                add_item(&openai, adapter_json(x, &models.data[i], adapters.data[id]));
        add_item(&ollama, ollama_json(x, &models.data[i]));
    }
    cria_free(models.data);
    send_json(x, OBJECT(PAIR("object", "list"), PAIR("data", openai), PAIR("models", ollama)));
    return x->error.status;
}

static bool is_among(cria_str name, cria_str_span names) {
    for (size_t i = 0; i < names.len; i++)
        if (cria_str_equal(names.data[i], name)) return true;
    return false;
}

cria_status handle_model(exchange *x) {
    cria_str id = cria_str_of(strstr(x->path, "/models/") + strlen("/models/"));
    model_status model;
    if (models_find(x->server->models, id, &model, &x->error) != CRIA_OK) {
        x->status = MHD_HTTP_NOT_FOUND;
        return x->error.status;
    }
    const model_offer *offer = model.offer;
    if (!cria_str_is(id, offer->name) && is_among(id, offer->adapters))
        return send_json(x, adapter_json(x, &model, id));
    if (x->server->settings.models.is_single && !cria_str_is(id, offer->name) && !is_among(id, offer->aliases))
        return exchange_refuse(x, MHD_HTTP_NOT_FOUND, "there is no model \"%.100s\"; this server has \"%.200s\"",
                               id.data, offer->name);
    return send_json(x, model_json(x, &model));
}

/* ---- Loading and unloading ---- */

static cria_status find_named(exchange *x, model_status *out) {
    cria_str name = field_text(x->in, "model");
    CRIA_TRY(exchange_finish_reading(x));
    return models_find(x->server->models, name, out, &x->error);
}

cria_status handle_model_load(exchange *x) {
    model_status model;
    cria_status status = find_named(x, &model);
    if (status == CRIA_ERR_NOT_FOUND) x->status = MHD_HTTP_NOT_FOUND;
    CRIA_TRY(status);
    CRIA_TRY(models_load(x->server->models, cria_str_of(model.offer->name), &x->error));
    return send_json(x, OBJECT(PAIR("success", json_true())));
}

cria_status handle_model_unload(exchange *x) {
    model_status model;
    CRIA_TRY(find_named(x, &model));
    CRIA_TRY(models_unload(x->server->models, cria_str_of(model.offer->name), &x->error));
    return send_json(x, OBJECT(PAIR("success", json_true())));
}

/* ---- What no request may do ---- */

cria_status refuse_with_command(exchange *x, const char *deed, const char *command, cria_str name) {
    const char *plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/:";
    if (name.len == 0 || name.data[0] == '-' || strspn(name.data, plain) < name.len) name = cria_str_of("NAME");
    return exchange_refuse(x, MHD_HTTP_NOT_IMPLEMENTED, "no request can %s a model; on the server, run: %s %.*s", deed,
                           command, CRIA_STR_ARG(name));
}

cria_status handle_model_download(exchange *x) {
    return refuse_with_command(x, "download", "cria pull", field_text(x->in, "model"));
}

cria_status handle_model_delete(exchange *x) {
    return refuse_with_command(x, "delete", "cria rm", cria_str_of(exchange_query(x, "model")));
}

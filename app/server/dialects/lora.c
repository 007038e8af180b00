/* llama.cpp's /lora-adapters. Neither route loads the model. */
#include "server/dialects/handlers.h"
#include "server/output.h"

static cria_status find_adapters(exchange *x, adapter_set **out) {
    model_status model;
    cria_str name = exchange_read_wish(x).name;
    CRIA_TRY(x->error.status);
    CRIA_TRY(models_find(x->server->models, name, &model, &x->error));
    *out = model.offer->settings.adapters;
    return CRIA_OK;
}

cria_status handle_adapters(exchange *x) {
    adapter_set *set;
    CRIA_TRY(find_adapters(x, &set));
    return send_json(x, adapter_set_json(set));
}

cria_status handle_adapter_scales(exchange *x) {
    adapter_set *set;
    CRIA_TRY(find_adapters(x, &set));
    adapter_scales_replace(set, x->in);
    CRIA_TRY(exchange_finish_reading(x));
    return send_json(x, OBJECT(PAIR("success", json_true())));
}

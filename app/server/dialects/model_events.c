/* GET /models/sse: llama.cpp's stream of what happens to the models. It compares their states now and then. */
#include "base/system.h"
#include "server/dialects/handlers.h"
#include "server/output.h"

#include <unistd.h>

enum { PERIOD_MS = 50 };

static void send_event(exchange *x, const char *model, const char *event, json_t *data) {
    send_data(x, OBJECT(PAIR("model", model), PAIR("event", event), PAIR_IF(data, "data", data)));
}

/* It differs whenever there is something to tell, as there is when a load fails a second time. */
static json_int_t mark_of(const model_status *model) {
    return (json_int_t)(model->n_loads << 8 | model->state);
}

static void send_change(exchange *x, const model_status *model) {
    send_event(x, model->offer->name, model->state == MODEL_LOADING ? "model_status" : "status_change",
               OBJECT(PAIR("status", model_state_name(model->state)),
                      PAIR_IF(model->state == MODEL_UNLOADED, "exit_code", (int)model->has_failed)));
}

/* x->watched maps each name to its mark. */
static cria_status send_changes(exchange *x) {
    model_list models;
    json_t *before = x->watched, *marks = json_object();
    bool has_new = false;
    models_list(x->server->models, &models, &x->error);
    for (const model_status *model = models.data; model < models.data + models.len; model++) {
        const json_t *mark = json_object_get(before, model->offer->name);
        has_new |= before && !mark;
        if (mark && json_integer_value(mark) != mark_of(model)) send_change(x, model);
        json_object_del(before, model->offer->name);
        if (json_object_set_new_nocheck(marks, model->offer->name, json_integer(mark_of(model))) != 0)
            (void)cria_no_memory(&x->error);
    }
    for (void *gone = json_object_iter(before); gone && x->error.status == CRIA_OK;
         gone = json_object_iter_next(before, gone))
        send_event(x, json_object_iter_key(gone), "model_remove", NULL);
    if (has_new) send_event(x, "*", "models_reload", NULL);
    cria_free(models.data);
    json_decref(before);
    x->watched = marks;
    return marks ? x->error.status : cria_no_memory(&x->error);
}

static bool go_on(exchange *x) {
    double keep_alive_ms = 1000.0 * x->server->settings.keep_alive_s;
    for (double start_ms = cria_now_ms(); x->out.len == 0 && !x->out.failed; usleep(PERIOD_MS * 1000)) {
        if (x->server->is_draining || exchange_check_wanted(x) != CRIA_OK || send_changes(x) != CRIA_OK) return false;
        if (keep_alive_ms > 0 && cria_now_ms() - start_ms >= keep_alive_ms) send_text(x, ":\n");
    }
    return true;
}

cria_status handle_model_events(exchange *x) {
    CRIA_TRY(exchange_become_job(x));
    CRIA_TRY(send_changes(x));
    x->go_on = go_on;
    return send_text(x, ":\n");
}

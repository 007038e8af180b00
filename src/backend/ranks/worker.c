/* The other ranks' side: carrying out rank 0's orders on the CPU. */
#include "backend/ranks/ranks.h"

#include "backend/cpu/cpu.h"
#include "backend/ranks/job.h"
#include "base/topology.h"

static const cria_backend *const cpu = &cria_cpu_backend;

/* Weights or an executor. */
typedef struct {
    uintptr_t name;
    cria_graph *graph;
    cria_device_weights *weights;
    cria_executor *executor;
} object;

typedef struct {
    const cria_checkpoint *checkpoint;
    uint32_t n_threads;
    CRIA_ARRAY(object) objects; /* Oldest first. */
    cria_packet order, answer;
    cria_error upload_error; /* Told when the weights are needed. */
} worker;

/* A zeroed object if there is none of that name. */
static object find(const worker *w, uintptr_t name) {
    for (size_t i = 0; i < w->objects.len; i++)
        if (w->objects.data[i].name == name) return w->objects.data[i];
    return (object){0};
}

static void release(object *known) {
    cpu->destroy_executor(known->executor);
    cpu->destroy_weights(known->weights);
    cria_graph_destroy(known->graph);
}

static void destroy(worker *w, uintptr_t name) {
    size_t n_kept = 0;
    for (size_t i = 0; i < w->objects.len; i++) {
        if (w->objects.data[i].name == name)
            release(&w->objects.data[i]);
        else
            w->objects.data[n_kept++] = w->objects.data[i];
    }
    w->objects.len = n_kept;
}

/* Adds an object with the order's graph. */
static cria_status add_object(worker *w, const cria_order *order, object **out, cria_error *err) {
    const cria_graph *lender = find(w, order->companion).graph;
    if (!cria_array_push(&w->objects, (object){.name = order->object})) return cria_no_memory(err);
    *out = &w->objects.data[w->objects.len - 1];
    return cria_packet_get_graph(&w->order, w->checkpoint, lender, &(*out)->graph, err);
}

static cria_status upload(worker *w, const cria_order *order, cria_error *err) {
    object *added;
    CRIA_TRY(add_object(w, order, &added, err));
    cria_upload_options options = {.n_threads = w->n_threads == CRIA_UNLIMITED ? 0 : w->n_threads,
                                   .is_rehearsal = order->is_rehearsal};
    return cpu->upload(added->graph, options, &added->weights, err);
}

static cria_status create_executor(worker *w, const cria_order *order, cria_answer *answer, cria_error *err) {
    *err = w->upload_error;
    CRIA_TRY(err->status);
    object *added;
    CRIA_TRY(add_object(w, order, &added, err));
    cria_executor_options options = order->options;
    options.companion = find(w, order->companion).executor;
    if (w->n_threads != CRIA_UNLIMITED) options.n_threads = w->n_threads ? w->n_threads : cria_default_threads();
    CRIA_TRY(cpu->create_executor(find(w, order->weights).weights, added->graph, options, &added->executor, err));
    cria_executor_info info = cpu->describe(added->executor);
    answer->cache_bytes = info.cache_bytes;
    answer->compute_bytes = info.compute_bytes;
    answer->weight_bytes = info.weight_bytes;
    return CRIA_OK;
}

static void run_step(worker *w, object stage) {
    cria_answer answer = {0};
    cpu->submit(stage.executor, cria_packet_get_batch(&w->order));
    cpu->wait(stage.executor, &answer.error);
    cria_packet_put(&w->answer, &answer, 1, sizeof answer);
    for (size_t i = 0; i < stage.graph->exports.len; i++) {
        cria_f32_span rows = cpu->read_export(stage.executor, i);
        cria_packet_put(&w->answer, &rows.len, 1, sizeof rows.len);
        cria_packet_put(&w->answer, rows.data, rows.len, sizeof(float));
    }
}

/* Leaves the answer empty if the order has none. */
static void obey(worker *w, const cria_order *order) {
    object known = find(w, order->object);
    cria_answer answer = {0};
    switch (order->kind) {
    case CRIA_ORDER_FREE_BYTES: answer.free_bytes = cria_job_free_bytes(); break;
    case CRIA_ORDER_CREATE_EXECUTOR: create_executor(w, order, &answer, &answer.error); break;
    case CRIA_ORDER_STEP:
        if (known.executor) run_step(w, known);
        return;
    case CRIA_ORDER_UPLOAD: upload(w, order, &w->upload_error); return;
    case CRIA_ORDER_DESTROY: destroy(w, order->object); return;
    case CRIA_ORDER_COPY_PAGE: cpu->copy_page(known.executor, order->pool, order->from, order->to); return;
    case CRIA_ORDER_COPY_STATE: cpu->copy_state(known.executor, order->from, order->to); return;
    case CRIA_ORDER_STOP: return;
    }
    cria_packet_put(&w->answer, &answer, 1, sizeof answer);
}

static cria_status work(worker *w, uint64_t model_hash, cria_error *err) {
    cria_greeting greeting = cria_greeting_of(model_hash);
    cria_packet_put(&w->answer, &greeting, 1, sizeof greeting);
    for (;;) {
        if (w->answer.bytes.len || w->answer.failed) CRIA_TRY(cria_job_send(0, &w->answer, err));
        cria_packet_clear(&w->answer);
        CRIA_TRY(cria_job_receive(0, &w->order, err));
        const cria_order *order = cria_packet_get(&w->order, 1, sizeof *order);
        if (order->kind == CRIA_ORDER_STOP) return CRIA_OK;
        obey(w, order);
    }
}

cria_status cria_rank_work(const cria_checkpoint *checkpoint, uint64_t model_hash, uint32_t n_threads,
                           cria_error *err) {
    worker w = {.checkpoint = checkpoint, .n_threads = n_threads};
    cria_status status = work(&w, model_hash, err);
    while (w.objects.len > 0) release(&w.objects.data[--w.objects.len]);
    cria_free(w.objects.data);
    cria_packet_deinit(&w.order);
    cria_packet_deinit(&w.answer);
    return status;
}

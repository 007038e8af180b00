/* Rank 0's side: each function of the back end becomes an order. */
#include "backend/ranks/ranks.h"

#include "backend/ranks/job.h"

#include <stdio.h>
#include <string.h>

/* Stands in for weights or an executor on another rank. */
typedef struct {
    uint32_t rank;
    cria_packet packet; /* The last order, or its answer. */
    /* An executor's: */
    const cria_graph *graph;
    cria_batch_limits limits;
    cria_executor_info info;
    char name[16];
    cria_f32_span exports[];
} stand_in;

static void begin_order(stand_in *object, cria_order order) {
    order.object = (uintptr_t)object;
    cria_packet_clear(&object->packet);
    cria_packet_put(&object->packet, &order, 1, sizeof order);
}

/* If it cannot be sent, the next wait for an answer says why. */
static void send_order(stand_in *object, cria_order order) {
    begin_order(object, order);
    cria_job_send(object->rank, &object->packet, NULL);
}

static cria_status await_answer(stand_in *object, cria_answer *out, cria_error *err) {
    CRIA_TRY(cria_job_receive(object->rank, &object->packet, err));
    *out = *(cria_answer *)cria_packet_get(&object->packet, 1, sizeof *out);
    if (out->error.status == CRIA_OK) return CRIA_OK;
    cria_error_set(err, out->error.status, "rank %u: %s", object->rank, out->error.message);
    return out->error.status;
}

/* ---- The job ---- */

static cria_status check_greeting(const cria_greeting *theirs, cria_greeting ours, uint32_t rank, cria_error *err) {
    if (strncmp(theirs->build, ours.build, sizeof ours.build) != 0)
        return cria_fail(err, CRIA_ERR_INVALID, "rank %u runs cria %.64s, and rank 0 runs %s; install the same on all",
                         rank, theirs->build, ours.build);
    if (theirs->model_hash == ours.model_hash) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID,
                     "rank %u has a different model from rank 0's; give every rank the same files and `quant`", rank);
}

cria_status cria_ranks_gather(uint64_t model_hash, cria_error *err) {
    cria_packet packet = {0};
    cria_status status = CRIA_OK;
    for (uint32_t rank = 1; status == CRIA_OK && rank < cria_job_n_ranks(); rank++) {
        status = cria_job_receive(rank, &packet, err);
        if (status == CRIA_OK)
            status = check_greeting(cria_packet_get(&packet, 1, sizeof(cria_greeting)), cria_greeting_of(model_hash),
                                    rank, err);
    }
    cria_packet_deinit(&packet);
    return status;
}

void cria_ranks_dismiss(void) {
    stand_in each = {.rank = 1};
    for (; each.rank < cria_job_n_ranks(); each.rank++) send_order(&each, (cria_order){.kind = CRIA_ORDER_STOP});
    cria_packet_deinit(&each.packet);
}

uint64_t cria_rank_free_bytes(uint32_t rank) {
    stand_in asker = {.rank = rank};
    cria_answer answer = {0};
    send_order(&asker, (cria_order){.kind = CRIA_ORDER_FREE_BYTES});
    await_answer(&asker, &answer, NULL);
    cria_packet_deinit(&asker.packet);
    return answer.free_bytes;
}

/* ---- Weights and executors ---- */

static void destroy(stand_in *object) {
    if (!object) return;
    send_order(object, (cria_order){.kind = CRIA_ORDER_DESTROY});
    cria_packet_deinit(&object->packet);
    cria_free(object);
}

static void destroy_weights(cria_device_weights *weights) {
    destroy((stand_in *)weights);
}

static void destroy_executor(cria_executor *executor) {
    destroy((stand_in *)executor);
}

/* *out is the caller's after a failure too. */
static cria_status create(uint32_t rank, cria_order order, const cria_graph *graph, stand_in **out, cria_error *err) {
    stand_in *object = *out = cria_calloc(1, sizeof *object + graph->exports.len * sizeof *object->exports);
    if (!object) return cria_no_memory(err);
    object->rank = rank;
    begin_order(object, order);
    cria_packet_put_graph(&object->packet, graph);
    return cria_job_send(rank, &object->packet, err);
}

static cria_status upload(const cria_graph *graph, cria_upload_options options, cria_device_weights **out,
                          cria_error *err) {
    stand_in *weights;
    cria_order order = {CRIA_ORDER_UPLOAD, .is_rehearsal = options.is_rehearsal};
    cria_status status = create(options.device, order, graph, &weights, err);
    *out = status == CRIA_OK ? (cria_device_weights *)weights : NULL;
    if (status != CRIA_OK) destroy(weights);
    return status;
}

static cria_status create_executor(const cria_device_weights *weights, const cria_graph *graph,
                                   cria_executor_options options, cria_executor **out, cria_error *err) {
    *out = NULL;
    cria_order order = {CRIA_ORDER_CREATE_EXECUTOR, .weights = (uintptr_t)weights,
                        .companion = (uintptr_t)options.companion, .options = options};
    stand_in *executor;
    cria_answer answer;
    cria_status status = create(((const stand_in *)weights)->rank, order, graph, &executor, err);
    if (status == CRIA_OK) status = await_answer(executor, &answer, err);
    if (status != CRIA_OK) {
        destroy(executor);
        return status;
    }
    executor->graph = graph;
    executor->limits = cria_batch_limits_of(&options);
    snprintf(executor->name, sizeof executor->name, "rank %u", executor->rank);
    executor->info = (cria_executor_info){executor->name, answer.cache_bytes, answer.compute_bytes,
                                          .weight_bytes = answer.weight_bytes};
    *out = (cria_executor *)executor;
    return CRIA_OK;
}

static cria_executor_info describe(const cria_executor *executor) {
    return ((const stand_in *)executor)->info;
}

/* ---- Steps ---- */

static void copy_page(cria_executor *executor, cria_page_pool pool, uint32_t from, uint32_t to) {
    send_order((stand_in *)executor, (cria_order){CRIA_ORDER_COPY_PAGE, .pool = pool, .from = from, .to = to});
}

static void copy_state(cria_executor *executor, uint32_t from_slot, uint32_t to_slot) {
    send_order((stand_in *)executor, (cria_order){CRIA_ORDER_COPY_STATE, .from = from_slot, .to = to_slot});
}

static void submit(cria_executor *opaque, const cria_batch *batch) {
    stand_in *executor = (stand_in *)opaque;
    begin_order(executor, (cria_order){.kind = CRIA_ORDER_STEP});
    cria_packet_put_batch(&executor->packet, batch, executor->graph, executor->limits);
    cria_job_send(executor->rank, &executor->packet, NULL);
}

static cria_status wait_for_step(cria_executor *opaque, cria_error *err) {
    stand_in *executor = (stand_in *)opaque;
    cria_answer answer;
    CRIA_TRY(await_answer(executor, &answer, err));
    for (size_t i = 0; i < executor->graph->exports.len; i++) {
        size_t len = *(size_t *)cria_packet_get(&executor->packet, 1, sizeof len);
        executor->exports[i] = (cria_f32_span){cria_packet_get(&executor->packet, len, sizeof(float)), len};
    }
    return CRIA_OK;
}

static cria_f32_span read_export(cria_executor *executor, size_t index) {
    return ((stand_in *)executor)->exports[index];
}

const cria_backend cria_rank_backend = {
    .upload = upload,
    .destroy_weights = destroy_weights,
    .create_executor = create_executor,
    .destroy_executor = destroy_executor,
    .describe = describe,
    .copy_page = copy_page,
    .copy_state = copy_state,
    .submit = submit,
    .wait = wait_for_step,
    .read_export = read_export,
};

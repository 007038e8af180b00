/* A batch as the kernels read it: the same structures, with pointers that lead to the device's memory. First come the
 * samples, then the packed batch, and then what the samples point to. */
#include "backend/cuda/executor.h"

#include "base/span.h"

enum { ALIGNMENT = 16, USUAL_BIASES = 1024 /* Of one row. */ };

/* Past the capacity it only counts, and gives NULL. */
typedef struct {
    const cria_executor *executor;
    size_t size_bytes;
    cria_sample_vocab last_vocab, sent_vocab;
} packer;

static size_t count_logits(const cria_executor *executor) {
    return cria_width(executor->graph, executor->graph->outputs[CRIA_OUTPUT_LOGITS]);
}

/* Returns the address that the copy will have on the device. */
static const void *put(packer *p, const void *data, size_t count, size_t size) {
    const cria_cuda_inputs *inputs = &p->executor->inputs;
    size_t offset = p->size_bytes;
    if (!data || count == 0) return NULL;
    p->size_bytes += cria_round_up(count * size, ALIGNMENT);
    if (p->size_bytes > inputs->capacity_bytes) return NULL;
    memcpy(inputs->on_host + offset, data, count * size);
    return inputs->on_device + offset;
}

static cria_bias_span put_biases(packer *p, cria_bias_span biases) {
    return (cria_bias_span){put(p, biases.data, biases.len, sizeof *biases.data), biases.len};
}

/* The rows of a request are neighbours, and share one copy. */
static cria_sample_vocab put_vocab(packer *p, cria_sample_vocab vocab) {
    size_t n_vocab = count_logits(p->executor);
    if (!vocab.offsets) return vocab;
    if (vocab.offsets != p->last_vocab.offsets)
        p->sent_vocab = (cria_sample_vocab){put(p, vocab.bytes, vocab.offsets[n_vocab], 1),
                                            put(p, vocab.offsets, n_vocab + 1, sizeof *vocab.offsets),
                                            put(p, vocab.is_end, n_vocab, 1), vocab.end_of_turn};
    p->last_vocab = vocab;
    return p->sent_vocab;
}

static cria_sample_row put_sample(packer *p, cria_sample_row row) {
    row.allowed = put(p, row.allowed, cria_ceil_div(count_logits(p->executor), 64), sizeof *row.allowed);
    row.biases = put_biases(p, row.biases);
    row.penalties = put_biases(p, row.penalties);
    row.dry = put_biases(p, row.dry);
    row.vocab = put_vocab(p, row.vocab);
    return row;
}

static cria_cuda_step describe_step(const cria_executor *executor, const cria_batch *batch,
                                    const cria_batch *on_device) {
    size_t longest_run = 0, n_pages = 1;
    for (const cria_run *run = batch->runs; run < batch->runs + batch->n_runs; run++) {
        longest_run = cria_max(longest_run, run->n_rows);
        n_pages = cria_max(n_pages, run->n_pages);
    }
    return (cria_cuda_step){.workspace = executor->workspace->memory,
                            .rows = on_device->rows,
                            .runs = on_device->runs,
                            .samples = (const cria_sample_row *)executor->inputs.on_device,
                            .n_rows = (int)batch->n_rows,
                            .n_outputs = (int)batch->n_outputs,
                            .n_runs = (int)batch->n_runs,
                            .longest_run = (int)longest_run,
                            .n_spans = (int)cria_ceil_div(n_pages * CRIA_PAGE_LEN, CRIA_CUDA_SPAN_LEN),
                            .forced_tile = executor->forced_tile};
}

/* Returns how many bytes that takes. Steps of one shape have their samples, rows and runs at the same addresses. */
static size_t pack(cria_executor *executor, const cria_batch *batch) {
    const cria_cuda_inputs *inputs = &executor->inputs;
    size_t n_samples = count_logits(executor) ? batch->n_outputs : 0;
    size_t offset = cria_round_up(n_samples * sizeof(cria_sample_row), ALIGNMENT);
    cria_packed_batch *packed = (cria_packed_batch *)(inputs->on_host + offset);
    cria_batch_pack(batch, cria_batch_whole(batch), NULL, packed);
    cria_batch_relocate(packed, inputs->on_device + offset);
    executor->step = describe_step(executor, batch, &packed->batch);

    packer p = {executor, .size_bytes = offset + packed->size_bytes};
    cria_sample_row *samples = (cria_sample_row *)inputs->on_host;
    for (size_t i = 0; i < n_samples; i++) samples[i] = put_sample(&p, batch->samples[i]);
    return p.size_bytes;
}

/* A failure leaves the memory as it was. */
static cria_status resize(cria_executor *executor, size_t capacity_bytes, cria_error *err) {
    uint8_t *on_host = cria_malloc(capacity_bytes, 1), *on_device;
    if (!on_host) return cria_no_memory(err);
    cria_status status = cria_cuda_executor_allocate(executor, capacity_bytes, "a step's inputs",
                                                     "try a shorter context (`n_ctx`)", &on_device, err);
    if (status != CRIA_OK) {
        cria_free(on_host);
        return status;
    }
    cria_cuda_inputs_deinit(executor);
    executor->inputs.on_host = on_host;
    executor->inputs.on_device = on_device;
    executor->inputs.capacity_bytes = capacity_bytes;
    return CRIA_OK;
}

cria_status cria_cuda_inputs_init(cria_executor *executor, cria_error *err) {
    size_t n_vocab = count_logits(executor), n_samples = n_vocab ? executor->options.max_outputs : 0;
    size_t sample_bytes = sizeof(cria_sample_row) + n_vocab / 8 + USUAL_BIASES * sizeof(cria_bias);
    size_t batch_bytes = cria_batch_most_packed_bytes(cria_batch_limits_of(&executor->options), NULL);
    return resize(executor, batch_bytes + n_samples * sample_bytes, err);
}

void cria_cuda_inputs_deinit(cria_executor *executor) {
    cria_cuda_release(&executor->link, executor->inputs.on_device);
    cria_free(executor->inputs.on_host);
}

cria_status cria_cuda_inputs_send(cria_executor *executor, const cria_batch *batch, cria_error *err) {
    size_t size_bytes = pack(executor, batch);
    if (size_bytes > executor->inputs.capacity_bytes) {
        CRIA_TRY(resize(executor, size_bytes + size_bytes / 2, err));
        pack(executor, batch);
    }
    executor->link.driver->write(executor->link.queue, executor->inputs.on_device, executor->inputs.on_host,
                                 size_bytes);
    return CRIA_OK;
}

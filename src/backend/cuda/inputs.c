/* A batch as the kernels read it: the same structures, with pointers that lead to the device's memory. */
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

/* For what always fits. */
static void *reserve(packer *p, size_t count, size_t size, const void **on_device) {
    size_t offset = p->size_bytes;
    p->size_bytes += cria_round_up(count * size, ALIGNMENT);
    *on_device = p->executor->inputs.on_device + offset;
    return p->executor->inputs.on_host + offset;
}

/* One past the last position whose page the run needs. */
static size_t reach_of(const cria_executor *executor, const cria_run *run) {
    return cria_max(executor->graph->bidirectional ? run->sequence_len : 0,
                    executor->inputs.reaches_own_positions ? run->first_position + run->n_rows : 0);
}

static cria_run put_run(packer *p, cria_run run) {
    size_t n_pages = cria_ceil_div(reach_of(p->executor, &run), CRIA_PAGE_LEN);
    for (cria_page_pool pool = 0; pool < CRIA_POOL_COUNT; pool++)
        run.pages[pool] = put(p, run.pages[pool], p->executor->inputs.uses_pool[pool] ? n_pages : 0, sizeof(uint32_t));
    return run;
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

static cria_cuda_row row_of(const cria_batch *batch, uint32_t row, uint32_t run) {
    return (cria_cuda_row){{[CRIA_BY_TOKEN] = batch->tokens ? batch->tokens[row] : 0,
                            [CRIA_BY_POSITION] = batch->positions ? batch->positions[row] : 0,
                            [CRIA_BY_SEGMENT] = batch->segments ? batch->segments[row] : 0},
                           run};
}

/* Returns how many bytes that takes. The three arrays come first, so steps of one shape have them at one address. */
static size_t pack(cria_executor *executor, const cria_batch *batch) {
    packer p = {.executor = executor};
    size_t n_samples = count_logits(executor) ? batch->n_outputs : 0, longest_run = 0, reach = 1;
    const void *on_device[3];
    cria_cuda_row *rows = reserve(&p, batch->n_rows, sizeof *rows, &on_device[0]);
    cria_run *runs = reserve(&p, batch->n_runs, sizeof *runs, &on_device[1]);
    cria_sample_row *samples = reserve(&p, n_samples, sizeof *samples, &on_device[2]);
    for (uint32_t i = 0; i < batch->n_runs; i++) {
        const cria_run *run = &batch->runs[i];
        for (uint32_t row = run->first_row; row < run->first_row + run->n_rows; row++)
            rows[row] = row_of(batch, row, i);
        runs[i] = put_run(&p, *run);
        longest_run = cria_max(longest_run, run->n_rows);
        reach = cria_max(reach, reach_of(executor, run));
    }
    for (size_t i = 0; i < n_samples; i++) samples[i] = put_sample(&p, batch->samples[i]);
    executor->step = (cria_cuda_step){.workspace = executor->workspace->memory,
                                      .rows = on_device[0],
                                      .runs = on_device[1],
                                      .samples = on_device[2],
                                      .n_rows = (int)batch->n_rows,
                                      .n_outputs = (int)batch->n_outputs,
                                      .n_runs = (int)batch->n_runs,
                                      .longest_run = (int)longest_run,
                                      .n_spans = (int)cria_ceil_div(reach, CRIA_CUDA_SPAN_LEN)};
    return p.size_bytes;
}

/* A failure leaves the memory as it was. */
static cria_status resize(cria_executor *executor, size_t capacity_bytes, cria_error *err) {
    uint8_t *on_host = cria_malloc(capacity_bytes, 1), *on_device;
    if (!on_host) return cria_no_memory(err);
    cria_status status = cria_cuda_allocate(&executor->link, capacity_bytes, "a step's inputs",
                                            "try a shorter context (-c)", &on_device, err);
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

static void note_pages(cria_executor *executor, const cria_node *node) {
    bool stores = node->op == CRIA_OP_CACHE_STORE;
    if (!cria_node_is_needed(node) || (!stores && node->op != CRIA_OP_ATTENTION)) return;
    const cria_node *cache = stores ? node : cria_graph_node(executor->graph, node->inputs[1]);
    executor->inputs.uses_pool[cria_cuda_layer_at(executor, cache).pool] = true;
    executor->inputs.reaches_own_positions |= stores || !node->attention.bidirectional;
}

cria_status cria_cuda_inputs_init(cria_executor *executor, cria_error *err) {
    const cria_executor_options *limits = &executor->options;
    for (size_t id = 1; id < executor->graph->nodes.len; id++) note_pages(executor, &executor->graph->nodes.data[id]);
    size_t n_vocab = count_logits(executor), n_pages = cria_ceil_div(limits->max_positions, CRIA_PAGE_LEN);
    size_t run_bytes = sizeof(cria_run) + CRIA_POOL_COUNT * (n_pages * sizeof(uint32_t) + ALIGNMENT);
    size_t sample_bytes = sizeof(cria_sample_row) + n_vocab / 8 + USUAL_BIASES * sizeof(cria_bias);
    return resize(executor,
                  limits->max_rows * sizeof(cria_cuda_row) + limits->max_runs * run_bytes +
                      (n_vocab ? limits->max_outputs * sample_bytes : 0),
                  err);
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

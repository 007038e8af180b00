#include "support/graph_check.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/weights.h"
#include "backend/cuda/cuda.h"
#include "support/graph_reference.h"

#include <math.h>

enum { N_SEQUENCES = 3, MAX_LEN = 1024, MAX_ROWS = N_SEQUENCES * MAX_LEN, MAX_PAGES = MAX_LEN / CRIA_PAGE_LEN };

/* ---- Graphs ---- */

static void *allocate(test_graph *t, size_t count, size_t size) {
    void *memory = cria_arena_alloc(&t->arena, count, size);
    CHECK(memory, "out of memory");
    return memory;
}

test_graph test_graph_begin(uint64_t seed) {
    test_graph t = {.random = {seed}};
    CHECK_OK(cria_graph_create(&t.g, &err));
    return t;
}

void test_graph_end(test_graph *t) {
    cria_graph_destroy(t->g);
    cria_arena_deinit(&t->arena);
}

const cria_tensor *test_tensor(test_graph *t, cria_type type, float scale, size_t len, size_t n_rows, size_t n_slices) {
    size_t n_values = len * n_rows * n_slices;
    float *values = allocate(t, n_values, sizeof(float));
    for (size_t i = 0; i < n_values; i++) values[i] = scale * test_random_f32(&t->random);
    uint8_t *data = allocate(t, cria_type_bytes(type, n_values), 1);
    cria_type_encode(type, values, n_values, data);
    cria_tensor *tensor = allocate(t, 1, sizeof *tensor);
    *tensor = (cria_tensor){"test", type, 3, {len, n_rows, n_slices, 1}, .data = data};
    return tensor;
}

const cria_tensor *test_vector(test_graph *t, size_t len) {
    return test_tensor(t, CRIA_TYPE_F32, 1, len, 1, 1);
}

const cria_tensor *test_matrix(test_graph *t, cria_type type, size_t n_inputs, size_t n_outputs, size_t n_slices) {
    return test_tensor(t, type, sqrtf(3.0F / (float)n_inputs), n_inputs, n_outputs, n_slices);
}

cria_value test_input(test_graph *t, size_t width) {
    const cria_tensor *table = test_tensor(t, CRIA_TYPE_F32, 1, width, TEST_VOCAB, 1);
    memset((void *)table->data, 0xFF, width * sizeof(float));
    return cria_embed(t->g, table, CRIA_BY_TOKEN);
}

/* Adds the run's rows, of which the last `n_outputs` are outputs. */
static void add_sequence(cria_batch *batch, cria_run run, uint32_t n_outputs) {
    run.n_rows -= n_outputs;
    cria_batch_add_run(batch, run, false);
    run.first_slot += run.n_rows;
    run.n_rows = n_outputs;
    cria_batch_add_run(batch, run, true);
}

cria_batch test_batch(test_graph *t, cria_run run, uint32_t n_outputs) {
    cria_batch batch;
    CHECK(cria_batch_init(&batch, t->g, (cria_batch_limits){run.n_rows, n_outputs, .max_runs = 2}, &t->arena),
          "out of memory");
    cria_batch_begin(&batch, n_outputs);
    add_sequence(&batch, run, n_outputs);
    for (cria_row *row = batch.rows; row < batch.rows + batch.n_rows; row++) row->token = row->slot + 1;
    return batch;
}

/* ---- Running sequences ---- */

typedef struct {
    reference_row rows[MAX_LEN];
    size_t len, n_finite; /* The rest are token 0. */
    float *expected;
    size_t n_done;
    uint32_t pages[MAX_PAGES], visible_pages[MAX_PAGES], state_slot;
} sequence;

typedef struct {
    test_graph *graph;
    graph_check_options options;
    sequence sequences[N_SEQUENCES];
    size_t width;

    const cria_backend *backend;
    bool uses_cublas; /* Whose bits may depend on the batch. */
    cria_cpu_settings settings;
    uint32_t n_threads;
    cria_device_weights *weights;
    cria_executor *executor;
    uint32_t spare_page, spare_slot;

    cria_batch batch;
    const sequence *owners[2 * N_SEQUENCES]; /* Of each run. */
} trial;

static void add_rows(trial *t, sequence *s, size_t n_rows, size_t n_outputs) {
    cria_batch *batch = &t->batch;
    uint32_t first_run = batch->n_runs;
    add_sequence(batch, (cria_run){n_rows, s->n_done, {s->pages, s->visible_pages}, .state_slot = s->state_slot},
                 n_outputs);
    s->n_done += n_rows;
    for (uint32_t i = first_run; i < batch->n_runs; i++) {
        t->owners[i] = s;
        for (uint32_t index = batch->runs[i].first_row, end = index + batch->runs[i].n_rows; index < end; index++) {
            cria_row *row = &batch->rows[index];
            reference_row facts = s->rows[row->slot];
            row->token = facts.token;
            row->position = facts.position;
            row->segment = facts.segment;
            if (facts.span_end > row->slot + 1) cria_batch_set_horizon(batch, index, facts.span_end);
        }
    }
}

/* Takes n_rows[i] rows of sequence i, of which the last n_outputs[i] are outputs. */
static void run_step(trial *t, sequence *sequences, const size_t *n_rows, const size_t *n_outputs) {
    size_t all_outputs = 0;
    for (size_t i = 0; i < N_SEQUENCES; i++) all_outputs += n_outputs[i];
    cria_batch_begin(&t->batch, all_outputs);
    for (size_t i = 0; i < N_SEQUENCES; i++) {
        if (n_rows[i] == 0) continue;
        sequence *s = &sequences[i];
        size_t end = s->n_done + n_rows[i];
        for (size_t page = 0; page < MAX_PAGES; page++) {
            size_t last = (page + 1) * CRIA_PAGE_LEN - 1;
            bool is_seen = last + t->graph->g->window > s->n_done && page * CRIA_PAGE_LEN < end;
            s->visible_pages[page] = is_seen ? s->pages[page] : UINT32_MAX;
        }
        add_rows(t, s, n_rows[i], n_outputs[i]);
    }
    uint64_t n_allocations = cria_alloc_count();
    t->backend->submit(t->executor, &t->batch);
    CHECK_OK(t->backend->wait(t->executor, &err));
    CHECK(cria_alloc_count() == n_allocations, "%s: a step allocated", t->options.name);
}

static void copy_page(const trial *t, uint32_t from, uint32_t to) {
    for (cria_page_pool pool = 0; pool < CRIA_POOL_COUNT; pool++) t->backend->copy_page(t->executor, pool, from, to);
}

static void fill_cache_with_nan(trial *t) {
    sequence all_nan[N_SEQUENCES] = {0};
    run_step(t, all_nan, (size_t[N_SEQUENCES]){cria_min(CRIA_PAGE_LEN, t->options.len)}, (size_t[N_SEQUENCES]){0});
    for (uint32_t page = 1; page <= t->spare_page; page++) copy_page(t, 0, page);
    for (uint32_t slot = 1; slot <= t->spare_slot; slot++) t->backend->copy_state(t->executor, 0, slot);
}

static void start_trial(trial *t) {
    size_t n_pages = cria_ceil_div(t->options.len, CRIA_PAGE_LEN);
    t->spare_page = N_SEQUENCES * n_pages;
    t->spare_slot = N_SEQUENCES;
    for (size_t i = 0; i < N_SEQUENCES; i++) {
        t->sequences[i].n_done = 0;
        t->sequences[i].state_slot = i;
        for (size_t page = 0; page < n_pages; page++)
            t->sequences[i].pages[n_pages - 1 - page] = page * N_SEQUENCES + i;
    }
    cria_executor_options options = {.max_rows = N_SEQUENCES * t->options.len,
                                     .max_outputs = N_SEQUENCES * t->options.len,
                                     .max_runs = 2 * N_SEQUENCES,
                                     .max_positions = t->options.len,
                                     .n_pages = {t->spare_page + 1, t->spare_page + 1},
                                     .n_state_slots = t->spare_slot + 1,
                                     .key_type = t->options.key_type,
                                     .value_type = t->options.value_type,
                                     .n_threads = t->n_threads,
                                     .poison = true};
    cria_upload_options upload = {.n_threads = t->n_threads};
    if (t->backend == &cria_cpu_backend)
        CHECK_OK(cria_cpu_weights_create(t->graph->g, upload, t->settings, &t->weights, &err));
    else
        CHECK_OK(t->backend->upload(t->graph->g, upload, &t->weights, &err));
    CHECK_OK(t->backend->create_executor(t->weights, t->graph->g, options, &t->executor, &err));
    t->uses_cublas = strstr(t->backend->describe(t->executor).device, "cuBLAS");
    fill_cache_with_nan(t);
}

static void end_trial(trial *t) {
    t->backend->destroy_executor(t->executor);
    t->backend->destroy_weights(t->weights);
}

static const float *output_of(const trial *t, size_t row) {
    cria_f32_span output = t->backend->read_output(t->executor, CRIA_OUTPUT_HIDDEN, row);
    CHECK(output.len == t->width, "%s: row %zu has %zu numbers", t->options.name, row, output.len);
    return output.data;
}

/* ---- The plain way, against float64 ---- */

static void compare(const trial *t, const sequence *s, const double *truth, double tolerance) {
    double largest = 0;
    for (size_t i = 0; i < s->n_finite * t->width; i++) largest = fmax(largest, fabs(truth[i]));
    CHECK(largest > 0, "%s: the reference is all zero", t->options.name);
    for (size_t i = 0; i < s->n_finite * t->width; i++)
        CHECK(fabs(s->expected[i] - truth[i]) <= tolerance * largest,
              "%s, position %zu, column %zu: got %.9g, want %.9g (the largest is %g)", t->options.name, i / t->width,
              i % t->width, s->expected[i], truth[i], largest);
    for (size_t i = s->n_finite * t->width; i < s->len * t->width; i++)
        CHECK(isnan(s->expected[i]), "%s: a NaN became %g", t->options.name, s->expected[i]);
}

static void run_alone(trial *t, sequence *s) {
    size_t n_rows[N_SEQUENCES] = {0};
    n_rows[s - t->sequences] = s->len;
    run_step(t, t->sequences, n_rows, n_rows);
    for (size_t row = 0; row < s->len; row++)
        memcpy(s->expected + row * t->width, output_of(t, row), t->width * sizeof(float));
}

static void run_plainly(trial *t) {
    t->backend = &cria_cpu_backend;
    t->settings = (cria_cpu_settings){.available_bytes = UINT64_MAX, .unfused = true};
    CHECK_OK(cria_cpu_level_choose(&t->settings.level, &err));
    t->n_threads = 1;
    start_trial(t);
    for (sequence *s = t->sequences; s < t->sequences + N_SEQUENCES; s++) {
        run_alone(t, s);
        double *truth = reference_run(t->graph->g, s->rows, s->n_finite, t->options.key_type, t->options.value_type);
        compare(t, s, truth, t->options.tolerance > 0 ? t->options.tolerance : 2e-6);
        free(truth);
    }
    end_trial(t);
}

/* ---- A GPU, against the CPU ---- */

static bool is_on_gpu;

void check_graphs_on_gpu(void) {
    is_on_gpu = true;
}

/* Tensor cores round their inputs to halves. */
static double gpu_tolerance(const trial *t) {
    bool has_halves =
        t->uses_cublas || (t->options.key_type != CRIA_TYPE_F32 && t->options.value_type != CRIA_TYPE_F32);
    for (const cria_node *node = t->graph->g->nodes.data + 1; node < t->graph->g->nodes.data + t->graph->g->nodes.len;
         node++)
        if (node->op == CRIA_OP_LINEAR || node->op == CRIA_OP_EXPERT_LINEAR)
            has_halves |= node->weight->type == CRIA_TYPE_F16 || node->weight->type == CRIA_TYPE_BF16;
    return fmax(t->options.tolerance, has_halves ? 3e-3 : 4e-6);
}

static void run_plainly_on_gpu(trial *t) {
    t->backend = &cria_cuda_backend;
    start_trial(t);
    for (sequence *s = t->sequences; s < t->sequences + N_SEQUENCES; s++) {
        double *on_cpu = allocate(t->graph, s->len * t->width, sizeof *on_cpu);
        for (size_t i = 0; i < s->len * t->width; i++) on_cpu[i] = s->expected[i];
        run_alone(t, s);
        compare(t, s, on_cpu, gpu_tolerance(t));
    }
    end_trial(t);
}

/* ---- Every other way, against the plain one ---- */

/* Moves the page that a sequence is filling, and its state, to the spare ones. */
static void relocate(trial *t, sequence *s) {
    uint32_t *page = &s->pages[(s->n_done - 1) / CRIA_PAGE_LEN], old_page = *page, old_slot = s->state_slot;
    copy_page(t, old_page, t->spare_page);
    t->backend->copy_state(t->executor, old_slot, t->spare_slot);
    *page = t->spare_page;
    s->state_slot = t->spare_slot;
    t->spare_page = old_page;
    t->spare_slot = old_slot;
}

/* False when no rows are left. */
static bool run_random_step(trial *t) {
    test_random *random = &t->graph->random;
    const size_t limits[] = {1, 1, 1, 2, 3, 8, 30, t->options.len / 2};
    size_t limit = limits[test_random_below(random, CRIA_COUNT(limits))], n_left = 0, n_taken = 0;
    size_t n_rows[N_SEQUENCES], n_outputs[N_SEQUENCES];
    for (size_t i = 0; i < N_SEQUENCES; i++) {
        sequence *s = &t->sequences[i];
        n_rows[i] = cria_min(s->len - s->n_done, test_random_below(random, limit + 1));
        if (n_rows[i]) n_rows[i] = s->rows[s->n_done + n_rows[i] - 1].span_end - s->n_done;
        n_outputs[i] = test_random_below(random, 4) ? n_rows[i] : test_random_below(random, n_rows[i] + 1);
        if (s->n_done > 0 && test_random_below(random, 8) == 0) relocate(t, s);
        n_left += s->len - s->n_done;
        n_taken += n_rows[i];
    }
    if (n_taken == 0) return n_left > 0;
    run_step(t, t->sequences, n_rows, n_outputs);
    for (size_t row = 0; row < t->batch.n_outputs; row++) {
        const sequence *s = t->owners[t->batch.rows[row].run];
        size_t position = t->batch.rows[row].slot;
        CHECK(position >= s->n_finite ||
                  memcmp(output_of(t, row), s->expected + position * t->width, t->width * sizeof(float)) == 0,
              "%s: position %zu differs on %s with %u threads, as row %zu of %u", t->options.name, position,
              t->backend->describe(t->executor).device, t->n_threads, row, t->batch.n_rows);
    }
    return true;
}

static void run_randomly(trial *t, cria_cpu_level level, uint32_t n_threads, uint64_t available_bytes) {
    t->settings = (cria_cpu_settings){level, available_bytes, .unfused = false};
    t->n_threads = n_threads;
    start_trial(t);
    while (run_random_step(t)) continue;
    end_trial(t);
}

static void make_rows(trial *t, sequence *s) {
    test_random *random = &t->graph->random;
    bool is_encoder = t->graph->g->is_encoder;
    s->n_finite = is_encoder ? s->len : s->len - 1;
    for (uint32_t slot = 0, span_end = is_encoder ? s->len : 0; slot < s->len; slot++) {
        bool is_finite = slot < s->n_finite, starts_span = is_finite && t->options.longest_span;
        if (slot == span_end)
            span_end = starts_span
                           ? cria_min(slot + 1 + test_random_below(random, t->options.longest_span), s->n_finite)
                           : slot + 1;
        cria_token token = is_finite ? 1 + test_random_below(random, TEST_VOCAB - 1) : 0;
        s->rows[slot] = (reference_row){token, slot - slot / 8, slot % 2, span_end};
    }
}

void check_graph(test_graph *graph, cria_value result, graph_check_options options) {
    cria_graph_declare(graph->g, CRIA_OUTPUT_HIDDEN, result);
    CHECK_OK(cria_graph_finish(graph->g, &err));
    trial *t = allocate(graph, 1, sizeof *t);
    t->graph = graph;
    t->options = options;
    t->width = cria_width(graph->g, result);
    cria_batch_limits limits = {MAX_ROWS, .max_runs = 2 * N_SEQUENCES};
    CHECK(cria_batch_init(&t->batch, graph->g, limits, &graph->arena), "out of memory");
    for (size_t i = 0; i < N_SEQUENCES; i++) {
        sequence *s = &t->sequences[i];
        s->len = i == 0 ? options.len : 2 + test_random_below(&graph->random, options.len / 3);
        make_rows(t, s);
        s->expected = allocate(graph, s->len * t->width, sizeof(float));
    }
    run_plainly(t);
    cria_cpu_level best = t->settings.level;
    if (is_on_gpu) {
        run_plainly_on_gpu(t);
        if (!t->uses_cublas) run_randomly(t, best, 1, 0);
        test_graph_end(graph);
        return;
    }
    for (cria_cpu_level level = 0; level < CRIA_LEVEL_COUNT; level++)
        if (level != best && cria_cpu_level_runs_here(level)) run_randomly(t, level, 2, UINT64_MAX);
    run_randomly(t, best, 1, 0);
    run_randomly(t, best, 2, 1 << 16);
    run_randomly(t, best, 5, UINT64_MAX);
    test_graph_end(graph);
}

/* The CPU back end around its operators: loading, failing, fusing and reading results. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/executor.h"
#include "support/graph_check.h"

#include <pthread.h>

enum { D_MODEL = 64, D_HEAD = 16, MAX_ROWS = 4 };

static const cria_executor_options OPTIONS = {.max_rows = MAX_ROWS,
                                              .max_outputs = 2,
                                              .max_runs = 2,
                                              .max_positions = CRIA_PAGE_LEN,
                                              .n_pages = {3},
                                              .key_type = CRIA_TYPE_F16,
                                              .value_type = CRIA_TYPE_Q8_0,
                                              .n_threads = 2,
                                              .poison = true};

static cria_value linear(test_graph *t, cria_value x, size_t n_outputs) {
    return cria_linear(t->g, x, test_matrix(t, CRIA_TYPE_Q8_0, cria_width(t->g, x), n_outputs, 1));
}

static cria_value norm(test_graph *t, cria_value x) {
    return cria_rms_norm(t->g, x, (cria_norm_options){.weight = test_vector(t, D_MODEL), .epsilon = 1e-6F});
}

static test_graph llama(size_t n_layers) {
    static const float frequencies[D_HEAD / 2] = {1, 0.5F};
    const cria_rope_options rope = {D_HEAD, D_HEAD / 2, frequencies, CRIA_ROPE_ADJACENT, .magnitude = 1};
    test_graph t = test_graph_begin(1);
    cria_graph *g = t.g;
    cria_value x = test_input(&t, D_MODEL);
    for (size_t layer = 0; layer < n_layers; layer++) {
        cria_value h = norm(&t, x);
        cria_value q = cria_rope(g, linear(&t, h, D_MODEL), rope), k = cria_rope(g, linear(&t, h, D_HEAD), rope);
        cria_value cache = cria_cache_store(g, k, linear(&t, h, D_HEAD), 1, 0);
        x = cria_add(g, x, linear(&t, cria_attention(g, q, cache, (cria_attention_options){.scale = 1}), D_MODEL));
        h = norm(&t, x);
        cria_value gate = cria_activate(g, linear(&t, h, 2 * D_MODEL), CRIA_SILU);
        x = cria_add(g, x, linear(&t, cria_mul(g, gate, linear(&t, h, 2 * D_MODEL)), D_MODEL));
    }
    cria_graph_declare(g, CRIA_OUTPUT_LOGITS, linear(&t, norm(&t, x), TEST_VOCAB));
    CHECK_OK(cria_graph_finish(g, &err));
    return t;
}

typedef struct {
    test_graph graph;
    cria_device_weights *weights;
    cria_executor *executor;
} engine;

static cria_status start(engine *e, cria_executor_options options, cria_error *err) {
    CRIA_TRY(cria_cpu_backend.upload(e->graph.g, (cria_upload_options){.n_threads = 2}, &e->weights, err));
    return cria_cpu_backend.create_executor(e->weights, e->graph.g, options, &e->executor, err);
}

static void stop(engine *e) {
    cria_cpu_backend.destroy_executor(e->executor);
    cria_cpu_backend.destroy_weights(e->weights);
    e->executor = NULL;
    e->weights = NULL;
}

static size_t count_tasks(size_t n_layers) {
    engine e = {.graph = llama(n_layers)};
    CHECK_OK(start(&e, OPTIONS, &err));
    size_t n_tasks = e.executor->program.tasks.len;
    stop(&e);
    test_graph_end(&e.graph);
    return n_tasks;
}

TEST(a_layer_is_ten_tasks) {
    assert_int_equal(count_tasks(3) - count_tasks(2), 10);
}

TEST(only_output_rows_are_read_and_sampled) {
    engine e = {.graph = llama(2)};
    CHECK_OK(start(&e, OPTIONS, &err));
    cria_batch batch = test_batch(&e.graph, (cria_run){MAX_ROWS, .pages = {(const uint32_t[]){2}}}, 2);
    batch.samples[0] = (cria_sample_row){.mode = CRIA_SAMPLE_SCORE, .token = 9};
    batch.rows[1].token = 0;
    cria_cpu_backend.submit(e.executor, &batch);
    CHECK_OK(cria_cpu_backend.wait(e.executor, &err));

    assert_int_equal(cria_cpu_backend.read_output(e.executor, CRIA_OUTPUT_LOGITS, 1).len, TEST_VOCAB);
    assert_int_equal(cria_cpu_backend.read_output(e.executor, CRIA_OUTPUT_LOGITS, 2).len, 0);
    assert_int_equal(cria_cpu_backend.read_output(e.executor, CRIA_OUTPUT_HIDDEN, 0).len, 0);
    cria_sample_result_span results = cria_cpu_backend.read_samples(e.executor);
    assert_int_equal(results.len, 2);
    assert_int_equal(results.data[0].outcome, CRIA_SAMPLED);
    assert_int_equal(results.data[0].token, 9);
    assert_int_equal(results.data[1].outcome, CRIA_SAMPLE_NOT_FINITE);
    stop(&e);
    test_graph_end(&e.graph);
}

static void check_export(const engine *e, size_t index, const void *expected, size_t len) {
    cria_f32_span got = cria_cpu_backend.read_export(e->executor, index);
    assert_int_equal(got.len, len);
    if (len) assert_memory_equal(got.data, expected, len * sizeof(float));
}

TEST(imports_are_merged_and_exported) {
    engine e = {.graph = test_graph_begin(1)};
    cria_graph *g = e.graph.g;
    cria_value block = cria_import(g, 2), context = cria_import(g, 2);
    cria_value merged = cria_merge_rows(g, cria_affine(g, block, 10, 0), context);
    cria_graph_export(g, merged, CRIA_ROWS_ALL);
    cria_graph_export(g, context, CRIA_ROWS_OUTPUT);
    cria_graph_export(g, cria_top_k(g, merged, 1), CRIA_ROWS_ALL);
    CHECK_OK(cria_graph_finish(g, &err));
    CHECK_OK(start(&e, OPTIONS, &err));

    const float block_rows[] = {2, 1}, context_rows[] = {3, 4, 5, 6, 8, 7};
    const float *imports[] = {block_rows, context_rows};
    cria_batch batch = test_batch(&e.graph, (cria_run){.n_rows = 3}, 1);
    batch.imports = imports;
    cria_cpu_backend.submit(e.executor, &batch);
    check_export(&e, 0, (const float[]){20, 10, 5, 6, 8, 7}, 6);
    check_export(&e, 1, context_rows, 2);
    check_export(&e, 2, (const uint32_t[]){0, 1, 0}, 3);
    check_export(&e, 3, NULL, 0);

    imports[0] = NULL;
    batch.n_outputs = 0;
    cria_cpu_backend.submit(e.executor, &batch);
    check_export(&e, 0, context_rows, 6);
    check_export(&e, 1, NULL, 0);
    stop(&e);
    test_graph_end(&e.graph);
}

/* With queries of zero, attention gives the mean of the values that a row sees. */
TEST(a_companion_lends_its_cache) {
    engine lender = {.graph = test_graph_begin(1)}, borrower = {.graph = test_graph_begin(2)};
    cria_graph *g = lender.graph.g;
    cria_value x = cria_import(g, 1);
    cria_cache_store(g, x, x, 1, 0);
    cria_cache_store(g, x, cria_affine(g, x, 10, 0), 1, 3);
    CHECK_OK(cria_graph_finish(g, &err));
    g = borrower.graph.g;
    cria_value query = cria_import(g, 1);
    for (size_t layer = 0; layer < 2; layer++) {
        cria_value cache = cria_cache_borrow(g, lender.graph.g, layer);
        cria_graph_export(g, cria_attention(g, query, cache, (cria_attention_options){.scale = 1}), CRIA_ROWS_ALL);
    }
    CHECK_OK(cria_graph_finish(g, &err));

    cria_executor_options options = OPTIONS;
    options.n_pages[CRIA_POOL_WINDOW] = 3;
    options.value_type = CRIA_TYPE_F16;
    CHECK_OK(start(&lender, options, &err));
    options = (cria_executor_options){MAX_ROWS, MAX_ROWS, 1, CRIA_PAGE_LEN, .n_threads = 1, .poison = true};
    CHECK_FAILS(start(&borrower, options, &err), CRIA_ERR_INTERNAL, "companion");
    stop(&borrower);
    options.companion = lender.executor;
    CHECK_OK(start(&borrower, options, &err));
    assert_ptr_equal(borrower.executor->pool, lender.executor->pool);

    const uint32_t pages[] = {2};
    cria_batch store = test_batch(&lender.graph, (cria_run){4, .pages = {pages, pages}}, 0);
    store.imports = (const float *[]){(const float[]){1, 2, 3, 6}};
    cria_cpu_backend.submit(lender.executor, &store);
    cria_batch probe = test_batch(&borrower.graph, (cria_run){3, .first_slot = 4, .pages = {pages, pages}}, 3);
    probe.imports = (const float *[]){(const float[3]){0}};
    for (uint32_t row = 0; row < 3; row++) cria_batch_set_horizon(&probe, row, 4);
    cria_cpu_backend.submit(borrower.executor, &probe);
    check_export(&borrower, 0, (const float[]){3, 3, 3}, 3);
    check_export(&borrower, 1, (const float[]){45, 60, 0}, 3);
    stop(&borrower);
    stop(&lender);
    test_graph_end(&borrower.graph);
    test_graph_end(&lender.graph);
}

TEST(pages_are_as_small_as_their_types) {
    engine e = {.graph = llama(2)};
    size_t page_bytes = 2 * CRIA_PAGE_LEN * (2 * D_HEAD + D_HEAD + 2);
    CHECK_OK(start(&e, OPTIONS, &err));
    assert_int_equal(cria_cpu_backend.describe(e.executor).cache_bytes, 3 * page_bytes);
    stop(&e);
    test_graph_end(&e.graph);
}

TEST(any_allocation_may_fail) {
    engine e = {.graph = llama(2)};
    cria_status status = CRIA_ERR_NO_MEMORY;
    uint64_t n = 0;
    for (; status == CRIA_ERR_NO_MEMORY; n++) {
        cria_alloc_fail_after(n);
        status = start(&e, OPTIONS, NULL);
        cria_alloc_stop_failing();
        stop(&e);
    }
    CHECK(status == CRIA_OK && n > 10, "status %d after %d allocations", status, (int)n);
    test_graph_end(&e.graph);
}

TEST(what_cannot_run_is_refused) {
    engine e = {.graph = llama(8)};
    cria_executor_options huge = OPTIONS;
    huge.n_pages[CRIA_POOL_FULL] = UINT32_MAX;
    huge.key_type = huge.value_type = CRIA_TYPE_F32;
    CHECK_FAILS(start(&e, huge, &err), CRIA_ERR_NO_MEMORY, "shorter context (`n_ctx`)");

    test_graph other = llama(1);
    CHECK_FAILS(cria_cpu_backend.create_executor(e.weights, other.g, OPTIONS, &e.executor, &err), CRIA_ERR_INTERNAL,
                "not uploaded");
    test_graph_end(&other);
    stop(&e);

    ((cria_tensor *)e.graph.g->nodes.data[1].weight)->type = CRIA_TYPE_I32;
    CHECK_FAILS(start(&e, OPTIONS, &err), CRIA_ERR_UNSUPPORTED, "I32");
    test_graph_end(&e.graph);
}

typedef struct {
    pthread_t caller;
    size_t n_reports, n_allowed;
    uint64_t done_bytes, total_bytes;
    bool misbehaved;
} watcher;

static bool watch(void *user, const char *what, uint64_t done_bytes, uint64_t total_bytes) {
    watcher *w = user;
    w->misbehaved |= !what || !pthread_equal(pthread_self(), w->caller) || done_bytes < w->done_bytes;
    w->done_bytes = done_bytes;
    w->total_bytes = total_bytes;
    return ++w->n_reports <= w->n_allowed;
}

TEST(loading_reports_progress_and_can_be_cancelled) {
    test_graph t = llama(4);
    cria_device_weights *weights;
    watcher w = {pthread_self(), .n_allowed = SIZE_MAX};
    CHECK_OK(
        cria_cpu_backend.upload(t.g, (cria_upload_options){.n_threads = 5, .progress = {watch, &w}}, &weights, &err));
    assert_true(!w.misbehaved && w.total_bytes > 0 && w.done_bytes == w.total_bytes);
    cria_cpu_backend.destroy_weights(weights);

    w = (watcher){pthread_self(), .n_allowed = 3};
    CHECK_FAILS(
        cria_cpu_backend.upload(t.g, (cria_upload_options){.n_threads = 1, .progress = {watch, &w}}, &weights, &err),
        CRIA_ERR_CANCELLED, "cancelled");
    assert_true(!weights && w.n_reports == 4 && w.done_bytes < w.total_bytes);
    test_graph_end(&t);
}

static void note_advice(void *user, cria_log_level level, const char *line) {
    *(bool *)user |= level == CRIA_LOG_WARNING && strstr(line, "`quant`");
}

TEST(panels_stay_within_the_memory) {
    const uint64_t available_bytes = 100000;
    test_graph t = llama(4);
    bool advised = false;
    cria_device_weights *weights;
    cria_log_set_callback(note_advice, &advised);
    CHECK_OK(cria_cpu_weights_create(t.g, (cria_upload_options){0},
                                     (cria_cpu_settings){.available_bytes = available_bytes}, &weights, &err));
    cria_log_set_callback(NULL, NULL);
    size_t kept_bytes = 0;
    for (size_t id = 1; id < t.g->nodes.len; id++) {
        cria_node_weights found;
        CHECK_OK(cria_cpu_weights_find(weights, &t.g->nodes.data[id], &found, &err));
        if (found.matrix && found.matrix->panels) kept_bytes += cria_matrix_bytes(found.matrix);
    }
    assert_true(advised);
    assert_in_range(kept_bytes, available_bytes / 2, available_bytes * 3 / 4);
    cria_cpu_backend.destroy_weights(weights);
    test_graph_end(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_layer_is_ten_tasks),
        cmocka_unit_test(only_output_rows_are_read_and_sampled),
        cmocka_unit_test(imports_are_merged_and_exported),
        cmocka_unit_test(a_companion_lends_its_cache),
        cmocka_unit_test(pages_are_as_small_as_their_types),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(what_cannot_run_is_refused),
        cmocka_unit_test(loading_reports_progress_and_can_be_cancelled),
        cmocka_unit_test(panels_stay_within_the_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Dealing out layers, and the order in which stages work. The Python tests compare whole models' bits. */
#include "backend/cpu/cpu.h"
#include "backend/stages/stages.h"
#include "support/graph_check.h"

#include <math.h>

enum { WIDTH = 32, MAX_ROWS = 128, N_PAGES = 8, N_SEQUENCES = 4 };

/* Each layer takes the same import. Those from `n_own_caches` on read the cache of the one before them. */
static test_graph make_model(uint32_t n_layers, uint32_t n_own_caches) {
    test_graph t = test_graph_begin(1);
    cria_value x = test_input(&t, WIDTH), imported = cria_import(t.g, WIDTH), cache = {0};
    for (uint32_t layer = 0; layer < n_layers; layer++) {
        cria_graph_mark_boundary(t.g, x);
        cria_value h = cria_linear(t.g, cria_add(t.g, x, imported), test_matrix(&t, CRIA_TYPE_F32, WIDTH, WIDTH, 1));
        if (layer < n_own_caches) cache = cria_cache_store(t.g, h, h, 1, 0);
        x = cria_add(t.g, x, cria_attention(t.g, h, cache, (cria_attention_options){.scale = 0.1F}));
    }
    cria_graph_mark_boundary(t.g, x);
    cria_graph_declare(t.g, CRIA_OUTPUT_HIDDEN, x);
    CHECK_OK(cria_graph_finish(t.g, &err));
    return t;
}

TEST(layers_follow_the_shares_and_stay_with_their_cache) {
    static const struct {
        uint32_t n_own_caches, first_layer;
        double shares[3];
        uint32_t ends[3];
    } cases[] = {
        {9, 0, {1, 1, 1}, {3, 6, 9}},     {9, 0, {1, 0, 2}, {3, 3, 9}},     {9, 0, {1, 0, 0}, {9, 9, 9}},
        {9, 0, {1.001, 1, 0}, {4, 9, 9}}, {9, 0, {1, 1.001, 0}, {4, 9, 9}}, {9, 5, {0, 3, 1}, {5, 8, 9}},
        {9, 9, {0, 1, 1}, {9, 9, 9}},     {3, 0, {1, 1, 0}, {2, 9, 9}},     {3, 0, {1, 1, 1}, {2, 9, 9}},
        {6, 0, {1, 1, 1}, {3, 5, 9}},     {6, 6, {0, 1, 0}, {9, 9, 9}},     {6, 5, {0, 1, 0}, {5, 9, 9}},
    };
    for (size_t i = 0; i < CRIA_COUNT(cases); i++) {
        test_graph t = make_model(9, cases[i].n_own_caches);
        cria_placement placement = {.n_devices = 3};
        cria_placement_deal(&placement, t.g, cases[i].first_layer, cases[i].shares);
        for (size_t device = 0; device < 3; device++)
            CHECK(placement.devices[device].end_layer == cases[i].ends[device], "case %zu: device %zu ends at %u", i,
                  device, placement.devices[device].end_layer);
        test_graph_end(&t);
    }
}

/* ---- Three devices that are the CPU, but count how many of them are busy, and can fail ---- */

static struct { int n_busy, most_busy, n_submitted, n_waits_to_failure; } watch;

static void watched_submit(cria_executor *executor, const cria_batch *batch) {
    watch.most_busy = (int)cria_max(watch.most_busy, ++watch.n_busy);
    watch.n_submitted++;
    cria_cpu_backend.submit(executor, batch);
}

static cria_status watched_wait(cria_executor *executor, cria_error *err) {
    watch.n_busy--;
    if (--watch.n_waits_to_failure == 0) return cria_fail(err, CRIA_ERR_INTERNAL, "the device broke");
    return cria_cpu_backend.wait(executor, err);
}

typedef struct {
    const cria_backend *backend;
    cria_device_weights *weights;
    cria_executor *executor;
    cria_batch batch;
    cria_arena arena;
} runner;

static cria_status open_runner(runner *r, const cria_graph *graph, bool is_staged, cria_error *err) {
    static cria_backend watched;
    watched = cria_cpu_backend;
    watched.submit = watched_submit;
    watched.wait = watched_wait;
    memset(&watch, 0, sizeof watch);
    cria_placement placement = {.n_devices = 3, .head = 2};
    for (uint32_t i = 0; i < 3; i++) placement.devices[i] = (cria_device){&watched, .overhead_rows = 8};
    cria_placement_deal(&placement, graph, 0, (double[]){1, 1, 1});

    *r = (runner){.backend = is_staged ? &cria_stages_backend : &cria_cpu_backend};
    cria_upload_options upload = {.n_threads = 1};
    CRIA_TRY(is_staged ? cria_placement_upload(&placement, graph, upload, &r->weights, err)
                       : r->backend->upload(graph, upload, &r->weights, err));
    cria_executor_options options = {.max_rows = MAX_ROWS,
                                     .max_outputs = MAX_ROWS,
                                     .max_runs = 2 * N_SEQUENCES,
                                     .max_positions = N_PAGES * CRIA_PAGE_LEN,
                                     .n_pages = {N_PAGES},
                                     .key_type = CRIA_TYPE_F32,
                                     .value_type = CRIA_TYPE_F32,
                                     .n_threads = 1,
                                     .poison = true};
    if (!cria_batch_init(&r->batch, graph, cria_batch_limits_of(&options), &r->arena)) return cria_no_memory(err);
    return r->backend->create_executor(r->weights, graph, options, &r->executor, err);
}

static void close_runner(runner *r) {
    r->backend->destroy_executor(r->executor);
    r->backend->destroy_weights(r->weights);
    cria_arena_deinit(&r->arena);
}

/* What a batch borrows. */
static struct {
    uint32_t pages[N_PAGES];
    float numbers[MAX_ROWS * WIDTH];
    const float *imports[1];
} lent;

/* Fills in the tokens and what the batch borrows. It overwrites all of that afterwards, as the engine does. */
static cria_status run_batch(runner *r, cria_error *err) {
    cria_batch *batch = &r->batch;
    for (uint32_t page = 0; page < N_PAGES; page++) lent.pages[page] = page;
    for (uint32_t row = 0; row < batch->n_rows; row++) {
        batch->rows[row].token = 1 + (batch->rows[row].slot * 7 + batch->rows[row].run) % (TEST_VOCAB - 1);
        for (size_t i = 0; i < WIDTH; i++) lent.numbers[row * WIDTH + i] = sinf((float)(row * WIDTH + i));
    }
    lent.imports[0] = lent.numbers;
    batch->imports = lent.imports;
    r->backend->submit(r->executor, batch);
    cria_status status = r->backend->wait(r->executor, err);
    memset(&lent, 0xFF, sizeof lent);
    memset(batch->rows, 0xFF, batch->n_rows * sizeof *batch->rows);
    memset(batch->runs, 0xFF, batch->n_runs * sizeof *batch->runs);
    return status;
}

static cria_status run_step(runner *r, uint32_t first, uint32_t n_rows, bool has_outputs, cria_error *err) {
    cria_batch_begin(&r->batch, has_outputs ? n_rows : 0);
    cria_batch_add_run(&r->batch, (cria_run){n_rows, first, .pages = {lent.pages}}, has_outputs);
    return run_batch(r, err);
}

static void check_same_outputs(runner *a, runner *b, uint32_t n_rows) {
    for (uint32_t row = 0; row < n_rows; row++) {
        cria_f32_span want = a->backend->read_output(a->executor, CRIA_OUTPUT_HIDDEN, row);
        cria_f32_span got = b->backend->read_output(b->executor, CRIA_OUTPUT_HIDDEN, row);
        CHECK(want.len == WIDTH && got.len == WIDTH && isfinite(want.data[0]), "row %u has no result", row);
        assert_memory_equal(got.data, want.data, WIDTH * sizeof(float));
    }
}

TEST(a_large_step_and_a_train_of_steps_keep_all_stages_busy) {
    test_graph t = make_model(3, 3);
    for (int is_train = 0; is_train <= 1; is_train++) {
        runner runners[2];
        uint32_t n_rows = is_train ? 5 : MAX_ROWS, n_steps = is_train ? 20 : 1;
        for (int is_staged = 0; is_staged <= 1; is_staged++) {
            CHECK_OK(open_runner(&runners[is_staged], t.g, is_staged, &err));
            for (uint32_t step = 0; step < n_steps; step++)
                CHECK_OK(run_step(&runners[is_staged], step * n_rows, n_rows, step + 1 == n_steps, &err));
        }
        check_same_outputs(&runners[0], &runners[1], n_rows);
        assert_true(watch.most_busy == 3 && watch.n_busy == 0);
        close_runner(&runners[0]);
        close_runner(&runners[1]);
    }
    test_graph_end(&t);
}

/* Each sequence's next rows, in spans of up to `longest_span`, which may begin before its output rows and end among
 * them. Sequences have two pages each. */
static uint32_t run_spans(runner *r, test_random *random, uint32_t *lens, uint32_t longest_span, bool has_outputs) {
    enum { MOST_ROWS = MAX_ROWS / N_SEQUENCES };
    uint32_t n_rows[N_SEQUENCES], n_outputs[N_SEQUENCES], all_outputs = 0;
    for (size_t i = 0; i < N_SEQUENCES; i++) {
        n_rows[i] = 1 + test_random_below(random, MOST_ROWS);
        n_outputs[i] = test_random_below(random, 2) ? n_rows[i] : test_random_below(random, n_rows[i] + 1);
        all_outputs += n_outputs[i] *= has_outputs;
    }
    cria_batch_begin(&r->batch, all_outputs);
    for (size_t i = 0; i < N_SEQUENCES; i++) {
        const uint32_t *pages = lent.pages + 2 * i, n_others = n_rows[i] - n_outputs[i];
        uint32_t others = cria_batch_add_run(&r->batch, (cria_run){n_others, lens[i], .pages = {pages}}, false);
        uint32_t outputs =
            cria_batch_add_run(&r->batch, (cria_run){n_outputs[i], lens[i] + n_others, .pages = {pages}}, true);
        for (uint32_t j = 0, end = 0; j < n_rows[i]; j++) {
            if (j == end) end = cria_min(j + 1 + test_random_below(random, longest_span), n_rows[i]);
            cria_batch_set_horizon(&r->batch, j < n_others ? others + j : outputs + j - n_others, lens[i] + end);
        }
        lens[i] += n_rows[i];
    }
    CHECK_OK(run_batch(r, &err));
    return all_outputs;
}

TEST(chunks_keep_spans_whole_and_take_their_imports_along) {
    test_graph t = make_model(3, 3);
    for (uint64_t seed = 0; seed < 60; seed++) {
        runner runners[2];
        test_random randoms[2] = {{seed}, {seed}};
        uint32_t lens[2][N_SEQUENCES] = {0}, longest_span = (uint32_t[]){1, 6, 100}[seed % 3], n_outputs = 0;
        for (int is_staged = 0; is_staged <= 1; is_staged++)
            CHECK_OK(open_runner(&runners[is_staged], t.g, is_staged, &err));
        for (int step = 0; step < 4; step++) {
            for (int i = 0; i < 2; i++)
                n_outputs = run_spans(&runners[i], &randoms[i], lens[i], longest_span, step != 1);
            check_same_outputs(&runners[0], &runners[1], n_outputs);
        }
        close_runner(&runners[0]);
        close_runner(&runners[1]);
    }
    test_graph_end(&t);
}

TEST(an_encoders_texts_keep_all_stages_busy) {
    enum { LEN = MAX_ROWS / N_SEQUENCES };
    test_graph t = make_model(3, 3);
    t.g->is_encoder = true;
    runner runners[2];
    for (int is_staged = 0; is_staged <= 1; is_staged++) {
        runner *r = &runners[is_staged];
        CHECK_OK(open_runner(r, t.g, is_staged, &err));
        cria_batch_begin(&r->batch, MAX_ROWS);
        for (size_t i = 0; i < N_SEQUENCES; i++)
            cria_batch_add_run(&r->batch, (cria_run){LEN, .pages = {lent.pages + i}}, true);
        for (uint32_t row = 0; row < MAX_ROWS; row++) cria_batch_set_horizon(&r->batch, row, LEN);
        CHECK_OK(run_batch(r, &err));
    }
    check_same_outputs(&runners[0], &runners[1], MAX_ROWS);
    assert_true(watch.most_busy == 3 && watch.n_submitted == 3 * N_SEQUENCES);
    close_runner(&runners[0]);
    close_runner(&runners[1]);
    test_graph_end(&t);
}

TEST(a_small_step_stays_whole) {
    test_graph t = make_model(3, 3);
    runner r;
    CHECK_OK(open_runner(&r, t.g, true, &err));
    CHECK_OK(run_step(&r, 0, 8, true, &err));
    assert_int_equal(watch.n_submitted, 3);
    close_runner(&r);
    test_graph_end(&t);
}

TEST(a_failure_lasts_only_if_it_hits_a_step_that_was_thought_done) {
    test_graph t = make_model(3, 3);
    runner r;
    CHECK_OK(open_runner(&r, t.g, true, &err));
    watch.n_waits_to_failure = 4;
    CHECK_FAILS(run_step(&r, 0, MAX_ROWS, true, &err), CRIA_ERR_INTERNAL, "the device broke");
    assert_int_equal(watch.n_busy, 0);
    CHECK_OK(run_step(&r, 0, MAX_ROWS, true, &err));

    watch.n_waits_to_failure = 2;
    CHECK_OK(run_step(&r, 0, 4, false, &err));
    r.backend->copy_page(r.executor, CRIA_POOL_FULL, 0, 1);
    for (int again = 0; again < 2; again++)
        CHECK_FAILS(run_step(&r, 4, 1, true, &err), CRIA_ERR_INTERNAL, "the device broke");
    close_runner(&r);
    test_graph_end(&t);
}

TEST(each_allocation_may_fail) {
    test_graph t = make_model(3, 3);
    cria_status status = CRIA_ERR_NO_MEMORY;
    uint64_t n_allowed = 0;
    for (; status == CRIA_ERR_NO_MEMORY; n_allowed++) {
        runner r;
        cria_alloc_fail_after(n_allowed);
        status = open_runner(&r, t.g, true, NULL);
        cria_alloc_stop_failing();
        uint64_t n_before = cria_alloc_count();
        if (status == CRIA_OK) CHECK_OK(run_step(&r, 0, MAX_ROWS, true, &err));
        assert_true(cria_alloc_count() == n_before);
        close_runner(&r);
    }
    assert_true(status == CRIA_OK && n_allowed > 50);
    test_graph_end(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_follow_the_shares_and_stay_with_their_cache),
        cmocka_unit_test(a_large_step_and_a_train_of_steps_keep_all_stages_busy),
        cmocka_unit_test(chunks_keep_spans_whole_and_take_their_imports_along),
        cmocka_unit_test(an_encoders_texts_keep_all_stages_busy),
        cmocka_unit_test(a_small_step_stays_whole),
        cmocka_unit_test(a_failure_lasts_only_if_it_hits_a_step_that_was_thought_done),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

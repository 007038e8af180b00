/* A whole model: what it costs, and how it fails. */
#include "checks.h"

#include "backend/cuda/device.h"
#include "backend/cuda/layout.h"
#include "base/system.h"
#include "load/tensor_rules.h"

static cria_value linear(test_graph *t, cria_value x, size_t n_outputs) {
    return cria_linear(t->g, x, test_matrix(t, CRIA_TYPE_Q8_0, cria_width(t->g, x), n_outputs, 1));
}

static test_graph llama(size_t n_layers, size_t n_vocab) {
    enum { D = 32 };
    static const float frequencies[] = {1, 0.5F};
    const cria_rope_options rope = {D, 2, frequencies, CRIA_ROPE_ADJACENT, .magnitude = 1};
    test_graph t = test_graph_begin(1);
    cria_graph *g = t.g;
    cria_norm_options norm = {.weight = test_vector(&t, D), .epsilon = 1e-6F};
    cria_value x = test_input(&t, D);
    cria_graph_mark_boundary(g, x);
    for (size_t layer = 0; layer < n_layers; layer++) {
        cria_value h = cria_rms_norm(g, x, norm);
        cria_value q = cria_rope(g, linear(&t, h, D), rope), k = cria_rope(g, linear(&t, h, D), rope);
        cria_value cache = cria_cache_store(g, k, linear(&t, h, D), 1, 0);
        x = cria_add(g, x, linear(&t, cria_attention(g, q, cache, (cria_attention_options){.scale = 1}), D));
        h = cria_rms_norm(g, x, norm);
        cria_value gate = cria_activate(g, linear(&t, h, D), CRIA_SILU);
        x = cria_add(g, x, linear(&t, cria_mul(g, gate, linear(&t, h, D)), D));
        cria_graph_mark_boundary(g, x);
    }
    cria_graph_declare(g, CRIA_OUTPUT_LOGITS, linear(&t, cria_rms_norm(g, x, norm), n_vocab));
    return t;
}

static cria_status generate(const engine *e, uint32_t n_steps, cria_error *err) {
    const uint32_t pages[] = {1, 0};
    for (uint32_t position = 0; position < n_steps; position++) {
        cria_batch batch = e->batch;
        cria_batch_begin(&batch, 1);
        cria_batch_add_run(&batch, (cria_run){1, position, .pages = {pages}}, true);
        batch.rows[0].token = 1 + position;
        batch.samples[0] = (cria_sample_row){.mode = CRIA_SAMPLE_DRAW};
        CRIA_TRY(step(e, &batch, err));
        CHECK(gpu->read_samples(e->executor).data->outcome == CRIA_SAMPLED, "a step went wrong without a word");
    }
    return CRIA_OK;
}

static int64_t count_kernels(size_t n_layers) {
    test_graph t = llama(n_layers, 20);
    engine e = {.backend = gpu};
    machine->n_kernels = 0;
    CHECK_OK(start(&e, t.g, OPTIONS, &err));
    CHECK_OK(generate(&e, 1, &err));
    stop(&e);
    test_graph_end(&t);
    return machine->n_kernels;
}

TEST(a_layer_is_seven_kernels) {
    need_emulation();
    assert_int_equal(count_kernels(3) - count_kernels(2), 7);
}

/* Wide enough that a tail has several blocks, the last of them short, and that few rows spread a chain over SMs. */
TEST(fused_and_spread_work_keeps_its_bits) {
    enum { D = 288, D_HEAD = 64, N_HEADS = 4 };
    static const float frequencies[] = {1, 0.5F};
    const cria_rope_options rope = {D_HEAD, 2, frequencies, CRIA_ROPE_HALVES, .magnitude = 1};
    if (machine) machine->sms = 16;
    test_graph t = test_graph_begin(1);
    cria_graph *g = t.g;
    cria_norm_options norm = {.weight = test_vector(&t, D), .epsilon = 0.1F};
    cria_norm_options of_heads = {D_HEAD, test_vector(&t, D_HEAD), .epsilon = 1e-6F};
    cria_value x = test_input(&t, D), wide = test_input(&t, N_HEADS * D_HEAD), narrow = test_input(&t, 2 * D_HEAD);
    cria_value q = cria_rope(g, cria_rms_norm(g, wide, of_heads), rope), k = cria_rope(g, narrow, rope);
    cria_value heads = cria_attention(g, q, cria_cache_store(g, k, narrow, 2, 0), (cria_attention_options){.scale = 1});
    x = cria_add(g, x, linear(&t, heads, D));
    cria_value h = cria_rms_norm(g, x, norm);
    cria_value gate = cria_activate(g, cria_clamp(g, linear(&t, h, D), -1, 1), CRIA_GELU_TANH);
    cria_value y = linear(&t, cria_mul(g, gate, cria_affine(g, linear(&t, h, D), 2, 1)), 32);
    check_graph(&t, cria_concat(g, x, y),
                (graph_check_options){"layer", 20, CRIA_TYPE_F16, CRIA_TYPE_F16, .tolerance = 0.03});
}

TEST(steps_replay_and_leave_the_logits_on_the_device) {
    enum { N_STEPS = 5, N_VOCAB = 2000 };
    need_emulation();
    test_graph t = llama(1, N_VOCAB);
    engine e = {.backend = gpu};
    CHECK_OK(start(&e, t.g, OPTIONS, &err));
    cria_executor_info info = gpu->describe(e.executor);
    assert_int_equal(machine->allocated_bytes, info.weight_bytes + info.cache_bytes + info.compute_bytes);
    assert_int_equal(info.cache_bytes, 3 * cria_cuda_page_bytes(t.g, CRIA_POOL_FULL, CRIA_TYPE_F16, CRIA_TYPE_F16));

    machine->bytes_to_device = 0;
    uint64_t n_allocations = cria_alloc_count();
    CHECK_OK(generate(&e, N_STEPS, &err));
    assert_int_equal(cria_alloc_count(), n_allocations);
    assert_int_equal(machine->n_replays, N_STEPS - 1);
    assert_in_range(machine->bytes_to_device, 1, N_STEPS * 640);
    assert_int_equal(machine->bytes_to_host, N_STEPS * sizeof(cria_sample_result));
    stop(&e);
    test_graph_end(&t);
}

/* The tiny model's logits after a few steps. */
typedef struct {
    float values[20];
} logits;

static logits logits_after_steps(const engine *e) {
    logits out;
    CHECK_OK(generate(e, 3, &err));
    memcpy(out.values, gpu->read_output(e->executor, CRIA_OUTPUT_LOGITS, 0).data, sizeof out.values);
    return out;
}

/* The disk's reader reuses its buffer as soon as a page has been handed over. */
TEST(a_page_can_leave_the_device_and_return) {
    test_graph t = llama(2, 20);
    engine e = {.backend = gpu};
    CHECK_OK(start(&e, t.g, OPTIONS, &err));
    CHECK_OK(generate(&e, 3, &err));
    size_t size_bytes = gpu->describe(e.executor).item_bytes[CRIA_ITEM_PAGE];
    uint8_t *saved = cria_arena_alloc(&t.arena, 3, size_bytes);
    CHECK(saved, "out of memory");
    uint8_t *buffer = saved + size_bytes, *zeros = buffer + size_bytes;
    cria_cache_item written = {CRIA_ITEM_PAGE, 1}, unused = {CRIA_ITEM_PAGE, 2};
    assert_true(gpu->read_item(e.executor, written, saved));
    assert_memory_not_equal(saved, zeros, size_bytes);

    gpu->write_item(e.executor, unused, memcpy(buffer, saved, size_bytes));
    memset(buffer, 0xFF, size_bytes);
    gpu->write_item(e.executor, written, NULL);
    assert_true(gpu->read_item(e.executor, unused, buffer));
    assert_memory_equal(buffer, saved, size_bytes);
    assert_true(gpu->read_item(e.executor, written, buffer));
    assert_memory_equal(buffer, zeros, size_bytes);
    stop(&e);
    test_graph_end(&t);
}

TEST(steps_go_on_without_room_for_their_graph) {
    need_emulation();
    test_graph t = llama(1, 20);
    engine e = {.backend = gpu};
    CHECK_OK(start(&e, t.g, OPTIONS, &err));
    machine->memory_bytes = machine->allocated_bytes;
    logits launched = logits_after_steps(&e);
    assert_int_equal(machine->n_replays, 0);
    machine->memory_bytes *= 2;
    logits replayed = logits_after_steps(&e);
    assert_int_equal(machine->n_replays, 3);
    assert_memory_equal(&launched, &replayed, sizeof launched);
    stop(&e);
    test_graph_end(&t);
}

TEST(a_timed_step_has_the_same_results_and_a_line_for_each_kind_of_call) {
    test_graph t = llama(2, 20);
    engine e = {.backend = gpu};
    CHECK_OK(start(&e, t.g, OPTIONS, &err));
    logits plain = logits_after_steps(&e);
    cria_profile profile = {0};
    gpu->set_profile(e.executor, &profile);
    logits timed = logits_after_steps(&e);
    assert_memory_equal(&plain, &timed, sizeof plain);
    const char *const names[] = {"embedding",           "rope and other rows", "linear Q8_0 96 x 32", "attention",
                                 "linear Q8_0 32 x 32", "linear Q8_0 64 x 32", "linear Q8_0 20 x 32", "sampling"};
    assert_int_equal(profile.n_lines, CRIA_COUNT(names));
    for (size_t i = 0; i < CRIA_COUNT(names); i++) {
        assert_string_equal(profile.lines[i].name, names[i]);
        assert_true(profile.lines[i].ms > 0);
    }
    assert_true(profile.lines[6].n_bytes == 3 * 20 * 34 && profile.lines[6].n_integer_products == 3 * 20 * 32);
    stop(&e);
    test_graph_end(&t);
}

TEST(a_gpu_that_uses_the_hosts_memory_has_what_the_host_has_free) {
    need_emulation();
    machine->memory_bytes = INT64_C(1) << 50;
    machine->integrated = true;
    cria_device_info info;
    CHECK_OK(gpu->describe_device(0, &info, &err));
    assert_in_range(info.free_bytes, cria_system_free_bytes() / 2, 2 * cria_system_free_bytes());
}

/* The first keeps the handle, though it uses none itself and goes first. */
TEST(companions_share_a_cublas_handle) {
    need_emulation();
    test_graph graphs[] = {llama(1, 20), llama(1, 20), llama(1, 20)};
    engine engines[] = {{.backend = gpu}, {.backend = gpu}, {.backend = gpu}};
    cria_executor_options options = OPTIONS;
    for (size_t i = 0; i < CRIA_COUNT(engines); i++) {
        CHECK_OK(start(&engines[i], graphs[i].g, options, &err));
        options.companion = engines[i].executor;
        setenv("CRIA_CUDA_FORCE_CUBLAS", "1", 1);
    }
    assert_int_equal(machine->n_cublas_handles, 1);
    logits_after_steps(&engines[0]);
    assert_true(machine->n_replays == 2 && machine->n_cublas_products == 0);
    logits second = logits_after_steps(&engines[1]), third = logits_after_steps(&engines[2]);
    assert_true(machine->n_cublas_products > 0);
    assert_memory_equal(&second, &third, sizeof second);
    for (size_t i = 0; i < CRIA_COUNT(engines); i++) {
        assert_int_equal(machine->n_cublas_handles, 1);
        stop(&engines[i]);
        test_graph_end(&graphs[i]);
    }
    assert_int_equal(machine->n_cublas_handles, 0);
}

static cria_status live(cria_graph *g, int64_t *n_calls_before_stopping, cria_error *err) {
    engine e = {.backend = gpu};
    cria_status status = start(&e, g, OPTIONS, err);
    if (status == CRIA_OK) status = generate(&e, 3, err);
    cria_profile profile = {0};
    if (status == CRIA_OK) gpu->set_profile(e.executor, &profile);
    if (status == CRIA_OK) status = generate(&e, 1, err);
    *n_calls_before_stopping = machine->n_calls;
    stop(&e);
    assert_true(machine->allocated_bytes == 0 && machine->n_cublas_handles == 0);
    return status;
}

TEST(any_call_to_cuda_may_fail) {
    need_emulation();
    test_graph t = llama(1, 20);
    for (int with_cublas = 0; with_cublas <= 1; with_cublas++) {
        setenv("CRIA_CUDA_FORCE_CUBLAS", with_cublas ? "1" : "0", 1);
        int64_t n_that_matter, n_made;
        machine->n_calls = machine->failing_call = 0;
        CHECK_OK(live(t.g, &n_that_matter, &err));
        for (int64_t n_calls = machine->n_calls, failing = 1; failing <= n_calls; failing++) {
            cria_error err = {0};
            machine->n_calls = 0;
            machine->failing_call = failing;
            bool has_failed = live(t.g, &n_made, &err) != CRIA_OK;
            CHECK(has_failed == (failing <= n_that_matter), "call %d of %d", (int)failing, (int)n_that_matter);
            CHECK(!has_failed || strstr(err.message, "emulated failure") || strstr(err.message, "driver"), "%s",
                  err.message);
        }
    }
    test_graph_end(&t);
}

TEST(any_allocation_may_fail) {
    test_graph t = llama(2, 20);
    engine e = {.backend = gpu};
    cria_status status = CRIA_ERR_NO_MEMORY;
    uint64_t n = 0;
    for (; status == CRIA_ERR_NO_MEMORY; n++) {
        cria_alloc_fail_after(n);
        status = start(&e, t.g, OPTIONS, NULL);
        cria_alloc_stop_failing();
        if (status == CRIA_OK) CHECK_OK(generate(&e, 1, &err));
        stop(&e);
    }
    CHECK(status == CRIA_OK && n > 10, "status %d after %d allocations", status, (int)n);
    test_graph_end(&t);
}

TEST(any_allocation_for_tensor_rules_may_fail) {
    test_graph t = llama(1, 20);
    CHECK_OK(cria_graph_finish(t.g, &err));
    cria_str_span rules = {(const cria_str[]){CRIA_STR("te(s|x)t=CPU"), CRIA_STR(".=CPU")}, 2};
    cria_status status = CRIA_ERR_NO_MEMORY;
    uint64_t n = 0;
    for (; status == CRIA_ERR_NO_MEMORY; n++) {
        cria_placement placement = {.devices = {{.name = "CPU"}}, .n_devices = 1};
        cria_alloc_fail_after(n);
        status = cria_tensor_rules_apply(rules, t.g, &placement, NULL);
        if (status == CRIA_OK) status = cria_tensor_rules_check(rules, t.g, &placement, NULL);
        cria_alloc_stop_failing();
    }
    CHECK(status == CRIA_OK && n > 3, "status %d after %d allocations", status, (int)n);
    test_graph_end(&t);
}

static void check_refusal(cria_graph *g, cria_executor_options options, cria_status status, const char *words) {
    engine e = {.backend = gpu};
    CHECK_FAILS(start(&e, g, options, &err), status, words);
    stop(&e);
}

TEST(what_cannot_run_is_refused) {
    test_graph t = llama(1, 20);
    cria_executor_options huge = OPTIONS;
    huge.n_pages[CRIA_POOL_FULL] = 1 << 30;
    check_refusal(t.g, huge, CRIA_ERR_NO_MEMORY, "needs 8388608.0 MiB for the cache");
    cria_device_weights *weights;
    CHECK_FAILS(gpu->upload(t.g, (cria_upload_options){.device = 99}, &weights, &err), CRIA_ERR_NOT_FOUND, "GPU 99");
    ((cria_tensor *)t.g->nodes.data[1].weight)->type = CRIA_TYPE_I32;
    check_refusal(t.g, OPTIONS, CRIA_ERR_UNSUPPORTED, "I32");
    test_graph_end(&t);

    t = test_graph_begin(1);
    cria_value one = cria_import(t.g, 1), wide = cria_import(t.g, CRIA_CUDA_MAX_EXPERTS + 1);
    const cria_tensor *many = test_matrix(&t, CRIA_TYPE_F32, 1, 1, CRIA_CUDA_MAX_EXPERTS + 1);
    cria_graph_declare(t.g, CRIA_OUTPUT_HIDDEN, cria_expert_linear(t.g, one, cria_top_k(t.g, wide, 1), many, NULL));
    check_refusal(t.g, OPTIONS, CRIA_ERR_LIMIT, "4097 experts");
    cria_graph_declare(t.g, CRIA_OUTPUT_HIDDEN,
                       cria_delta_rule(t.g, (cria_delta_inputs){wide, wide, one, one, one, 1}));
    check_refusal(t.g, OPTIONS, CRIA_ERR_LIMIT, "keys of 4097");
    test_graph_end(&t);
}

/* A grid has at most 65,535 blocks along y and z, and a launch that fails would stop the device for good. */
TEST(no_product_outgrows_a_grid) {
    enum { MOST_OUTPUTS = 500000 };
    test_graph t = test_graph_begin(1);
    cria_value x = cria_import(t.g, 1);
    const cria_tensor *largest = test_matrix(&t, CRIA_TYPE_F32, 1, MOST_OUTPUTS, 1);
    for (int i = 0; i < 2; i++) cria_graph_export(t.g, cria_linear(t.g, x, largest), CRIA_ROWS_ALL);
    engine e = {.backend = gpu};
    CHECK_OK(start(&e, t.g, OPTIONS, &err));
    const float *inputs = (const float[]){1};
    cria_batch batch = test_batch(&t, (cria_run){.n_rows = 1}, 0);
    batch.imports = &inputs;
    if (machine) machine->kernels = 0; /* They are launched, but not run. */
    cria_error err = {0};
    CHECK(step(&e, &batch, &err) == CRIA_OK || strstr(err.message, "emulated fault"), "%s", err.message);
    stop(&e);
    if (machine) machine->kernels = INT64_MAX;

    const cria_tensor *larger = test_matrix(&t, CRIA_TYPE_F32, 1, MOST_OUTPUTS + 1, 1);
    cria_graph_declare(t.g, CRIA_OUTPUT_HIDDEN, cria_linear(t.g, x, larger));
    check_refusal(t.g, OPTIONS, CRIA_ERR_LIMIT, "500001 outputs");
    test_graph_end(&t);

    t = test_graph_begin(1);
    cria_value experts = cria_top_k(t.g, cria_import(t.g, 100), 100);
    const cria_tensor *each = test_matrix(&t, CRIA_TYPE_F32, 1, 1, 100);
    cria_graph_export(t.g, cria_expert_linear(t.g, cria_import(t.g, 1), experts, each, NULL), CRIA_ROWS_ALL);
    check_refusal(t.g, (cria_executor_options){40000, 1, 1, .poison = true}, CRIA_ERR_LIMIT, "4000000 choices");
    test_graph_end(&t);
}

TEST(a_device_that_cannot_serve_is_refused) {
    need_emulation();
    test_graph t = llama(1, 20000);
    machine->memory_bytes = 1 << 20;
    check_refusal(t.g, OPTIONS, CRIA_ERR_NO_MEMORY, "needs 5.3 MiB for the weights, and 1.0 of 1.0 MiB are free");
    machine->capability = 70;
    check_refusal(t.g, OPTIONS, CRIA_ERR_UNSUPPORTED, "compute capability 7.0");
    machine->devices = 0;
    check_refusal(t.g, OPTIONS, CRIA_ERR_NOT_FOUND, "no GPU");
    test_graph_end(&t);
}

static bool allow_some(void *user, __attribute__((unused)) const char *what, uint64_t done_bytes,
                       uint64_t total_bytes) {
    return done_bytes <= *(double *)user * (double)total_bytes;
}

TEST(loading_can_be_cancelled) {
    test_graph t = llama(2, 20);
    CHECK_OK(cria_graph_finish(t.g, &err));
    cria_device_weights *weights;
    double share = 0.5;
    cria_upload_options options = {.n_threads = 2, .progress = {allow_some, &share}};
    CHECK_FAILS(gpu->upload(t.g, options, &weights, &err), CRIA_ERR_CANCELLED, "cancelled");
    share = 1;
    CHECK_OK(gpu->upload(t.g, options, &weights, &err));
    gpu->destroy_weights(weights);
    test_graph_end(&t);
}

int run_model_tests(void) {
    const struct CMUnitTest model[] = {
        GPU_TEST(a_layer_is_seven_kernels),
        GPU_TEST(fused_and_spread_work_keeps_its_bits),
        GPU_TEST(steps_replay_and_leave_the_logits_on_the_device),
        GPU_TEST(a_page_can_leave_the_device_and_return),
        GPU_TEST(steps_go_on_without_room_for_their_graph),
        GPU_TEST(a_timed_step_has_the_same_results_and_a_line_for_each_kind_of_call),
        GPU_TEST(a_gpu_that_uses_the_hosts_memory_has_what_the_host_has_free),
        GPU_TEST(companions_share_a_cublas_handle),
        GPU_TEST(any_call_to_cuda_may_fail),
        GPU_TEST(any_allocation_may_fail),
        GPU_TEST(any_allocation_for_tensor_rules_may_fail),
        GPU_TEST(what_cannot_run_is_refused),
        GPU_TEST(no_product_outgrows_a_grid),
        GPU_TEST(a_device_that_cannot_serve_is_refused),
        GPU_TEST(loading_can_be_cancelled),
    };
    return cmocka_run_group_tests(model, NULL, NULL);
}

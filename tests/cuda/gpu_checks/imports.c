/* Imports, exports and companions. */
#include "checks.h"

static void check_numbers(cria_f32_span got, const void *expected, size_t len) {
    assert_int_equal(got.len, len);
    if (len) assert_memory_equal(got.data, expected, len * sizeof(float));
}

TEST(imports_are_merged_and_exported) {
    test_graph t = test_graph_begin(1);
    engine e = {.backend = gpu};
    cria_value block = cria_import(t.g, 2), context = cria_import(t.g, 2);
    cria_value merged = cria_merge_rows(t.g, cria_affine(t.g, block, 10, 0), context);
    cria_graph_export(t.g, merged, CRIA_ROWS_ALL);
    cria_graph_export(t.g, context, CRIA_ROWS_OUTPUT);
    cria_graph_declare(t.g, CRIA_OUTPUT_HIDDEN, context);
    CHECK_OK(start(&e, t.g, OPTIONS, &err));

    const float block_rows[] = {2, 1}, context_rows[] = {3, 4, 5, 6, 8, 7}, *imports[] = {block_rows, context_rows};
    cria_batch batch = test_batch(&t, (cria_run){.n_rows = 3}, 1);
    batch.imports = imports;
    CHECK_OK(step(&e, &batch, &err));
    check_numbers(gpu->read_export(e.executor, 0), (const float[]){20, 10, 5, 6, 8, 7}, 6);
    check_numbers(gpu->read_export(e.executor, 1), context_rows, 2);
    check_numbers(gpu->read_export(e.executor, 2), NULL, 0);
    check_numbers(gpu->read_output(e.executor, CRIA_OUTPUT_HIDDEN, 0), context_rows, 2);
    check_numbers(gpu->read_output(e.executor, CRIA_OUTPUT_HIDDEN, 1), NULL, 0);
    check_numbers(gpu->read_output(e.executor, CRIA_OUTPUT_LOGITS, 0), NULL, 0);

    imports[0] = NULL;
    batch.n_outputs = 0;
    CHECK_OK(step(&e, &batch, &err));
    check_numbers(gpu->read_export(e.executor, 0), context_rows, 6);
    check_numbers(gpu->read_export(e.executor, 1), NULL, 0);
    stop(&e);
    test_graph_end(&t);
}

/* With queries of zero, attention gives the mean of the values that a row sees. The borrower needs the larger
 * workspace, so the lender's moves after it has recorded a step. */
TEST(a_companion_lends_its_cache_and_its_workspace) {
    test_graph lender = test_graph_begin(1), borrower = test_graph_begin(2);
    engine first = {.backend = gpu}, second = first;
    cria_value x = cria_import(lender.g, 1), tenfold = cria_affine(lender.g, x, 10, 0);
    cria_cache_store(lender.g, x, x, 1, 0);
    cria_cache_store(lender.g, x, tenfold, 1, 3);
    cria_graph_declare(lender.g, CRIA_OUTPUT_HIDDEN, tenfold);
    CHECK_OK(start(&first, lender.g, OPTIONS, &err));
    cria_value query = cria_import(borrower.g, 1);
    for (size_t layer = 0; layer < 2; layer++) {
        cria_value cache = cria_cache_borrow(borrower.g, lender.g, layer);
        cria_value mean = cria_attention(borrower.g, query, cache, (cria_attention_options){.scale = 1});
        cria_graph_export(borrower.g, mean, CRIA_ROWS_ALL);
    }

    const uint32_t written[] = {2}, copied[] = {1};
    const float *numbers = (const float[]){1, 2, 3, 6}, *zeros = (const float[3]){0};
    cria_batch store = test_batch(&lender, (cria_run){4, .pages = {written, written}}, 4);
    store.imports = &numbers;
    for (int i = 0; i < 2; i++) CHECK_OK(step(&first, &store, &err));
    cria_executor_options options = OPTIONS;
    CHECK_FAILS(start(&second, borrower.g, options, &err), CRIA_ERR_INTERNAL, "companion");
    stop(&second);
    options.companion = first.executor;
    CHECK_OK(start(&second, borrower.g, options, &err));
    CHECK_OK(step(&first, &store, &err));

    for (cria_page_pool pool = 0; pool < CRIA_POOL_COUNT; pool++) gpu->copy_page(first.executor, pool, 2, 1);
    cria_batch probe = test_batch(&borrower, (cria_run){3, .first_slot = 4, .pages = {copied, copied}}, 3);
    probe.imports = &zeros;
    for (uint32_t row = 0; row < 3; row++) cria_batch_set_horizon(&probe, row, 4);
    CHECK_OK(step(&second, &probe, &err));
    check_numbers(gpu->read_export(second.executor, 0), (const float[]){3, 3, 3}, 3);
    check_numbers(gpu->read_export(second.executor, 1), (const float[]){45, 60, 0}, 3);
    check_numbers(gpu->read_output(first.executor, CRIA_OUTPUT_HIDDEN, 3), (const float[]){60}, 1);
    stop(&second);
    stop(&first);
    test_graph_end(&borrower);
    test_graph_end(&lender);
}

int run_imports_tests(void) {
    const struct CMUnitTest imports[] = {
        GPU_TEST(imports_are_merged_and_exported),
        GPU_TEST(a_companion_lends_its_cache_and_its_workspace),
    };
    return cmocka_run_group_tests(imports, NULL, NULL);
}

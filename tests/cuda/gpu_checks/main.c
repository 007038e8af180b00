/* gpu_checks [PATTERN]: the CUDA back end's weight types, its sampling, and all that is around its operators. Tests
 * that need to count or to break what the device does skip on a real one. */
#include "checks.h"

#include "base/plugin.h"

const cria_backend *const gpu = &cria_cuda_backend;

emulation *machine;
static emulation first_settings;

void need_emulation(void) {
    if (!machine) skip();
}

int restore_machine(__attribute__((unused)) void **state) {
    unsetenv("CRIA_CUDA_FORCE_CUBLAS");
    if (machine) *machine = first_settings;
    return 0;
}

const cria_executor_options OPTIONS = {.max_rows = MAX_ROWS,
                                       .max_outputs = MAX_ROWS,
                                       .max_runs = 2,
                                       .max_positions = 2 * CRIA_PAGE_LEN,
                                       .n_pages = {3, 3},
                                       .key_type = CRIA_TYPE_F16,
                                       .value_type = CRIA_TYPE_F16,
                                       .n_threads = 1,
                                       .poison = true};

cria_status start(engine *e, cria_graph *g, cria_executor_options options, cria_error *err) {
    CRIA_TRY(cria_graph_finish(g, err));
    if (!cria_batch_init(&e->batch, g, cria_batch_limits_of(&options), &e->arena)) return cria_no_memory(err);
    CRIA_TRY(e->backend->upload(g, (cria_upload_options){.n_threads = 1}, &e->weights, err));
    return e->backend->create_executor(e->weights, g, options, &e->executor, err);
}

void stop(engine *e) {
    cria_arena_deinit(&e->arena);
    e->backend->destroy_executor(e->executor);
    e->backend->destroy_weights(e->weights);
    *e = (engine){.backend = e->backend};
}

cria_status step(const engine *e, const cria_batch *batch, cria_error *err) {
    e->backend->submit(e->executor, batch);
    return e->backend->wait(e->executor, err);
}

int main(int argc, char **argv) {
    const void *symbol;
    if (cria_plugin_load("cuda", "emulated_machine", &symbol, NULL) == CRIA_OK)
        first_settings = *(machine = (emulation *)symbol);
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    check_graphs_on_gpu();
    return run_types_tests() + run_sampling_tests() + run_imports_tests() + run_model_tests();
}

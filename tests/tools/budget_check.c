/* budget_check MODEL N_GPU_LAYERS N_CPU_MOE N_CTX N_UBATCH CACHE_TYPE [SPEC_TYPE [DRAFTER]]: prints a line for each
 * device, with the bytes that the budget foretells and those that loading the model and making its engine really took.
 * The second figure comes from the system or the GPU's driver. */
#include "base/system_files.h"
#include "engine/engine.h"
#include "load/budget.h"
#include "support/driver.h"

#include <inttypes.h>
#include <malloc.h>

/* On the host, what is mapped apart from the C library's heap. */
static uint64_t bytes_in_use(uint32_t index) {
    cria_device_info device;
    if (cria_device_describe(index, &device, sizeof device, NULL) != CRIA_OK) return 0;
    if (index != CRIA_HOST) return device.total_bytes - device.free_bytes;
    uint64_t data_bytes = cria_system_file_number("/proc/self", "status", "VmData:", 0) * 1024;
    struct mallinfo2 heap = mallinfo2();
    return data_bytes - heap.arena - heap.hblkhd;
}

static cria_budget foretell(cria_model unloaded, const cria_engine_options *options, uint32_t n_archives) {
    unloaded.weights = NULL;
    cria_error err = {0};
    cria_blueprint blueprint;
    cria_budget budget;
    require(cria_blueprint_init(&blueprint, &unloaded, options, &err) == CRIA_OK, err.message);
    blueprint.n_archives = n_archives;
    require(cria_budget_measure(&blueprint, &unloaded.placement, &budget, &err) == CRIA_OK, err.message);
    cria_blueprint_deinit(&blueprint);
    return budget;
}

static uint32_t number(const char *text) {
    return (uint32_t)strtoul(text, NULL, 10);
}

/* The public measure, of a model without its weights, is the budget and the tables that stay in the files. */
static void check_public_measure(const char *path, cria_model_options model_options, const cria_engine_options *options,
                                 const cria_budget *budget) {
    model_options.measure_only = true;
    cria_error err = {0};
    cria_model *model;
    cria_memory_info memory;
    require(cria_model_load(path, &model_options, &model, &err) == CRIA_OK, err.message);
    require(cria_engine_measure(model, options, &memory, sizeof memory, &err) == CRIA_OK, err.message);
    uint64_t host_bytes = cria_need_total(budget->on[CRIA_HOST]), gpu_bytes = 0;
    for (uint32_t device = CRIA_HOST + 1; device < CRIA_MAX_DEVICES; device++)
        gpu_bytes += cria_need_total(budget->on[device]);
    require(memory.gpu_bytes == gpu_bytes && memory.cpu_bytes >= host_bytes &&
                memory.cpu_bytes < host_bytes + cria_model_describe(model)->size_bytes,
            "the public measure is not the budget");
    cria_engine *engine;
    require(cria_engine_create(model, options, &engine, NULL) == CRIA_ERR_INVALID, "it ran without its weights");
    cria_model_destroy(model);
}

int main(int argc, char **argv) {
    require(argc >= 7, "too few arguments");
    cria_model_options model_options;
    cria_model_options_init(&model_options, sizeof model_options);
    cria_engine_options options;
    cria_engine_options_init(&options, sizeof options);
    model_options.n_threads = options.n_threads = 1;
    model_options.n_gpu_layers = number(argv[2]);
    model_options.n_cpu_moe = number(argv[3]);
    options.n_ctx = number(argv[4]);
    options.n_ubatch = number(argv[5]);
    options.cache_type_k = options.cache_type_v = argv[6];
    options.spec_type = argv[7];
    options.draft_path = options.spec_type ? argv[8] : NULL;

    uint64_t taken[CRIA_MAX_DEVICES];
    for (uint32_t device = 0; device < CRIA_MAX_DEVICES; device++) taken[device] = bytes_in_use(device);
    cria_error err = {0};
    cria_model *model;
    cria_engine *engine;
    require(cria_model_load(argv[1], &model_options, &model, &err) == CRIA_OK, err.message);
    require(cria_engine_create(model, &options, &engine, &err) == CRIA_OK, err.message);
    for (uint32_t device = 0; device < CRIA_MAX_DEVICES; device++) taken[device] = bytes_in_use(device) - taken[device];

    cria_engine_options as_given = options;
    options.spec_type = cria_engine_describe(engine)->spec_type; /* With the drafter that it took by default. */
    cria_budget budget = foretell(*model, &options, engine->blueprint.n_archives);
    for (uint32_t device = 0; device < model->placement.n_devices; device++) {
        cria_need need = budget.on[device];
        printf("%s %" PRIu64 " %" PRIu64 "\n", model->placement.devices[device].name, cria_need_total(need),
               taken[device]);
    }
    if (engine->blueprint.n_archives || !engine->blueprint.drafting.uses_ngrams)
        check_public_measure(argv[1], model_options, &as_given, &budget);
    cria_engine_destroy(engine);
    cria_model_destroy(model);
    return 0;
}

#include "cli/flags/devices.h"

#include "cli/terminal.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static cria_status parse_gpu_layers(const char *text, void *field, cria_error *err) {
    size_t index;
    if (cli_to_choice(text, "auto, -1, all, -2", &index, NULL) == CRIA_OK)
        *(uint32_t *)field = index < 2 ? CRIA_WHAT_FITS : CRIA_UNLIMITED;
    else if (cli_parse_count(text, field, NULL) != CRIA_OK)
        return cria_fail(err, CRIA_ERR_INVALID, "\"%.200s\" is not a number of layers, all or auto", text);
    return CRIA_OK;
}

static cria_status parse_all_layers(const char *text, void *field, cria_error *err) {
    bool is_on;
    CRIA_TRY(cli_parse_switch(text, &is_on, err));
    uint32_t *n_layers = field;
    if (is_on || *n_layers == CRIA_UNLIMITED) *n_layers = is_on ? CRIA_UNLIMITED : 0; /* Off leaves -ncmoe alone. */
    return CRIA_OK;
}

/* llama-bench separates them with slashes. */
static cria_status parse_shares(const char *text, void *field, cria_error *err) {
    cli_shares *shares = field;
    shares->len = 0;
    for (const char *rest = text; shares->len < CLI_MAX_SHARES;) {
        char *end;
        float share = strtof(rest, &end);
        if (end == rest || !isfinite(share) || share < 0 || (*end && *end != ',' && *end != '/'))
            return cria_fail(err, CRIA_ERR_INVALID, "\"%.200s\" is not a list of shares, such as 3,1", text);
        shares->values[shares->len++] = share;
        if (!*end) return CRIA_OK;
        rest = end + 1;
    }
    return cria_fail(err, CRIA_ERR_LIMIT, "at most %d shares can be given", CLI_MAX_SHARES);
}

static cria_status parse_split_mode(const char *text, void *field, cria_error *err) {
    size_t index;
    CRIA_TRY(cli_to_choice(text, "layer, none, row, tensor", &index, err));
    return cli_parse_text(index == 0 ? NULL : text, field, err);
}

#define FIELD(name) offsetof(cli_devices, name)

static const cli_flag FLAGS[] = {
    {"-ngl, --gpu-layers, --n-gpu-layers", "N", parse_gpu_layers, FIELD(n_gpu_layers), "LLAMA_ARG_N_GPU_LAYERS",
     "Run the last N layers on GPUs, the head counting as one; or all; or auto, for what fits. Default: 0."},
    {"-ncmoe, --n-cpu-moe", "N", cli_parse_count, FIELD(n_cpu_moe), "LLAMA_ARG_N_CPU_MOE",
     "Keep the experts of the first N layers on the CPU."},
    {"-cmoe, --cpu-moe", NULL, parse_all_layers, FIELD(n_cpu_moe), "LLAMA_ARG_CPU_MOE", "Those of all layers."},
    {"-ts, --tensor-split", "SHARES", parse_shares, FIELD(split), "LLAMA_ARG_TENSOR_SPLIT",
     "Each GPU's share of the layers, or under mpirun each rank's, such as 3,1. Default: by free memory."},
    {"-sm, --split-mode", "MODE", parse_split_mode, FIELD(split_mode), "LLAMA_ARG_SPLIT_MODE",
     "layer. With several GPUs in use, any other is refused."},
    {"-dev, --device", "NAMES", cli_parse_text, FIELD(names), "LLAMA_ARG_DEVICE",
     "none keeps the model on the CPU. With several GPUs in use, names are refused."},
    {"-mg, --main-gpu", "N", cli_parse_text, FIELD(main_gpu), "LLAMA_ARG_MAIN_GPU",
     "Refused with several GPUs in use."},
    {"-ot, --override-tensor", "RULES", cli_parse_text, FIELD(tensor_rules), "LLAMA_ARG_OVERRIDE_TENSOR",
     "Refused with a GPU in use."},
    {"--list-devices", NULL, cli_parse_switch, FIELD(wants_list), NULL, "Show what there is to run on, and exit."},

    {"--rpc", "SERVERS", cli_refuse, 0, "LLAMA_ARG_RPC", "mpirun splits a model over machines"},
};

const cli_group cli_device_group = {"Devices", FLAGS, CRIA_COUNT(FLAGS)};

static uint32_t count_gpus(void) {
    uint32_t n_usable = 0;
    for (uint32_t index = 1;; index++) {
        cria_device_info device;
        cria_status status = cria_device_describe(index, &device, sizeof device, NULL);
        if (status == CRIA_ERR_NOT_FOUND) return n_usable;
        n_usable += status == CRIA_OK;
    }
}

cria_status cli_place(const cli_devices *devices, cria_model_options *options, cria_error *err) {
    bool wants_no_gpu = cria_str_is(cria_str_of(devices->names), "none");
    options->n_gpu_layers = wants_no_gpu ? 0 : devices->n_gpu_layers;
    options->n_cpu_moe = devices->n_cpu_moe;
    options->tensor_split = (cria_f32_span){devices->split.values, devices->split.len};

    const char *choosing = "choose GPUs with -ts or CUDA_VISIBLE_DEVICES";
    const struct {
        const char *flag, *value;
        uint32_t min_gpus; /* With fewer, it has nothing to choose. */
        const char *advice;
    } choices[] = {
        {"--device", wants_no_gpu ? NULL : devices->names, 2, choosing},
        {"--main-gpu", devices->main_gpu, 2, choosing},
        {"--split-mode", devices->split_mode, 2, "cria splits by layer; for one GPU give -ts 1"},
        {"--override-tensor", devices->tensor_rules, 1, "--n-cpu-moe keeps experts on the CPU"},
    };
    for (size_t i = 0; i < CRIA_COUNT(choices); i++) {
        if (!choices[i].value) continue;
        uint32_t n_gpus = options->n_gpu_layers ? count_gpus() : 0;
        if (n_gpus >= choices[i].min_gpus)
            return cria_fail(err, CRIA_ERR_UNSUPPORTED, "%s %.200s is not supported: %s", choices[i].flag,
                             choices[i].value, choices[i].advice);
        cli_note("%s has no effect: %s GPU is in use", choices[i].flag, n_gpus ? "only one" : "no");
    }
    return CRIA_OK;
}

void cli_list_devices(void) {
    printf("Available devices:\n");
    for (uint32_t index = 0;; index++) {
        cria_device_info device;
        cria_error why_not;
        cria_status status = cria_device_describe(index, &device, sizeof device, &why_not);
        if (status == CRIA_ERR_NOT_FOUND) {
            if (index == 1) printf("No GPU can be used: %s\n", why_not.message);
            return;
        }
        if (status == CRIA_OK)
            printf("  %s: %s (%.0f MiB, %.0f MiB free)\n", device.name, device.description,
                   (double)device.total_bytes * 0x1p-20, (double)device.free_bytes * 0x1p-20);
        else
            printf("  %s cannot be used: %s\n", device.name, why_not.message);
    }
}

#include "cli/flags/devices.h"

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

static cria_status parse_split_mode(const char *text, CRIA_UNUSED void *field, cria_error *err) {
    if (strcmp(text, "layer") == 0) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, "cria splits by layer, not by \"%.200s\"; for one GPU give -ts 1",
                     text);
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
    {"-sm, --split-mode", "layer", parse_split_mode, 0, "LLAMA_ARG_SPLIT_MODE", "The only mode."},
    {"--list-devices", NULL, cli_parse_switch, FIELD(wants_list), NULL, "Show what there is to run on, and exit."},

    {"-dev, --device", "NAMES", cli_refuse, 0, "LLAMA_ARG_DEVICE", "choose GPUs with -ts or CUDA_VISIBLE_DEVICES"},
    {"-mg, --main-gpu", "N", cli_refuse, 0, "LLAMA_ARG_MAIN_GPU", "choose GPUs with -ts or CUDA_VISIBLE_DEVICES"},
    {"-ot, --override-tensor", "RULES", cli_refuse, 0, "LLAMA_ARG_OVERRIDE_TENSOR",
     "--n-cpu-moe keeps experts on the CPU"},
    {"--rpc", "SERVERS", cli_refuse, 0, "LLAMA_ARG_RPC", "mpirun splits a model over machines"},
};

const cli_group cli_device_group = {"Devices", FLAGS, CRIA_COUNT(FLAGS)};

void cli_place(const cli_devices *devices, cria_model_options *options) {
    options->n_gpu_layers = devices->n_gpu_layers;
    options->n_cpu_moe = devices->n_cpu_moe;
    options->tensor_split = (cria_f32_span){devices->split.values, devices->split.len};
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

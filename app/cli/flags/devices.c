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

enum { BY_LAYER, NOT_AT_ALL, BY_ROW, BY_TENSOR };

static cria_status parse_split_mode(const char *text, void *field, cria_error *err) {
    return cli_to_choice(text, "layer, none, row, tensor", field, err);
}

/* An item ends at the first separator from `start` on. Returns the rest of the text, or NULL if there is no room. */
static const char *add_item(cli_list *list, const char *text, const char *start, const char *separators) {
    const char *end = start + strcspn(start, separators);
    if (list->len == CLI_MAX_ITEMS) return NULL;
    list->items[list->len++] = (cria_str){text, (size_t)(end - text)};
    return *end ? end + 1 : end;
}

static cria_status parse_names(const char *text, void *field, cria_error *err) {
    ((cli_list *)field)->len = 0;
    while (text && *text) text = add_item(field, text, text, ",/");
    return text ? CRIA_OK : cria_fail(err, CRIA_ERR_LIMIT, "at most %d devices can be named", CLI_MAX_ITEMS);
}

/* Each use adds to the list. A comma before the = belongs to the expression. llama-bench separates with semicolons. */
static cria_status parse_tensor_rules(const char *text, void *field, cria_error *err) {
    while (text && *text) text = add_item(field, text, text + strcspn(text, "="), ",;");
    return text ? CRIA_OK : cria_fail(err, CRIA_ERR_LIMIT, "at most %d rules can be given", CLI_MAX_ITEMS);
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
     "layer shares the layers among the GPUs, and none uses only the main one. Default: layer."},
    {"-dev, --device", "NAMES", parse_names, FIELD(names), "LLAMA_ARG_DEVICE",
     "The GPUs to use, in order, such as CUDA1,CUDA0; or none. Default: all."},
    {"-mg, --main-gpu", "N", cli_parse_text, FIELD(main_gpu), "LLAMA_ARG_MAIN_GPU",
     "Which of those GPUs -sm none uses, counted from 0. Default: 0."},
    {"-ot, --override-tensor", "RULES", parse_tensor_rules, FIELD(tensor_rules), "LLAMA_ARG_OVERRIDE_TENSOR",
     "Keep on the CPU the experts of the layers whose tensors match, as in exps=CPU."},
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

/* Leaves the main GPU as the only one that is named. -1 stands for the CPU. */
static cria_status keep_main_gpu(cli_devices *devices, cria_model_options *options, cria_error *err) {
    const cli_list *names = &devices->names;
    int64_t index = 0, last = (int64_t)(names->len ? names->len : CLI_MAX_ITEMS) - 1;
    if (devices->main_gpu && cli_to_integer(cria_str_of(devices->main_gpu), -1, last, &index, NULL) != CRIA_OK)
        return cria_fail(err, CRIA_ERR_INVALID, "--main-gpu: \"%.200s\" is not a number from -1 to %d",
                         devices->main_gpu, (int)last);
    if (options->tensor_split.len) cli_note("--tensor-split has no effect with --split-mode none");
    options->tensor_split.len = 0;
    snprintf(devices->main_name, sizeof devices->main_name, "CUDA%d", (int)index);
    if (index < 0) options->n_gpu_layers = 0;
    devices->main = names->len && index >= 0 ? names->items[index] : cria_str_of(devices->main_name);
    options->devices = (cria_str_span){&devices->main, index >= 0};
    return CRIA_OK;
}

cria_status cli_place(cli_devices *devices, cria_model_options *options, cria_error *err) {
    bool wants_no_gpu = devices->names.len == 1 && cria_str_is(devices->names.items[0], "none");
    options->n_gpu_layers = wants_no_gpu ? 0 : devices->n_gpu_layers;
    options->n_cpu_moe = devices->n_cpu_moe;
    options->tensor_split = (cria_f32_span){devices->split.values, devices->split.len};
    options->devices = (cria_str_span){devices->names.items, wants_no_gpu ? 0 : devices->names.len};
    options->tensor_rules = (cria_str_span){devices->tensor_rules.items, devices->tensor_rules.len};

    if (devices->split_mode == NOT_AT_ALL && options->n_gpu_layers) return keep_main_gpu(devices, options, err);
    if (devices->main_gpu) cli_note("--main-gpu has no effect without -ngl and --split-mode none");
    if (devices->split_mode == BY_LAYER) return CRIA_OK;
    size_t n_gpus = !options->n_gpu_layers ? 0 : options->devices.len ? options->devices.len : count_gpus();
    if (n_gpus > 1)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "--split-mode %s is not supported: cria splits by layer",
                         devices->split_mode == BY_ROW ? "row" : "tensor");
    cli_note("--split-mode has no effect: %s GPU is in use", n_gpus ? "at most one" : "no");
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

/* devices.h: the flags that place a model on GPUs or on the ranks of an MPI job. */
#pragma once

#include "cli/flags/flags.h"

enum { CLI_MAX_SHARES = 64, CLI_MAX_ITEMS = 128 };

typedef struct {
    float values[CLI_MAX_SHARES];
    size_t len;
} cli_shares;

typedef struct {
    cria_str items[CLI_MAX_ITEMS];
    size_t len;
} cli_list;

/* Zeroed means the defaults. */
typedef struct {
    uint32_t n_gpu_layers, n_cpu_moe;
    cli_shares split;
    cli_list names, tensor_rules;
    size_t split_mode;
    const char *main_gpu;
    cria_str main; /* cli_place sets these two. */
    char main_name[24];
    bool wants_list;
} cli_devices;

extern const cli_group cli_device_group;

/* Afterwards the options borrow from `devices`. */
cria_status cli_place(cli_devices *devices, cria_model_options *options, cria_error *err);

/* Prints what there is to run on, and why a GPU cannot be used. */
void cli_list_devices(void);

/* devices.h: the flags that place a model on GPUs or on the ranks of an MPI job. */
#pragma once

#include "cli/flags/flags.h"

enum { CLI_MAX_SHARES = 64 };

typedef struct {
    float values[CLI_MAX_SHARES];
    size_t len;
} cli_shares;

/* Zeroed means the defaults. */
typedef struct {
    uint32_t n_gpu_layers, n_cpu_moe;
    cli_shares split;
    const char *names, *main_gpu, *split_mode, *tensor_rules; /* llama.cpp's finer choices, as they were given. */
    bool wants_list;
} cli_devices;

extern const cli_group cli_device_group;

/* Afterwards the options borrow from `devices`. Fails for a finer choice only if there are GPUs that it would affect.
 */
cria_status cli_place(const cli_devices *devices, cria_model_options *options, cria_error *err);

/* Prints what there is to run on, and why a GPU cannot be used. */
void cli_list_devices(void);

/* sampling_flags.h: the flags that choose tokens, on top of the model's recommended settings. */
#pragma once

#include "base/arena.h"
#include "cli/flags/flags.h"

typedef struct {
    cria_sampling settings; /* Borrows from the rest. */
    CRIA_ARRAY(cria_bias) biases;
    cli_texts breakers;
    cria_arena arena;
} cli_sampling;

extern const cli_group cli_sampling_group;

/* Reads and checks the flags. With a NULL model it finds most mistakes before a long load. Deinit after a failure too.
 */
cria_status cli_sampling_init(cli_sampling *sampling, const cli_line *line, const cria_model *model, cria_error *err);
void cli_sampling_deinit(cli_sampling *sampling);

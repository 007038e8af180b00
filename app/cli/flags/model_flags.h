/* model_flags.h: the flags that choose a model and size its engine, which most commands share. */
#pragma once

#include "cli/flags/adapter_flags.h"
#include "cli/flags/devices.h"
#include "cli/flags/disk_flags.h"
#include "cli/flags/override_flags.h"

/* -m, -hf, -hff, --quant and the flags of the image tower. Of -m and -hf, the last one given counts. */
typedef struct {
    const char *path, *hub_name, *hub_file, *quant, *projector;
    bool no_projector;
    uint32_t image_min_tokens, image_max_tokens;
    const cli_line *overriding; /* Optional: the line whose overrides and adapters apply to the model. */
} cli_model_choice;

extern const cli_group cli_model_group;

/* Downloads the model if need be, and shows progress. Sets the options' `quant`, `progress`, `overrides` and
 * `adapters`. */
cria_status cli_load_choice(cli_model_choice choice, cria_model_options options, cria_model **out, cria_error *err);
/* On a rank other than the first: runs its share of the model that rank 0 loads. See cria_model_assist. */
cria_status cli_assist_choice(cli_model_choice choice, uint32_t n_threads, cria_error *err);
/* As cli_load_choice, for the model that the line's cli_model_group names. */
cria_status cli_load_named(const cli_line *line, cria_model_options options, cria_model **out, cria_error *err);
/* Its vocabulary alone. */
cria_status cli_load_vocabulary(const cli_line *line, cria_model **out, cria_error *err);

/* -c, -t, -ub, -np, --kv-unified, -ctk and -ctv, and llama.cpp's other flags of the kind, ignored or refused. */
extern const cli_group cli_engine_group;

/* Without -np there are `n_sequences`, and each may use the whole context. */
cria_status cli_read_engine_options(const cli_line *line, uint32_t n_sequences, cria_engine_options *out,
                                    cria_error *err);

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
/* The vocabulary alone of the model that cli_model_group names. */
cria_status cli_load_vocabulary(const cli_line *line, cria_model **out, cria_error *err);

/* -c, -t, -ub, -np, --kv-unified, -ctk and -ctv, and llama.cpp's other flags of the kind, ignored or refused. */
extern const cli_group cli_engine_group;

/* Without -np there are `n_sequences`, and each may use the whole context. */
cria_status cli_read_engine_options(const cli_line *line, uint32_t n_sequences, cria_engine_options *out,
                                    cria_error *err);

/* --spec-type, -md and the rest, for the commands that generate. */
extern const cli_group cli_draft_group;

/* A model with its engine. Zeroed means closed; close it after a failed open too. */
typedef struct {
    cria_model *model;
    cria_engine *engine;
    bool lacks_drafter; /* The flags left the choice open, and there was none to choose. */
} cli_runtime;

/* Loads the model that cli_model_group names, where cli_device_group says, and adds cli_draft_group's flags to the
 * options. `chat_template` may be empty. */
cria_status cli_runtime_open(cli_runtime *runtime, const cli_line *line, const cria_engine_options *options,
                             cria_str chat_template, cria_error *err);
void cli_runtime_close(cli_runtime *runtime);

typedef struct {
    cria_status (*measure)(void *context, const cria_model *model, cria_engine_options options, cria_error *err);
    void *context;
} cli_measurer;

/* Goes as far as cli_runtime_open would without reading weights, and gives what it would make the engine of. With
 * -ngl auto, all layers are taken to be on the GPUs. */
cria_status cli_runtime_measure(const cli_line *line, const cria_engine_options *options, cria_str chat_template,
                                cli_measurer measurer, cria_error *err);
/* The `assist` of a command that opens one runtime. */
cria_status cli_runtime_assist(const cli_line *line, cria_error *err);

/* Waits for a request's end, and drops its events. Unless `what` is NULL, it names a bar that follows the prompt. */
cria_status cli_finish_request(cria_request *request, const char *what, cria_error *err);

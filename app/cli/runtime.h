/* runtime.h: the model and the engine that a command line asks for. */
#pragma once

#include "cli/flags/draft_flags.h"
#include "cli/flags/model_flags.h"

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

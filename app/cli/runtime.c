#include "cli/runtime.h"

#include "cli/terminal.h"

static cria_status open_or_measure(cli_runtime *runtime, const cli_line *line, const cria_engine_options *options,
                                   cria_str chat_template, cli_measurer measurer, cria_error *err) {
    *runtime = (cli_runtime){0};
    cria_engine_options engine_options = *options;
    cli_drafter_files drafter;
    CRIA_TRY(cli_read_draft_options(line, &engine_options, &drafter, err));
    cria_model_options model_options;
    cria_model_options_init(&model_options, sizeof model_options);
    model_options.n_threads = options->n_threads;
    model_options.chat_template = chat_template;
    model_options.engine = &engine_options;
    cli_devices devices = {0};
    CRIA_TRY(cli_read(line, &cli_device_group, &devices, err));
    CRIA_TRY(cli_place(&devices, &model_options, err));
    model_options.measure_only = measurer.measure != NULL;
    if (measurer.measure && model_options.n_gpu_layers == CRIA_WHAT_FITS) model_options.n_gpu_layers = CRIA_UNLIMITED;
    CRIA_TRY(cli_load_named(line, model_options, &runtime->model, err));
    CRIA_TRY(cli_add_default_drafter(line, runtime->model, &engine_options, &drafter, err));
    runtime->lacks_drafter = cli_lacks_drafter(runtime->model, &engine_options);
    if (measurer.measure) return measurer.measure(measurer.context, runtime->model, engine_options, err);
    return cria_engine_create(runtime->model, &engine_options, &runtime->engine, err);
}

cria_status cli_runtime_open(cli_runtime *runtime, const cli_line *line, const cria_engine_options *options,
                             cria_str chat_template, cria_error *err) {
    return open_or_measure(runtime, line, options, chat_template, (cli_measurer){0}, err);
}

cria_status cli_runtime_measure(const cli_line *line, const cria_engine_options *options, cria_str chat_template,
                                cli_measurer measurer, cria_error *err) {
    cli_runtime runtime;
    cria_status status = open_or_measure(&runtime, line, options, chat_template, measurer, err);
    cli_runtime_close(&runtime);
    return status;
}

cria_status cli_runtime_assist(const cli_line *line, cria_error *err) {
    cli_model_choice choice = {.overriding = line};
    cria_engine_options options;
    CRIA_TRY(cli_read(line, &cli_model_group, &choice, err));
    CRIA_TRY(cli_read_engine_options(line, 1, &options, err));
    return cli_assist_choice(choice, options.n_threads, err);
}

void cli_runtime_close(cli_runtime *runtime) {
    cria_engine_destroy(runtime->engine);
    cria_model_destroy(runtime->model);
    *runtime = (cli_runtime){0};
}

cria_status cli_finish_request(cria_request *request, const char *what, cria_error *err) {
    const cria_event *event;
    cria_status status;
    do {
        cria_request_stats stats;
        cria_request_read_stats(request, &stats, sizeof stats);
        if (what) cli_progress_show(what, stats.n_processed, stats.n_prompt, CLI_TOKENS);
    } while ((status = cria_request_poll(request, -1, &event, err)) == CRIA_OK);
    if (what) cli_progress_end();
    return status == CRIA_DONE ? CRIA_OK : status;
}

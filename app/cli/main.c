#include "backend/ranks/job.h"
#include "base/json.h"
#include "cli/commands.h"
#include "cli/flags/devices.h"
#include "cli/flags/named_model.h"
#include "cli/stderr_queue.h"
#include "cli/terminal.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static void print_overview(void) {
    printf("%s\nUsage: cria COMMAND [flags]\n\n", CLI_INTRODUCTION);
    for (size_t i = 0; CLI_COMMANDS[i]; i++) printf("  %-12s%s\n", CLI_COMMANDS[i]->name, CLI_COMMANDS[i]->summary);
    printf("\n'cria COMMAND --help' explains a command, and 'cria --version' gives the version.\n");
}

static cria_status carry_out(cli_line *line, cria_catalog *catalog, cria_error *err) {
    const cli_command *command = line->command;
    cli_devices devices = {0};
    CRIA_TRY(cli_read(line, &cli_device_group, &devices, err));
    if (devices.wants_list) {
        cli_list_devices();
        return CRIA_OK;
    }
    if (command->assist) CRIA_TRY(cria_job_join(err));
    CRIA_TRY(cli_line_name_model(line, catalog, err));
    cria_status status = cria_job_rank() > 0 && command->assist ? command->assist(line, err) : command->run(line, err);
    if (status == CRIA_OK)
        cria_job_leave();
    else if (cria_job_rank() > 0)
        cria_error_prefix(err, "rank %u", cria_job_rank());
    return status;
}

static cria_status run_command(const char *name, int argc, char **argv, cria_error *err) {
    const cli_command *command = NULL;
    for (size_t i = 0; CLI_COMMANDS[i]; i++)
        if (strcmp(name, CLI_COMMANDS[i]->name) == 0) command = CLI_COMMANDS[i];
    if (!command)
        return cria_fail(err, CRIA_ERR_INVALID, "\"%.200s\" is not a command; 'cria --help' lists them", name);

    cli_line line;
    cria_catalog catalog = {0};
    cria_status status = cli_line_init(&line, command, argc, argv, err);
    cli_show_log(line.verbose ? CRIA_LOG_DEBUG : CRIA_LOG_WARNING);
    if (status == CRIA_OK && line.wants_help)
        cli_print_help(command);
    else if (status == CRIA_OK)
        status = carry_out(&line, &catalog, err);
    cli_line_deinit(&line);
    cria_catalog_deinit(&catalog);
    return status;
}

static cria_status dispatch(int argc, char **argv, cria_error *err) {
    /* A link of this name lets cria stand in where a tool starts llama.cpp's server. */
    bool is_server = argc > 0 && strcmp(basename(argv[0]), "llama-server") == 0;
    cria_str first = cria_str_of(argc > 1 ? argv[1] : "--help");
    if (cria_str_is(first, "--version")) {
        printf("cria %s\n", cria_version());
        return CRIA_OK;
    }
    if (is_server) return run_command("serve", argc - 1, argv + 1, err);
    if (!cria_str_is(first, "--help") && !cria_str_is(first, "-h") && !cria_str_is(first, "help"))
        return run_command(argv[1], argc - 2, argv + 2, err);
    if (argc > 2) return run_command(argv[2], 1, (char *[]){"--help"}, err);
    print_overview();
    return CRIA_OK;
}

int main(int argc, char **argv) {
    signal(SIGXFSZ, SIG_IGN); /* A write past the file size limit then fails with an error that can be reported. */
    cria_json_replace_allocator();
    cria_error err = {0};
    cria_status status = dispatch(argc, argv, &err);
    cli_progress_end();
    if (status == CRIA_OK) status = cli_flush_output(&err);
    if (status != CRIA_OK) cli_note("%s", err.message);
    cli_flush_stderr();
    return status == CRIA_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

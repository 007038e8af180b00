#include "tune/tune.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/flags/model_flags.h"
#include "cli/terminal.h"
#include "cli/tuned_files.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

static cria_status parse_replies(const char *text, void *field, cria_error *err) {
    int64_t n;
    CRIA_TRY(cli_to_integer(cria_str_of(text), CRIA_FEWEST_TUNING_REPLIES, CRIA_MOST_TUNING_REPLIES, &n, err));
    *(uint32_t *)field = (uint32_t)n;
    return CRIA_OK;
}

static const cli_flag FLAGS[] = {
    {"--replies", "N", parse_replies, offsetof(cria_tune_options, n_replies), NULL,
     "How many replies to learn from. Time and memory grow with it. Default: 320."},
    {"-t, --threads", "N", cli_parse_auto, offsetof(cria_tune_options, n_threads), "LLAMA_ARG_THREADS",
     "Default: one per physical core, but for very slow ones."},
};

static const cli_group GROUP = {"Tuning", FLAGS, CRIA_COUNT(FLAGS)};

static atomic_bool is_interrupted;

static void note_interrupt(CRIA_UNUSED int number) {
    is_interrupted = true;
}

/* A bar vanishes when it is full, and a short stage never gets one, so each stage also gets a line. */
static bool show_progress(void *user, const char *what, uint64_t done, uint64_t total) {
    const char **stage = user;
    if (strcmp(*stage, what) != 0) {
        cli_progress_end();
        cli_say("%s", *stage = what);
    }
    cli_progress_show(what, done, total, CLI_WORK);
    return !is_interrupted;
}

static cria_status tune(const cria_model *model, cria_tune_options options, cria_error *err) {
    cli_tuned_files files;
    CRIA_TRY(cli_find_tuned_files(model, &files, err));
    CRIA_TRY(cria_path_prepare(files.drafter.text, err));
    options.drafter_path = files.drafter.text;
    options.corpus_path = files.corpus.text;
    const char *stage = "";
    options.progress = (cria_progress){show_progress, &stage};
    if (cria_path_exists(files.corpus.text)) cli_say("going on from the replies in %s", files.corpus.text);
    if (cria_model_has_mtp_head(model))
        cli_note(
            "this model's own MTP head stays its default drafter; --spec-type ngram,draft-tuned picks the new one");
    /* The solver cannot be stopped midway, so a second Ctrl-C ends the process. That loses nothing more. */
    sigaction(SIGINT, &(struct sigaction){.sa_handler = note_interrupt, .sa_flags = SA_RESETHAND | SA_RESTART}, NULL);

    float share_right;
    cria_status status = cria_tune(model, options, &share_right, err);
    if (status == CRIA_ERR_CANCELLED)
        return cria_fail(err, status, "interrupted; the same command goes on from the replies in %s",
                         files.corpus.text);
    CRIA_TRY(status);
    cli_say("%.0f%% of first guesses are right in the held-out replies", 100 * share_right);
    puts(files.drafter.text);
    return CRIA_OK;
}

static cria_status run(const cli_line *line, cria_error *err) {
    cria_tune_options options = {.n_replies = CRIA_USUAL_TUNING_REPLIES};
    cli_model_choice choice = {.overriding = line};
    cli_devices devices = {0};
    CRIA_TRY(cli_read(line, &GROUP, &options, err));
    CRIA_TRY(cli_read(line, &cli_model_group, &choice, err));
    CRIA_TRY(cli_read(line, &cli_device_group, &devices, err));
    cria_model_options loading;
    cria_model_options_init(&loading, sizeof loading);
    loading.n_threads = options.n_threads;
    CRIA_TRY(cli_place(&devices, &loading, err));

    cria_model *model;
    CRIA_TRY(cli_load_choice(choice, loading, &model, err));
    cria_status status = tune(model, options, err);
    cria_model_destroy(model);
    return status;
}

const cli_command cli_tune_command = {
    .name = "tune",
    .summary = "Fit a drafter to a model, so that it generates faster",
    .operands = {CLI_MODEL_OPERAND},
    .description =
        "Has the model answer built-in prompts, fits a small drafter to its replies, and prints the drafter's path.\n"
        "'cria run' and 'cria serve' then use it by themselves, and give the same replies sooner. For 1.7B parameters\n"
        "it takes about 18 minutes on two cores. If interrupted, it goes on next time.\n\n"
        "  cria tune -m model.gguf\n"
        "  cria tune -hf ibm-granite/granite-4.0-350m:Q8_0\n",
    .groups = {&GROUP, &cli_model_group, &cli_adapter_group, &cli_override_group, &cli_device_group},
    .run = run,
};

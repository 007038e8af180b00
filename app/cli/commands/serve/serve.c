/* `cria serve`: listen, load, answer until a signal comes, and drain. */
#include "backend/ranks/job.h"
#include "cli/commands.h"
#include "cli/commands/serve/offers.h"
#include "cli/flags/vectors.h"
#include "cli/stderr_queue.h"
#include "cli/terminal.h"
#include "hub/hub.h"
#include "server/listener.h"
#include "server/store.h"

#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static server the_server = SERVER_INITIALIZER;
static sem_t signalled;

static void on_signal(int number) {
    if (!the_server.is_ready) _exit(EXIT_SUCCESS); /* Nothing has been accepted, and a download resumes. */
    /* mpirun sends this when a rank has died, and kills a second later, so requests can only be told. */
    if (number == SIGTERM) cria_job_abandon();
    if (atomic_exchange(&the_server.is_draining, true)) the_server.is_aborting = true;
    sem_post(&signalled);
}

static void catch_signals(void) {
    sem_init(&signalled, 0, 0);
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
}

/* Loads the one model, and gives what its engine has yet to write. */
static cria_status load_single(server *s, uint64_t *promised_bytes, cria_error *err) {
    const served_model *served;
    CRIA_TRY(models_acquire(s->models, (model_wish){0}, (model_patience){0}, &served, err));
    const cria_engine_info *engine = cria_engine_describe(served->engine);
    *promised_bytes = engine->cache_bytes + engine->compute_bytes;
    cria_hub_go_offline(); /* A request that wakes it must not start a download. */
    models_release(s->models, served, false);
    return CRIA_OK;
}

static cria_status announce_many(const server *s, const cli_serve_settings *settings, cria_error *err) {
    model_list models;
    cria_status status = models_list(s->models, &models, err);
    cria_free(models.data);
    CRIA_TRY(status);
    cli_say("models   %zu, which load when they are asked for and share %s", models.len,
            cli_format_bytes(s->settings.models.budget.cpu_bytes).text);
    if (models.len == 0 && !settings->models_folder)
        cli_note("there is no model yet; 'cria pull ibm-granite/granite-4.0-350m' gets one, and it is served at once");
    return CRIA_OK;
}

static cria_status prepare_for_many(cria_error *err) {
    if (cria_job_n_ranks() > 1) return cria_fail(err, CRIA_ERR_INVALID, "ranks run one model; name it with -m");
    cria_threads_share();
    cria_hub_go_offline();
    return CRIA_OK;
}

/* A request may be on its way over a connection that looks idle, so the quiet has to last a little. */
static void drain(const server *s) {
    enum { TICK_MS = 10, QUIET_MS = 200 };
    size_t n_jobs = s->n_jobs;
    if (n_jobs > 0) cli_say("finishing %zu request%s; a second signal cancels", n_jobs, n_jobs == 1 ? "" : "s");
    for (int quiet_ms = 0; quiet_ms < QUIET_MS; quiet_ms += TICK_MS) {
        if (s->n_exchanges > 0 && !s->is_aborting) quiet_ms = 0;
        usleep(TICK_MS * 1000);
    }
}

static cria_status serve(server *s, listener *l, cli_serve_settings *settings, cli_offers *offers, cria_error *err) {
    CRIA_TRY(cli_serve_settings_init(settings, offers->line, err));
    cli_note_unknown_variables(offers->line->command);
    s->settings = settings->server;
    s->start_time = time(NULL);
    catch_signals();
    bool is_single = s->settings.models.is_single;
    if (!is_single) CRIA_TRY(prepare_for_many(err));
    CRIA_TRY(models_create(cli_offers_as_source(offers), s->settings.models, &s->models, err));
    CRIA_TRY(listener_open(l, s, err));
    uint64_t promised_bytes = s->settings.models.budget.cpu_bytes;
    CRIA_TRY(is_single ? load_single(s, &promised_bytes, err) : announce_many(s, settings, err));
    listener_fit(l, promised_bytes);
    cli_say("clients  up to %zu connections, whose requests may hold %s", (size_t)s->connections.limit,
            cli_format_bytes(s->quota.limit_bytes).text);
    s->is_ready = true;
    if (!s->is_on_loopback && s->settings.keys.len == 0)
        cli_note("anyone who can reach this machine can use the server; --api-key prevents that");
    cli_say("listening on %s%s", l->url, s->settings.api_prefix);
    while (!s->is_draining) sem_wait(&signalled);
    listener_stop_accepting(l);
    drain(s);
    return CRIA_OK;
}

static cria_status run(const cli_line *line, cria_error *err) {
    server *s = &the_server;
    listener l = {0};
    cli_serve_settings settings = {0};
    cli_offers offers = {.line = line, .settings = &settings};
    cli_never_wait_for_stderr();
    if (!line->verbose) cli_show_log(CRIA_LOG_INFO);
    cria_status status = serve(s, &l, &settings, &offers, err);
    s->is_aborting = true;
    listener_close(&l);
    store_clear(s);
    cli_progress_cancel();
    models_destroy(s->models);
    cli_offers_deinit(&offers);
    cli_serve_settings_deinit(&settings);
    return status;
}

const cli_command cli_serve_command = {
    .name = "serve",
    .summary = "Answer OpenAI, Anthropic, Ollama and llama.cpp clients, and serve a chat page",
    .operands = {CLI_MODEL_OPERAND},
    .description =
        "Serves a model over HTTP. Open the address in a browser to chat, or point a client at it.\n"
        "Without a model, it serves all those of 'cria list', and a request's \"model\" picks one.\n"
        "llama-server's flags and LLAMA_ARG_ variables work too.\n\n"
        "  cria serve\n"
        "  cria serve -hf ibm-granite/granite-4.0-350m:Q8_0\n"
        "  cria serve -m model.gguf --host 0.0.0.0 --api-key SECRET\n"
        "  curl localhost:8080/v1/chat/completions -d '{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]}'\n",
    .groups = {&cli_network_group, &cli_model_group, &cli_router_group, &cli_naming_group, &cli_adapter_group,
               &cli_override_group, &cli_engine_group, &cli_disk_group, &cli_device_group, &cli_draft_group,
               &cli_reply_group, &cli_chat_group, &cli_vector_group, &cli_sampling_group, &cli_foreign_group},
    .run = run,
    .assist = cli_runtime_assist,
};

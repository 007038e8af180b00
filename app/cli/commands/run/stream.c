#include "cli/commands/run/stream.h"

#include "cli/terminal.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum { INTERRUPT_CHECK_MS = 50 };

static atomic_bool interrupted;

static void note_interrupt(CRIA_UNUSED int number) {
    interrupted = true;
}

void cli_catch_interrupts(void) {
    sigaction(SIGINT, &(struct sigaction){.sa_handler = note_interrupt}, NULL);
}

typedef struct {
    cria_reply *reply;
    FILE *open_line; /* The stream that has had text but no final newline yet. */
    cria_finish finish;
} printer;

/* Ctrl-C also breaks off a write that is waiting, which is no fault of the output's. */
static void flush(FILE *file) {
    fflush(file);
    if (interrupted && errno == EINTR) clearerr(file);
}

static void end_line(printer *p) {
    if (!p->open_line) return;
    fputc('\n', p->open_line);
    flush(p->open_line);
    p->open_line = NULL;
}

/* A terminal is spared control characters, with which a model's text could command it. */
static void print_text(printer *p, cria_str text, FILE *file) {
    if (p->open_line != file) end_line(p);
    p->open_line = file;
    bool on_terminal = isatty(fileno(file)), dim = on_terminal && file == stderr;
    if (dim) fputs("\033[2m", file);
    for (size_t i = 0; i < text.len; i++) {
        unsigned char byte = text.data[i];
        if (!on_terminal || byte >= ' ' || byte == '\n' || byte == '\t') fputc(byte, file);
    }
    if (dim) fputs("\033[0m", file);
}

static cria_status print_event(printer *p, const cria_event *event, cria_error *err) {
    if (event->kind == CRIA_EVENT_FINISH) p->finish = event->finish;
    cria_delta_span deltas = {&(cria_delta){.kind = CRIA_DELTA_CONTENT, .text = event->text}, 1};
    if (p->reply) CRIA_TRY(cria_reply_feed(p->reply, event, &deltas, err));
    for (size_t i = 0; i < deltas.len; i++)
        print_text(p, deltas.data[i].text, deltas.data[i].kind == CRIA_DELTA_REASONING ? stderr : stdout);
    flush(stdout);
    return cli_flush_output(err);
}

static cria_request_stats stats_of(cria_request *request) {
    cria_request_stats stats;
    cria_request_read_stats(request, &stats, sizeof stats);
    return stats;
}

static cria_status print_events(printer *p, cria_request *request, cria_error *err) {
    for (;;) {
        if (interrupted) cria_request_cancel(request);
        const cria_event *event;
        cria_status status = cria_request_poll(request, INTERRUPT_CHECK_MS, &event, err);
        if (status == CRIA_DONE) return CRIA_OK;
        if (status != CRIA_OK && status != CRIA_TIMEOUT) return status;
        if (status == CRIA_OK && event->kind != CRIA_EVENT_PROGRESS) {
            cli_progress_end();
            CRIA_TRY(print_event(p, event, err));
        } else if (!p->open_line) {
            cria_request_stats stats = stats_of(request);
            cli_progress_show("reading the prompt", stats.n_processed - stats.n_cached, stats.n_prompt - stats.n_cached,
                              CLI_TOKENS);
        }
    }
}

static double per_second(uint32_t n_tokens, double ms) {
    return ms > 0 ? n_tokens * 1000.0 / ms : 0;
}

/* The first token comes with the prompt, so it is not part of the reply's rate. */
static void print_timings(cria_request_stats stats) {
    uint32_t n_read = stats.n_processed - stats.n_cached, n_timed = stats.n_generated ? stats.n_generated - 1 : 0;
    char drafts[64] = "";
    if (stats.n_drafted)
        snprintf(drafts, sizeof drafts, " | %" PRIu32 " of %" PRIu32 " drafted kept", stats.n_accepted,
                 stats.n_drafted);
    cli_say("[prompt %" PRIu32 " tokens, %.1f/s | reply %" PRIu32 " tokens, %.1f/s%s | seed %" PRIu64 "]", n_read,
            per_second(n_read, stats.prompt_ms), stats.n_generated, per_second(n_timed, stats.generation_ms), drafts,
            stats.seed);
}

cria_status cli_stream(cria_engine *engine, const cria_request_options *options, cria_reply *reply, cria_finish *finish,
                       cria_error *err) {
    interrupted = false;
    cria_request *request;
    CRIA_TRY(cria_request_submit(engine, options, &request, err));
    printer p = {.reply = reply};
    cria_status status = print_events(&p, request, err);
    cli_progress_end();
    end_line(&p);
    if (status == CRIA_OK) print_timings(stats_of(request));
    if (p.finish == CRIA_FINISH_CONTEXT)
        cli_note("the context of %" PRIu32 " tokens is full, so the reply is cut short; a larger -c gives more room",
                 cria_engine_describe(engine)->n_ctx_per_sequence);
    *finish = p.finish;
    cria_request_destroy(request);
    return status;
}

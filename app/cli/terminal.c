#include "cli/terminal.h"

#include "base/file.h"
#include "base/span.h"
#include "base/system.h"
#include "cli/option_flags.h"
#include "cli/stderr_queue.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum { BAR_WIDTH = 20, TERMINAL_PERIOD_MS = 200, LOG_PERIOD_MS = 10000 };

static pthread_mutex_t bar_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct {
    bool running, drawn;
    double started_ms, shown_ms;
    uint64_t done_at_start, done;
} bar;

static void erase_bar(void) {
    if (bar.drawn) cli_write_stderr("\r\033[K");
    bar.drawn = false;
}

static void say(const char *prefix, const char *format, va_list arguments) {
    char line[1024];
    vsnprintf(line, sizeof line, format, arguments);
    cli_name_flags(line, sizeof line);
    cria_make_one_line(line);
    char whole[sizeof line + 16];
    snprintf(whole, sizeof whole, "%s%s\n", prefix, line);
    pthread_mutex_lock(&bar_mutex);
    erase_bar();
    cli_write_stderr(whole);
    pthread_mutex_unlock(&bar_mutex);
}

void cli_say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say("", format, arguments);
    va_end(arguments);
}

void cli_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    say("cria: ", format, arguments);
    va_end(arguments);
}

static void show_log_line(void *lowest, cria_log_level level, const char *line) {
    if (level >= *(cria_log_level *)lowest) cli_note("%s%s", level == CRIA_LOG_WARNING ? "warning: " : "", line);
}

void cli_show_log(cria_log_level lowest) {
    static cria_log_level threshold;
    threshold = lowest;
    cria_log_set_callback(show_log_line, &threshold);
}

cli_size_text cli_format_bytes(uint64_t size_bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    double size = (double)size_bytes;
    size_t unit = 0;
    for (; size >= 999.5 && unit + 1 < CRIA_COUNT(units); unit++) size /= 1000;
    cli_size_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit > 0 && size < 99.95, size, units[unit]);
    return out;
}

static cli_size_text format_amount(uint64_t amount, cli_unit unit) {
    if (unit == CLI_BYTES) return cli_format_bytes(amount);
    cli_size_text out;
    snprintf(out.text, sizeof out.text, "%" PRIu64 " %s", amount, unit == CLI_TOKENS ? "tok" : "texts");
    return out;
}

/* At most 79 columns, since a line that wraps cannot be redrawn. */
static void draw_bar(const char *what, uint64_t total, cli_unit unit, bool on_terminal) {
    double share = total ? (double)bar.done / (double)total : 0;
    double per_second = (double)(bar.done - bar.done_at_start) * 1000 / (bar.shown_ms - bar.started_ms);
    char pace[64] = "", line[128];
    if (unit != CLI_WORK)
        snprintf(pace, sizeof pace, " of %s, %s/s", format_amount(total, unit).text,
                 format_amount((uint64_t)per_second, unit).text);
    else if (per_second > 0)
        snprintf(pace, sizeof pace, ", about %.0f min left", ceil((double)(total - bar.done) / per_second / 60));
    snprintf(line, sizeof line, "%.22s [%-*.*s] %3d%%%s", what, BAR_WIDTH, (int)(share * BAR_WIDTH),
             "====================", (int)(share * 100), pace);
    cria_make_one_line(line);
    char whole[sizeof line + 8];
    snprintf(whole, sizeof whole, on_terminal ? "\r%s\033[K" : "%s\n", line);
    cli_write_stderr(whole);
    bar.drawn = on_terminal;
}

void cli_progress_show(const char *what, uint64_t done, uint64_t total, cli_unit unit) {
    if (total && done >= total) {
        cli_progress_end();
        return;
    }
    pthread_mutex_lock(&bar_mutex);
    double now_ms = cria_now_ms();
    if (!bar.running || done < bar.done) {
        bar.running = true;
        bar.started_ms = bar.shown_ms = now_ms;
        bar.done_at_start = done;
    }
    bar.done = done;
    bool on_terminal = isatty(STDERR_FILENO);
    if (now_ms - bar.shown_ms >= (on_terminal ? TERMINAL_PERIOD_MS : LOG_PERIOD_MS)) {
        bar.shown_ms = now_ms;
        draw_bar(what, total, unit, on_terminal);
    }
    pthread_mutex_unlock(&bar_mutex);
}

void cli_progress_end(void) {
    pthread_mutex_lock(&bar_mutex);
    erase_bar();
    bar.running = false;
    pthread_mutex_unlock(&bar_mutex);
}

static atomic_bool is_cancelled;

void cli_progress_cancel(void) {
    is_cancelled = true;
}

static bool report_progress(CRIA_UNUSED void *user, const char *what, uint64_t done, uint64_t total) {
    cli_progress_show(what, done, total, CLI_BYTES);
    return !is_cancelled;
}

cria_progress cli_progress(void) {
    return (cria_progress){.report = report_progress};
}

cria_status cli_flush_output(cria_error *err) {
    if (fflush(stdout) == 0 && !ferror(stdout)) return CRIA_OK;
    return cria_file_failure("write", "standard output", err);
}

/* terminal.h: all that the program says on stderr: notes, the library's log and progress. Any thread. */
#pragma once

#include "base/status.h"

/* Prints one line, with control characters replaced, and flags in place of the library's options. */
void cli_say(const char *format, ...) CRIA_PRINTF(1);
/* The same, after "cria: ". */
void cli_note(const char *format, ...) CRIA_PRINTF(1);

/* Shows the library's log from this level up. */
void cli_show_log(cria_log_level lowest);

/* Amounts of work would mean nothing to a person, who is shown the time left instead. */
typedef enum { CLI_BYTES, CLI_TOKENS, CLI_TEXTS, CLI_WORK } cli_unit;

/* Draws a bar on a terminal, and elsewhere writes a line now and then. Work that is soon over shows nothing. */
void cli_progress_show(const char *what, uint64_t done, uint64_t total, cli_unit unit);
/* Erases the bar. Reaching the total does so too. */
void cli_progress_end(void);
/* The same bar, for the library to drive. */
cria_progress cli_progress(void);
/* Makes that cancel all work from now on. */
void cli_progress_cancel(void);

/* Such as "1.7 GB". */
typedef struct {
    char text[24];
} cli_size_text;

cli_size_text cli_format_bytes(uint64_t size_bytes);

/* Fails if any write to stdout has. */
cria_status cli_flush_output(cria_error *err);

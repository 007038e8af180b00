/* stderr_queue.h: writing to a standard error that may never be read, as a forgotten pipe or a stopped terminal is not.
 * Any thread. */
#pragma once

/* From now on a thread does the writing. What it cannot keep up with is dropped, and a later line says how much. */
void cli_never_wait_for_stderr(void);
/* Until then it writes at once. */
void cli_write_stderr(const char *text);
/* Gives the thread a moment to finish, before the program exits. */
void cli_flush_stderr(void);

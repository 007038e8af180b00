/* pipe.h: whether standard input has something for a command that was also given its text by a flag. */
#pragma once

#include <stdbool.h>

/* True if reading it is worth the wait: it has data or has ended, or a program is to print into it. A pipe that stays
 * idle, as one that is merely inherited does, gets a note after a moment. A terminal is never read. */
bool cli_has_piped_input(void);

/* input.h: text that comes from a flag, a file or standard input. */
#pragma once

#include "base/buffer.h"

enum {
    CLI_MAX_INPUT_BYTES = 32 << 20, /* Of what goes into one request. */
    CLI_MAX_CORPUS_BYTES = 256 << 20,
};

/* Call it before reading standard input, so that waiting for a terminal does not look like a hang. */
void cli_announce_reading(void);

/* Fills an empty buffer with `text`, or else with the file at `path`, or else with standard input. A file loses its
 * byte order mark, its carriage returns and one final newline. Refuses both `text` and `path`, naming `flags`. */
cria_status cli_read_input(const char *text, const char *path, const char *flags, size_t max_bytes, cria_buffer *out,
                           cria_error *err);

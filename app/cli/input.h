/* input.h: text that comes from a flag, a file or standard input. */
#pragma once

#include "base/buffer.h"

enum {
    CLI_MAX_INPUT_BYTES = 32 << 20, /* Of what goes into one request. */
    CLI_MAX_CORPUS_BYTES = 256 << 20,
};

/* Call it before reading standard input, so that waiting for a terminal does not look like a hang. */
void cli_announce_reading(void);

typedef struct {
    const char *text, *path; /* At most one of them. With neither, standard input is read. */
    const char *flags;       /* Those that set the two, for messages. */
    const char *joint;       /* If set, text that is piped in beside either follows it, after this. */
    bool is_list;            /* Of lines, so every carriage return ends one. */
    size_t max_bytes;
} cli_input;

/* Fills an empty buffer. A file loses its byte order mark and one final line end, and its line ends become LF. */
cria_status cli_read_input(cli_input input, cria_buffer *out, cria_error *err);
/* Turns CRLF and a lone CR into LF. */
void cli_unify_line_ends(cria_buffer *text);

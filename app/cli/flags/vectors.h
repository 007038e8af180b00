/* vectors.h: the flags that shape embeddings, for the commands that make them. */
#pragma once

#include "cli/flags/flags.h"

typedef struct {
    bool has_pooling;
    cria_pooling pooling;
    uint32_t norm; /* For cria_normalise. */
} cli_vector_settings;

extern const cli_group cli_vector_group;

cria_status cli_read_vector_settings(const cli_line *line, cli_vector_settings *out, cria_error *err);

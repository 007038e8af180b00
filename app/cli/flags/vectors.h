/* vectors.h: the flags that shape embeddings, for the commands that make them. */
#pragma once

#include "cli/flags/flags.h"

typedef struct {
    bool has_pooling;
    cria_pooling pooling;
    uint32_t norm; /* The p of a p-norm, 0 for the largest magnitude, or CRIA_UNLIMITED for none. */
} cli_vector_settings;

extern const cli_group cli_vector_group;

cria_status cli_read_vector_settings(const cli_line *line, cli_vector_settings *out, cria_error *err);
void cli_normalise(float *vector, size_t len, uint32_t norm);

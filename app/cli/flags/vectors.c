#include "cli/flags/vectors.h"

static cria_status parse_pooling(const char *text, void *field, cria_error *err) {
    cli_vector_settings *s = field;
    size_t index;
    CRIA_TRY(cli_to_choice(text, "none, mean, cls, last, rank", &index, err)); /* In cria_pooling's order. */
    s->pooling = (cria_pooling)index;
    s->has_pooling = true;
    return CRIA_OK;
}

static const cli_flag FLAGS[] = {
    {"--pooling", "KIND", parse_pooling, 0, "LLAMA_ARG_POOLING",
     "mean, cls, last, or none for a vector for each token. Default: the model's own."},
    {"--embd-normalize", "N", cli_parse_limit, offsetof(cli_vector_settings, norm), NULL,
     "2 scales to unit length (the default), another N > 0 uses that norm, 0 fits int16, and -1 does nothing."},
};

const cli_group cli_vector_group = {"Embeddings", FLAGS, CRIA_COUNT(FLAGS)};

cria_status cli_read_vector_settings(const cli_line *line, cli_vector_settings *out, cria_error *err) {
    *out = (cli_vector_settings){.norm = 2};
    return cli_read(line, &cli_vector_group, out, err);
}

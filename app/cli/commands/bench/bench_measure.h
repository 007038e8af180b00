/* bench_measure.h: times one test of `cria bench`, by llama-bench's method, and reports it. */
#pragma once

#include "base/json.h"

enum { CLI_MAX_REPETITIONS = 1000, CLI_MAX_BENCH_SEQUENCES = 256 };

typedef struct {
    const char *model_name;
    const cria_model *model;
    uint32_t n_prompt, n_gen, n_depth; /* For each sequence. */
    cria_engine_options engine;        /* The test sets the context's size. */
    uint32_t n_repetitions;
    bool warm_up, profile;
} cli_bench_test;

/* The context for sequences of up to `n_tokens`, the depth included. */
size_t cli_bench_context(size_t n_tokens, uint32_t n_sequences);
/* Gives an object with llama-bench's fields, which the caller releases. */
cria_status cli_bench_measure(const cli_bench_test *test, json_t **out, cria_error *err);

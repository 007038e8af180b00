/* DoRA (Liu et al. 2024) gives each row of the adapted matrix a length that it has learned. */
#include "model/adapters/changes.h"

#include <math.h>

typedef struct {
    cria_low_rank *pair;
    float *rows; /* One for each thread. */
} job;

static void add_multiple(float *restrict row, const float *restrict other, float weight, size_t len) {
    for (size_t i = 0; i < len; i++) row[i] += weight * other[i];
}

static void divide_by_length(void *context, size_t output, size_t thread) {
    const job *j = context;
    cria_low_rank *pair = j->pair;
    size_t len = pair->n_inputs;
    float *row = j->rows + thread * len;
    cria_tensor_decode(pair->base, output, 0, len, row);
    for (size_t k = 0; k < pair->rank; k++)
        add_multiple(row, pair->down + k * len, pair->factor * pair->up[output * pair->rank + k], len);
    double sum = 0;
    for (size_t i = 0; i < len; i++) sum += (double)row[i] * row[i];
    pair->magnitudes[output] = sum > 0 ? (float)(pair->magnitudes[output] / sqrt(sum)) : 1;
}

cria_status cria_divide_by_row_lengths(cria_adapters *adapters, cria_low_rank *pair, cria_error *err) {
    if (!adapters->pool) CRIA_TRY(cria_pool_create(adapters->n_threads, &adapters->pool, err));
    job j = {pair, cria_malloc(cria_pool_size(adapters->pool), pair->n_inputs * sizeof(float))};
    if (!j.rows) return cria_no_memory(err);
    cria_pool_run(adapters->pool, pair->n_outputs, divide_by_length, &j);
    cria_free(j.rows);
    return cria_tensor_check(pair->base, err);
}

/* A transposed row has one value of each stored row, so reading it alone would take a system call for every value. Each
 * thread therefore keeps a band of neighbouring columns, which serves the rows that it asks for next. */
#include "model/import/derive.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { BAND_BYTES = 2 << 20 };

typedef struct {
    cria_tensor tensor;
    const cria_tensor *stored;
    uint64_t serial; /* A band outlives the tensor, whose address another may then take. */
} transposed;

typedef struct {
    uint64_t serial;
    size_t first_row;           /* Of the transposed tensor. */
    uint8_t values[BAND_BYTES]; /* A piece of each stored row. */
} band;

static _Atomic uint64_t last_serial;
static pthread_key_t band_key;
static bool has_band_key;

static void create_band_key(void) {
    has_band_key = pthread_key_create(&band_key, free) == 0;
}

/* NULL when memory runs out. */
static band *this_threads_band(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_band_key);
    if (!has_band_key) return NULL;
    band *own = pthread_getspecific(band_key);
    if (own || !(own = cria_calloc(1, sizeof *own)) || pthread_setspecific(band_key, own) == 0) return own;
    cria_free(own);
    return NULL;
}

/* Values [first, first + len) of `n_rows` rows of one transposed matrix, laid out as they are stored. */
static void read_columns(const cria_tensor *stored, size_t first_row, size_t n_rows, size_t first, size_t len,
                         uint8_t *out) {
    size_t matrix = first_row / stored->shape[0], column = first_row % stored->shape[0];
    for (size_t i = 0; i < len; i++, out += cria_type_bytes(stored->type, n_rows))
        cria_tensor_read(stored, matrix * stored->shape[1] + first + i, column, n_rows, out);
}

static void read_transposed(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const transposed *t = tensor->state;
    size_t most_rows = BAND_BYTES / cria_max(cria_tensor_row_bytes(tensor), 1);
    band *own = most_rows > 1 ? this_threads_band() : NULL;
    if (!own) {
        read_columns(t->stored, row, 1, first, len, out);
        return;
    }
    size_t within_matrix = row % tensor->shape[1], within_band = within_matrix % most_rows;
    size_t n_rows = cria_min(most_rows, tensor->shape[1] - (within_matrix - within_band));
    if (own->serial != t->serial || own->first_row != row - within_band) {
        own->serial = t->serial;
        own->first_row = row - within_band;
        read_columns(t->stored, own->first_row, n_rows, 0, tensor->shape[0], own->values);
    }
    size_t value_bytes = cria_type_bytes(tensor->type, 1);
    const uint8_t *from = own->values + (first * n_rows + within_band) * value_bytes;
    uint8_t *to = out;
    for (size_t i = 0; i < len; i++, from += n_rows * value_bytes)
        for (size_t byte = 0; byte < value_bytes; byte++) *to++ = from[byte];
}

static const cria_tensor *stored_source(const cria_tensor *tensor, size_t index) {
    return index == 0 ? ((const transposed *)tensor->state)->stored : NULL;
}

const cria_tensor *cria_transpose(cria_importer *im, const cria_tensor *stored) {
    static const cria_derivation transposition = {read_transposed, stored_source};
    transposed *t = stored->rank > 1 ? cria_import_alloc(im, 1, sizeof *t) : NULL;
    if (!t) return stored;
    *t = (transposed){cria_tensor_like(stored, &transposition, t), stored, ++last_serial};
    t->tensor.shape[0] = stored->shape[1];
    t->tensor.shape[1] = stored->shape[0];
    return &t->tensor;
}

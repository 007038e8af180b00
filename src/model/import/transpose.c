/* A transposed row has one value of each stored row, so reading it alone would take a system call for every value. Each
 * thread therefore keeps bands of neighbouring rows, which serve those that it asks for next. */
#include "model/import/derive.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    BAND_BYTES = 2 << 20,
    MAX_BAND_ROWS = 1024,
    N_BANDS = 4,   /* For a GPTQ matrix's codes, scales and zeros, and for its own transpose. */
    TILE_LEN = 16, /* Stored rows that are turned together, so that writes fill whole cache lines. */
};

typedef struct {
    cria_tensor tensor;
    const cria_tensor *stored;
    uint64_t serial; /* A band outlives the tensor, whose address another may then take. */
} transposed;

typedef struct {
    uint8_t rows[BAND_BYTES];
    uint8_t tile[TILE_LEN][MAX_BAND_ROWS * sizeof(double) + 64]; /* Or all would share one set of the cache. */
} band_memory;

typedef struct {
    uint64_t serial;
    size_t first_row;  /* Of the transposed tensor. */
    uint64_t last_use; /* UINT64_MAX while it is being filled, which may take other bands. */
    band_memory *memory;
} band;

typedef struct {
    band bands[N_BANDS];
    uint64_t n_uses;
} thread_bands;

static _Atomic uint64_t last_serial;
static pthread_key_t bands_key;
static bool has_bands_key;

static void destroy_bands(void *bands) {
    thread_bands *own = bands;
    for (size_t i = 0; i < N_BANDS; i++) cria_free(own->bands[i].memory);
    cria_free(own);
}

static void create_bands_key(void) {
    has_bands_key = pthread_key_create(&bands_key, destroy_bands) == 0;
}

/* NULL when memory runs out. */
static thread_bands *this_threads_bands(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_bands_key);
    if (!has_bands_key) return NULL;
    thread_bands *own = pthread_getspecific(bands_key);
    if (own || !(own = cria_calloc(1, sizeof *own)) || pthread_setspecific(bands_key, own) == 0) return own;
    cria_free(own);
    return NULL;
}

/* The tensor's own, or else the one that was used longest ago. NULL if there is none to be had. */
static band *choose_band(thread_bands *own, uint64_t serial) {
    band *oldest = own->bands;
    for (band *b = own->bands; b < own->bands + N_BANDS; b++) {
        if (b->serial == serial) return b;
        if (b->last_use < oldest->last_use) oldest = b;
    }
    if (oldest->last_use == UINT64_MAX) return NULL;
    if (!oldest->memory) oldest->memory = cria_malloc(1, sizeof *oldest->memory);
    return oldest->memory ? oldest : NULL;
}

/* Value `index` of `n_rows` transposed rows of one matrix. */
static void read_column(const cria_tensor *stored, size_t first_row, size_t n_rows, size_t index, void *out) {
    size_t matrix = first_row / stored->shape[0];
    cria_tensor_read(stored, matrix * stored->shape[1] + index, first_row % stored->shape[0], n_rows, out);
}

static void fill_band(const cria_tensor *stored, size_t first_row, size_t n_rows, band_memory *out) {
    size_t len = stored->shape[1], value_bytes = cria_type_bytes(stored->type, 1);
    for (size_t first = 0; first < len; first += TILE_LEN) {
        size_t n = cria_min(TILE_LEN, len - first);
        for (size_t i = 0; i < n; i++) read_column(stored, first_row, n_rows, first + i, out->tile[i]);
        for (size_t row = 0; row < n_rows; row++)
            for (size_t i = 0; i < n; i++)
                cria_copy_block(out->rows + (row * len + first + i) * value_bytes, out->tile[i] + row * value_bytes,
                                value_bytes);
    }
}

static void read_transposed(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const transposed *t = tensor->state;
    size_t value_bytes = cria_type_bytes(tensor->type, 1), row_bytes = cria_tensor_row_bytes(tensor);
    size_t most_rows = cria_min(BAND_BYTES / cria_max(row_bytes, 1), MAX_BAND_ROWS), matrix_rows = t->tensor.shape[1];
    thread_bands *own = most_rows > 1 ? this_threads_bands() : NULL;
    band *b = own ? choose_band(own, t->serial) : NULL;
    if (!b) {
        for (size_t i = 0; i < len; i++) read_column(t->stored, row, 1, first + i, (uint8_t *)out + i * value_bytes);
        return;
    }
    size_t within_band = row % matrix_rows % most_rows, first_row = row - within_band;
    if (b->serial != t->serial || b->first_row != first_row) {
        *b = (band){t->serial, first_row, UINT64_MAX, b->memory};
        fill_band(t->stored, first_row, cria_min(most_rows, matrix_rows - first_row % matrix_rows), b->memory);
    }
    b->last_use = ++own->n_uses;
    memcpy(out, b->memory->rows + within_band * row_bytes + first * value_bytes, len * value_bytes);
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

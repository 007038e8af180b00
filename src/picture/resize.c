/* Resampling with the results of Pillow, on which the models' processors are built or modelled. A picture is resized
 * across and then down, and rounded to bytes after each. The weights are integers, so every CPU gives the same sums. */
#include "picture/picture.h"

#include "base/alloc.h"
#include "base/arena.h"
#include "base/elementary.h"
#include "base/span.h"

#include <math.h>

enum {
    WEIGHT_BITS = 22, /* After the point. */
    RUN = 32,         /* Pixels that are worked on together. */
    RUN_BYTES = 3 * RUN,
};

/* ---- Weights ---- */

static double sinc(double x) {
    if (x == 0) return 1;
    double sine, cosine;
    cria_sincos(x * CRIA_PI, &sine, &cosine);
    return sine / (x * CRIA_PI);
}

static double radius_of(cria_filter filter) {
    return filter == CRIA_FILTER_BILINEAR ? 1 : filter == CRIA_FILTER_BICUBIC ? 2 : 3;
}

static double response(cria_filter filter, double distance) {
    double x = fabs(distance);
    if (x >= radius_of(filter)) return 0;
    if (filter == CRIA_FILTER_BILINEAR) return 1 - x;
    if (filter == CRIA_FILTER_LANCZOS) return sinc(x) * sinc(x / 3);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5; /* Keys 1981, with a = -1/2. */
}

/* A line of the result, which is a row or a column, as a weighted sum of neighbouring lines of the source. */
typedef struct {
    size_t first, n_lines;
    int32_t *weights;
} mix;

/* One for each line of the result. In shrinking, the filter widens so that every line of the source counts. */
static mix *mixes_for(cria_arena *arena, cria_filter filter, size_t n_from, size_t n_to, size_t *most_lines) {
    double scale = (double)n_from / (double)n_to, widening = fmax(scale, 1), reach = radius_of(filter) * widening;
    *most_lines = cria_min(2 * (size_t)ceil(reach) + 1, n_from);
    mix *mixes = cria_arena_alloc(arena, n_to, sizeof *mixes);
    double *responses = cria_arena_alloc(arena, *most_lines, sizeof *responses);
    int32_t *weights = cria_arena_alloc(arena, n_to * *most_lines, sizeof *weights);
    if (!mixes || !responses || !weights) return NULL;
    for (size_t i = 0; i < n_to; i++, weights += *most_lines) {
        double centre = ((double)i + 0.5) * scale, total = 0;
        size_t first = (size_t)fmax(centre - reach + 0.5, 0);
        size_t n_lines = cria_min((size_t)(centre + reach + 0.5), n_from) - first;
        for (size_t j = 0; j < n_lines; j++)
            total += responses[j] = response(filter, ((double)(first + j) - centre + 0.5) * (1 / widening));
        for (size_t j = 0; j < n_lines; j++) weights[j] = (int32_t)round(responses[j] / total * (1 << WEIGHT_BITS));
        mixes[i] = (mix){first, n_lines, weights};
    }
    return mixes;
}

/* ---- Sums ---- */

/* Mixes the runs that begin at `offset` in each of the lines. The compiler vectorises the loops over bytes. */
__attribute__((always_inline)) static inline void mix_run_portable(const mix *m, uint8_t *const *lines, size_t offset,
                                                                   uint8_t *restrict out) {
    int32_t sums[RUN_BYTES];
    for (size_t i = 0; i < RUN_BYTES; i++) sums[i] = 1 << (WEIGHT_BITS - 1);
    for (size_t j = 0; j < m->n_lines; j++) {
        const uint8_t *run = lines[m->first + j] + offset;
        int32_t weight = m->weights[j];
        for (size_t i = 0; i < RUN_BYTES; i++) sums[i] += weight * run[i];
    }
    for (size_t i = 0; i < RUN_BYTES; i++) {
        int32_t value = sums[i] >> WEIGHT_BITS;
        out[i] = (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value);
    }
}

#ifdef __x86_64__
/* The first x86-64 CPUs, for which the rest is compiled, cannot multiply vectors of 32-bit integers. */
__attribute__((target("avx2"))) static void mix_run_avx2(const mix *m, uint8_t *const *lines, size_t offset,
                                                         uint8_t *restrict out) {
    mix_run_portable(m, lines, offset, out);
}
#endif

static void mix_run(const mix *m, uint8_t *const *lines, size_t offset, uint8_t *restrict out) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        mix_run_avx2(m, lines, offset, out);
        return;
    }
#endif
    mix_run_portable(m, lines, offset, out);
}

/* ---- The two passes ---- */

typedef struct {
    const cria_picture *from;
    cria_picture to;
    const mix *across, *down;
    uint8_t **columns; /* [from->width]: a run of each column of the source. */
    uint8_t **rows;    /* [from->height]: each row of the source, resized across. Only the latest are kept. */
} resizer;

/* Lines that share `n_kept` buffers in turn. */
static uint8_t **ring_of_lines(cria_arena *arena, size_t n_lines, size_t n_kept, size_t line_bytes) {
    uint8_t **lines = cria_arena_alloc(arena, n_lines, sizeof *lines);
    uint8_t *buffers = cria_arena_alloc(arena, cria_min(n_kept, n_lines), line_bytes);
    if (!lines || !buffers) return NULL;
    for (size_t i = 0; i < n_lines; i++) lines[i] = buffers + i % n_kept * line_bytes;
    return lines;
}

/* Takes up to RUN rows. They are transposed, so that this pass too mixes whole runs with one weight each. */
static void resize_across(const resizer *r, size_t top) {
    size_t width = r->from->width, n_rows = cria_min(RUN, r->from->height - top);
    const uint8_t *pixels = r->from->pixels + 3 * top * width;
    for (size_t x = 0; x < width; x++) {
        uint8_t *column = r->columns[x];
        for (size_t y = 0; y < n_rows; y++) memcpy(column + 3 * y, pixels + 3 * (y * width + x), 3);
    }
    for (size_t x = 0; x < r->to.width; x++) {
        uint8_t column[RUN_BYTES];
        mix_run(&r->across[x], r->columns, 0, column);
        for (size_t y = 0; y < n_rows; y++) memcpy(r->rows[top + y] + 3 * x, column + 3 * y, 3);
    }
}

static void resize_down(const resizer *r, size_t y) {
    size_t row_bytes = 3 * (size_t)r->to.width;
    for (size_t offset = 0; offset < row_bytes; offset += RUN_BYTES) {
        uint8_t run[RUN_BYTES];
        mix_run(&r->down[y], r->rows, offset, run);
        memcpy(r->to.pixels + y * row_bytes + offset, run, cria_min(RUN_BYTES, row_bytes - offset));
    }
}

static bool resize(resizer *r, cria_filter filter, cria_arena *arena) {
    size_t most_columns, most_rows;
    r->across = mixes_for(arena, filter, r->from->width, r->to.width, &most_columns);
    r->down = mixes_for(arena, filter, r->from->height, r->to.height, &most_rows);
    r->columns = ring_of_lines(arena, r->from->width, r->from->width, RUN_BYTES);
    r->rows = ring_of_lines(arena, r->from->height, most_rows + RUN, 3 * cria_round_up(r->to.width, RUN));
    if (!r->across || !r->down || !r->columns || !r->rows) return false;
    for (size_t y = 0, n_ready = 0; y < r->to.height; y++) {
        for (; n_ready < r->down[y].first + r->down[y].n_lines; n_ready += RUN) resize_across(r, n_ready);
        resize_down(r, y);
    }
    return true;
}

cria_status cria_picture_resize(const cria_picture *picture, uint32_t width, uint32_t height, cria_filter filter,
                                cria_picture *out, cria_error *err) {
    *out = (cria_picture){0};
    CRIA_TRY(cria_picture_check_size(width, height, err));
    resizer r = {.from = picture, .to = {width, height, cria_malloc((size_t)width * height, 3)}};
    cria_arena arena = {0};
    bool is_done = r.to.pixels;
    if (is_done && width == picture->width && height == picture->height)
        memcpy(r.to.pixels, picture->pixels, cria_picture_size_bytes(picture));
    else if (is_done)
        is_done = resize(&r, filter, &arena);
    cria_arena_deinit(&arena);
    if (is_done)
        *out = r.to;
    else
        cria_picture_deinit(&r.to);
    return is_done ? CRIA_OK : cria_no_memory(err);
}

/* attend_floats.h: attention's arithmetic for keys or values of any type but I16. */
#pragma once

#include "backend/cpu/kernels/page_read.h"

/* ---- One small matrix product serves both scores and values ---- */

/* sums[q][c] += left[q][k] * right[k][c], for k in `depth` in rising order, and c in `columns`. */
typedef struct {
    float *sums;
    const float *left;
    size_t sums_stride, left_stride;
    page_matrix right;
    cria_range depth, columns; /* Columns are whole vectors. */
    bool from_zero;            /* The sums do not exist yet. */
} small_product;

SIMD_INLINE void multiply_tile(const small_product *product, size_t column, size_t n_queries, size_t n_vecs,
                               bool is_f16) {
    size_t size = is_f16 ? sizeof(uint16_t) : sizeof(float), stride_bytes = product->right.stride * size;
    const uint8_t *right = product->right.data + product->depth.begin * stride_bytes + column * size;
    float *sums = product->sums + column;
    vec tile[TILE_QUERIES][MAX_TILE_VECS];
    UNROLLED (q, n_queries)
        UNROLLED (v, n_vecs)
            tile[q][v] = product->from_zero ? vec_zero() : vec_load(sums + q * product->sums_stride + v * VEC_LANES);
    for (size_t k = product->depth.begin; k < product->depth.end; k++, right += stride_bytes) {
        UNROLLED (line, cria_ceil_div(n_vecs * VEC_LANES * size, 64))
            __builtin_prefetch(right + product->right.ahead_bytes + 64 * line, 0, 2);
        UNROLLED (v, n_vecs) {
            const void *lanes = right + v * VEC_LANES * size;
            vec factor = is_f16 ? vec_load_f16(lanes) : vec_load(lanes);
            UNROLLED (q, n_queries)
                tile[q][v] = vec_fma(vec_splat(product->left[q * product->left_stride + k]), factor, tile[q][v]);
        }
    }
    UNROLLED (q, n_queries)
        UNROLLED (v, n_vecs) vec_store(sums + q * product->sums_stride + v * VEC_LANES, tile[q][v]);
}

SIMD_INLINE void multiply_columns(const small_product *product, size_t n_queries, bool is_f16) {
    size_t n_vecs = cria_min(MAX_TILE_VECS, TILE_SUMS / n_queries), column = product->columns.begin;
    for (; column + n_vecs * VEC_LANES <= product->columns.end; column += n_vecs * VEC_LANES)
        multiply_tile(product, column, n_queries, n_vecs, is_f16);
    for (; column < product->columns.end; column += VEC_LANES) multiply_tile(product, column, n_queries, 1, is_f16);
}

static void multiply(const small_product *product, size_t n_queries) {
    if (product->depth.begin >= product->depth.end) return;
    UNROLLED (i, TILE_QUERIES) {
        if (n_queries == i + 1 && product->right.is_f16) multiply_columns(product, i + 1, true);
        if (n_queries == i + 1 && !product->right.is_f16) multiply_columns(product, i + 1, false);
    }
}

/* ---- Scores, weights and values ---- */

/* Scores of positions that a query does not see may come out as anything. */
static void score_page(const cria_query_block *block, const cria_query_part *part, size_t page_begin,
                       page_matrix keys) {
    size_t d_key = part->len;
    small_product product = {
        .sums_stride = CRIA_SPAN_LEN, .left_stride = d_key, .right = keys, .depth = {0, d_key}, .from_zero = true};
    for (size_t q = 0; q < block->n_queries; q += TILE_QUERIES) {
        size_t n_queries = cria_min(TILE_QUERIES, block->n_queries - q);
        product.sums = part->scores + q * CRIA_SPAN_LEN + page_begin % CRIA_SPAN_LEN;
        product.left = part->numbers + q * d_key;
        product.columns = scored_by_any(block, q, n_queries, page_begin);
        multiply(&product, n_queries);
    }
}

/* Turns a query's scores, of which it sees some, into weights. Returns their sum. */
static float weigh(float *scores, cria_range seen, float largest) {
    cria_range vecs = whole_vecs(seen);
    vec sum = vec_zero();
    for (size_t i = vecs.begin; i < vecs.end; i += VEC_LANES) {
        vec weights = vec_exp(vec_sub(vec_load(scores + i), vec_splat(largest)));
        vec_store(scores + i, weights);
        sum = vec_add(sum, weights);
    }
    return vec_sum(sum);
}

/* Adds some slots of a page to the partials of the queries from q on. */
static void add_values(small_product *product, const cria_query_block *block, size_t page_begin, void *partials,
                       size_t q, size_t n_queries, cria_range slots) {
    product->sums = cria_partial_at(block->head.layout, partials, q)->values;
    product->left = block->scores + q * CRIA_SPAN_LEN + page_begin % CRIA_SPAN_LEN;
    product->depth = slots;
    multiply(product, n_queries);
}

/* A weight of 0 would not silence a NaN. So a tile of queries takes only the slots that all of them see, and each
 * query takes its others alone, before and after. */
static void add_page(const cria_query_block *block, size_t page_begin, page_matrix values, void *partials) {
    small_product product = {.sums_stride = cria_partial_bytes(block->head.layout) / sizeof(float),
                             .left_stride = CRIA_SPAN_LEN,
                             .right = values,
                             .columns = {0, values.stride}};
    for (size_t q = 0; q < block->n_queries; q += TILE_QUERIES) {
        size_t n_queries = cria_min(TILE_QUERIES, block->n_queries - q);
        cria_range seen[TILE_QUERIES] = {0};
        for (size_t i = 0; i < n_queries; i++) seen[i] = within(block->visible[q + i], page_begin, CRIA_PAGE_LEN);
        cria_range common = {seen[n_queries - 1].begin, cria_max(seen[n_queries - 1].begin, seen[0].end)};
        for (size_t i = 0; i < n_queries && seen[i].begin < common.begin; i++)
            add_values(&product, block, page_begin, partials, q + i, 1,
                       (cria_range){seen[i].begin, cria_min(seen[i].end, common.begin)});
        add_values(&product, block, page_begin, partials, q, n_queries, common);
        for (size_t i = 0; i < n_queries; i++)
            if (seen[i].end > common.end)
                add_values(&product, block, page_begin, partials, q + i, 1, (cria_range){common.end, seen[i].end});
    }
}

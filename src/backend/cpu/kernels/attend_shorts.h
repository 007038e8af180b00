/* attend_shorts.h: attention's arithmetic for keys or values in I16, whose products take half the instructions of
 * floats.
 *
 * Queries and weights are rounded as shorts.h says, each by itself. A page's sums are then exact, and become floats
 * once. A weight of 0 silences whatever a slot holds, since integers have no NaN. */
#pragma once

#include "backend/cpu/kernels/attend.h"
#include "backend/cpu/kernels/dot.h"
#include "backend/cpu/kernels/shorts.h"

enum { PAIRS_AT_ONCE = 4 };
_Static_assert((LARGEST_WEIGHT_SUM + CRIA_SPAN_LEN / 2LL) * LARGEST_VALUE_CODE <= INT32_MAX,
               "rounded weights' sums fit");

/* ---- One small matrix product serves both scores and values ---- */

/* sum = left[q][k] * right[k][c] over the pairs k in `depth`, for c in `columns`. With column_steps, out[q][c] is
 * sum * column_steps[c] * left_steps[q]. Without, it grows by sum * left_steps[q]. */
typedef struct {
    float *out;
    const cria_short_pair *left, *right; /* Right is [c / 16][n_pairs][c % 16]. */
    size_t out_stride, left_stride, n_pairs;
    const float *left_steps, *column_steps;
    cria_range depth, columns; /* Multiples of PAIRS_AT_ONCE, and whole vectors. */
    ptrdiff_t ahead_bytes;     /* To the page that is read next, or 0 once a tile has asked for it. */
} short_product;

SIMD_INLINE void finish_sums(const short_product *product, size_t q, size_t column, ivec sums) {
    float *out = product->out + q * product->out_stride + column;
    vec step = vec_splat(product->left_steps[q]);
    if (product->column_steps)
        vec_store(out, vec_mul(vec_mul(ivec_to_floats(sums), vec_load(product->column_steps + column)), step));
    else
        vec_store(out, vec_fma(ivec_to_floats(sums), step, vec_load(out)));
}

typedef ivec short_sums[TILE_QUERIES][MAX_TILE_VECS];

SIMD_INLINE void add_pair(const short_product *product, const cria_short_pair *right, size_t k, size_t n_queries,
                          size_t n_vecs, short_sums sums) {
    UNROLLED (v, n_vecs) {
        ivec factor = ivec_load(right + (v * product->n_pairs + k) * VEC_LANES);
        UNROLLED (r, VEC_REGS) factor.reg[r] = reg_hold(factor.reg[r]);
        UNROLLED (q, n_queries) {
            reg_i32 pair = reg_splat_quad(product->left + q * product->left_stride + k);
            UNROLLED (r, VEC_REGS) sums[q][v].reg[r] = reg_dot_halves(sums[q][v].reg[r], factor.reg[r], pair);
        }
    }
}

SIMD_INLINE void multiply_short_tile(const short_product *product, size_t column, size_t n_queries, size_t n_vecs,
                                     bool prefetches) {
    const cria_short_pair *right = product->right + column * product->n_pairs;
    const uint8_t *ahead = (const uint8_t *)right + product->ahead_bytes;
    short_sums sums;
    UNROLLED (q, n_queries)
        UNROLLED (v, n_vecs) sums[q][v] = ivec_zero();
    for (size_t k = product->depth.begin; k < product->depth.end; k += PAIRS_AT_ONCE)
        UNROLLED (i, PAIRS_AT_ONCE) {
            __asm__ volatile("" ::: "memory"); /* Or the compiler would do all the loads first. */
            UNROLLED (v, prefetches ? n_vecs : 0)
                __builtin_prefetch(ahead + ((k + i) * n_vecs + v) * sizeof(ivec), 0, 2);
            add_pair(product, right, k + i, n_queries, n_vecs, sums);
        }
    UNROLLED (q, n_queries)
        UNROLLED (v, n_vecs) finish_sums(product, q, column + v * VEC_LANES, sums[q][v]);
}

/* A few queries wait for memory, which is quickest read in order, one vector of columns after another. */
SIMD_INLINE void multiply_short_columns(short_product product, size_t n_queries, bool prefetches) {
    size_t n_vecs = n_queries == TILE_QUERIES ? TILE_SUMS / TILE_QUERIES : 1, column = product.columns.begin;
    for (; column + n_vecs * VEC_LANES <= product.columns.end; column += n_vecs * VEC_LANES)
        multiply_short_tile(&product, column, n_queries, n_vecs, prefetches);
    for (; n_vecs > 1 && column < product.columns.end; column += VEC_LANES)
        multiply_short_tile(&product, column, n_queries, 1, prefetches);
}

static void multiply_shorts(const short_product *product, size_t n_queries) {
    if (n_queries == TILE_QUERIES && product->ahead_bytes == 0) {
        multiply_short_columns(*product, TILE_QUERIES, false);
        return;
    }
    UNROLLED (i, TILE_QUERIES)
        if (n_queries == i + 1) multiply_short_columns(*product, i + 1, true);
}

/* ---- Scores ---- */

static void round_queries(const cria_query_part *part, size_t n_queries) {
    size_t d_key = part->len, stride = cria_n_pairs(d_key);
    for (size_t q = 0; q < n_queries; q++) {
        const float *query = part->numbers + q * d_key;
        float step = part->steps[q] = step_for_dot(query, d_key);
        for (size_t i = 0; i < d_key; i += VEC_LANES)
            store_codes(part->codes + q * stride + i / 2, vec_load_up_to(query + i, d_key - i), step);
    }
}

/* Scores of positions that a query does not see may come out as anything. */
static void score_short_page(const cria_query_block *block, const cria_query_part *part, size_t page_begin,
                             const uint8_t *keys, const float *key_steps, const uint8_t *next) {
    size_t n_pairs = cria_n_pairs(part->len);
    short_product product = {.right = (const cria_short_pair *)keys,
                             .out_stride = CRIA_SPAN_LEN,
                             .left_stride = n_pairs,
                             .n_pairs = n_pairs,
                             .column_steps = key_steps,
                             .depth = {0, n_pairs},
                             .ahead_bytes = next - keys};
    for (size_t q = 0; q < block->n_queries; q += TILE_QUERIES) {
        size_t n_queries = cria_min(TILE_QUERIES, block->n_queries - q);
        product.out = part->scores + q * CRIA_SPAN_LEN + page_begin % CRIA_SPAN_LEN;
        product.left = part->codes + q * product.left_stride;
        product.left_steps = part->steps + q;
        product.columns = scored_by_any(block, q, n_queries, page_begin);
        multiply_shorts(&product, n_queries);
        product.ahead_bytes = 0;
    }
}

/* ---- Weights ---- */

/* exp(x) for x up to 0, within 4e-6, which is finer than the weights' codes. It stops falling at a size that no sum
 * notices, before products become subnormal and slow. */
SIMD_INLINE vec rough_exp(vec x) {
    static const float series[] = {0.00960039534F, 0.0559168942F, 0.240237191F, 0.69312197F, 1};
    const vec rounder = vec_splat(0x1.8p23F + 127), log2_e = vec_splat((float)M_LOG2E);
    x = vec_max(vec_splat(-40), x);
    vec shifted = vec_fma(x, log2_e, rounder), rest = vec_fma(x, log2_e, vec_sub(rounder, shifted));
    return vec_mul(vec_polynomial(rest, series, CRIA_COUNT(series)),
                   vec_from_bits(ivec_shift_left(vec_bits(shifted), 23)));
}

/* In place, with zeros outside the range. */
static void write_weight_codes(float *weights, cria_range vecs, float step) {
    uint8_t *codes = (uint8_t *)weights;
    for (size_t i = vecs.begin; i < vecs.end; i += VEC_LANES)
        store_shorts(codes + 2 * i, vec_load(weights + i), 1 / step);
    if (vecs.end - vecs.begin == CRIA_SPAN_LEN) return;
    memset(codes, 0, 2 * (size_t)vecs.begin);
    memset(codes + 2 * (size_t)vecs.end, 0, 2 * (size_t)(CRIA_SPAN_LEN - vecs.end));
}

/* Turns a query's scores, of which it sees some, into the codes of weight * value's step, which overwrite their first
 * half. Returns the sum of the weights. */
static float weigh_shorts(float *scores, cria_range seen, float largest, const float *value_steps, float *step) {
    cria_range vecs = whole_vecs(seen);
    vec sum = vec_zero(), scaled_sum = vec_zero(), scaled_largest = vec_zero();
    for (size_t i = vecs.begin; i < vecs.end; i += VEC_LANES)
        vec_store(scores + i, rough_exp(vec_sub(vec_load(scores + i), vec_splat(largest))));
    for (size_t i = vecs.begin; i < vecs.end; i += VEC_LANES) {
        vec weights = vec_load(scores + i);
        vec scaled = vec_mul(weights, vec_load(value_steps + i));
        if (i < seen.begin || i + VEC_LANES > seen.end) scaled = vec_select(lanes_within(seen, i), scaled, vec_zero());
        vec_store(scores + i, scaled);
        sum = vec_add(sum, weights); /* Hidden lanes add exp(-40), which is lost beside the largest's 1. */
        scaled_sum = vec_add(scaled_sum, scaled);
        scaled_largest = vec_max(scaled, scaled_largest);
    }
    float for_sum = vec_sum(scaled_sum) / LARGEST_WEIGHT_SUM, for_largest = vec_largest(scaled_largest) / INT16_MAX;
    *step = for_largest > for_sum ? for_largest : for_sum;
    write_weight_codes(scores, is_usable(*step) ? vecs : (cria_range){0}, *step);
    return vec_sum(sum);
}

/* ---- Values ---- */

static void add_short_page(const cria_query_block *block, size_t page_begin, const uint8_t *values, const uint8_t *next,
                           void *partials) {
    const cria_layer_layout *layout = block->head.layout;
    short_product product = {.right = (const cria_short_pair *)values,
                             .out_stride = cria_partial_bytes(layout) / sizeof(float),
                             .left_stride = CRIA_SPAN_LEN,
                             .n_pairs = CRIA_PAGE_LEN / 2,
                             .columns = {0, layout->value_stride},
                             .ahead_bytes = next - values};
    for (size_t q = 0; q < block->n_queries; q += TILE_QUERIES) {
        size_t n_queries = cria_min(TILE_QUERIES, block->n_queries - q);
        cria_range slots = seen_by_any(block, q, n_queries, page_begin);
        product.out = cria_partial_at(layout, partials, q)->values;
        product.left = (const cria_short_pair *)block->scores + q * CRIA_SPAN_LEN + page_begin % CRIA_SPAN_LEN / 2;
        product.left_steps = block->weight_steps + q;
        product.depth = (cria_range){whole_vecs(slots).begin / 2, whole_vecs(slots).end / 2};
        if (slots.begin < slots.end) multiply_shorts(&product, n_queries);
        product.ahead_bytes = 0;
    }
}

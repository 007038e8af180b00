#include "backend/cpu/kernels/attention.h"

#include "backend/cpu/kernels/vec_math.h"

enum {
    PAGE_VECS = CRIA_PAGE_LEN / VEC_LANES,
    TILE_QUERIES = 4,
    MAX_TILE_VECS = 4,
    TILE_SUMS = REG_COUNT / VEC_REGS > 8 ? 16 : 4, /* Vectors that stay in registers. */
};

static uint8_t *keys_at(const cria_cache_head *head, size_t position) {
    return head->in_first_page + head->pages[position / CRIA_PAGE_LEN] * head->page_bytes;
}

static uint8_t *values_at(const cria_cache_head *head, size_t position) {
    return keys_at(head, position) + head->layout->key_bytes;
}

static size_t n_scales(size_t n_features) {
    return cria_ceil_div(n_features, CRIA_CACHE_BLOCK_LEN);
}

/* ---- Storing ---- */

/* Up to 32 features in the cache's type. */
typedef struct {
    union {
        float f32[CRIA_CACHE_BLOCK_LEN];
        uint16_t f16[CRIA_CACHE_BLOCK_LEN];
        int8_t q8[CRIA_CACHE_BLOCK_LEN];
    };
    uint16_t scale;
} encoded_block;

static void encode(cria_type type, const float *x, size_t len, encoded_block *out) {
    vec halves[2] = {vec_load_up_to(x, len), vec_zero()};
    if (len > VEC_LANES) halves[1] = vec_load_up_to(x + VEC_LANES, len - VEC_LANES);
    if (type == CRIA_TYPE_F32) {
        UNROLLED (i, 2) vec_store(out->f32 + i * VEC_LANES, halves[i]);
    } else if (type == CRIA_TYPE_F16) {
        UNROLLED (i, 2) vec_store_f16(out->f16 + i * VEC_LANES, halves[i]);
    } else {
        float largest = vec_largest(vec_max(vec_abs(halves[0]), vec_abs(halves[1])));
        bool has_nan = vmask_bits(ivec_or(vec_ne(halves[0], halves[0]), vec_ne(halves[1], halves[1])));
        out->scale = cria_f32_to_f16(has_nan ? NAN : largest / 127);
        UNROLLED (i, 2) {
            vec steps = vec_round(vec_div(halves[i], vec_splat(cria_f16_to_f32(out->scale))));
            steps = vec_min(vec_max(steps, vec_splat(-127)), vec_splat(127));
            ivec_store_i8(out->q8 + i * VEC_LANES, vec_to_int(steps));
        }
    }
}

static void store_key(const cria_layer_layout *layout, void *keys, size_t slot, const float *key) {
    uint16_t *scales = (uint16_t *)keys + layout->d_key * CRIA_PAGE_LEN / 2;
    for (size_t first = 0; first < layout->d_key; first += CRIA_CACHE_BLOCK_LEN) {
        size_t len = cria_min(CRIA_CACHE_BLOCK_LEN, layout->d_key - first), at = first * CRIA_PAGE_LEN + slot;
        encoded_block block;
        encode(layout->key_type, key + first, len, &block);
        if (layout->key_type == CRIA_TYPE_F32) {
            for (size_t i = 0; i < len; i++) ((float *)keys)[at + i * CRIA_PAGE_LEN] = block.f32[i];
        } else if (layout->key_type == CRIA_TYPE_F16) {
            for (size_t i = 0; i < len; i++) ((uint16_t *)keys)[at + i * CRIA_PAGE_LEN] = block.f16[i];
        } else {
            for (size_t i = 0; i < len; i++) ((int8_t *)keys)[at + i * CRIA_PAGE_LEN] = block.q8[i];
            scales[first / CRIA_CACHE_BLOCK_LEN * CRIA_PAGE_LEN + slot] = block.scale;
        }
    }
}

static void store_value(const cria_layer_layout *layout, uint8_t *values, size_t slot, const float *value) {
    cria_type type = layout->value_type;
    size_t stride = layout->value_stride, size = type == CRIA_TYPE_F32 ? 4 : type == CRIA_TYPE_F16 ? 2 : 1;
    uint16_t *scales = (uint16_t *)(values + CRIA_PAGE_LEN * stride) + slot * n_scales(stride);
    for (size_t first = 0; first < layout->d_value; first += CRIA_CACHE_BLOCK_LEN) {
        encoded_block block;
        encode(type, value + first, layout->d_value - first, &block);
        memcpy(values + (slot * stride + first) * size, &block, cria_min(CRIA_CACHE_BLOCK_LEN, stride - first) * size);
        if (type == CRIA_TYPE_Q8_0) scales[first / CRIA_CACHE_BLOCK_LEN] = block.scale;
    }
}

static void store(const cria_cache_head *head, size_t position, const float *key, const float *value) {
    store_key(head->layout, keys_at(head, position), position % CRIA_PAGE_LEN, key);
    store_value(head->layout, values_at(head, position), position % CRIA_PAGE_LEN, value);
}

/* ---- One small matrix product serves both scores and values ---- */

/* A page of a head's keys or values, as a matrix of floats or halves. */
typedef struct {
    const uint8_t *data;
    size_t stride;
    bool is_f16;
    ptrdiff_t ahead_bytes; /* To the page that is read next. Prefetching it more than doubles the speed of one row. */
} page_matrix;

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

/* ---- Reading pages. Q8_0 is expanded to floats first, which is exact. ---- */

SIMD_INLINE void expand(const uint8_t *codes, size_t at, vec scale, float *out) {
    vec_store(out + at, vec_mul(vec_load_i8((const int8_t *)codes + at), scale));
}

static page_matrix read_keys(const cria_query_block *block, const uint8_t *keys, const uint8_t *next) {
    const cria_layer_layout *layout = block->head.layout;
    if (layout->key_type != CRIA_TYPE_Q8_0)
        return (page_matrix){keys, CRIA_PAGE_LEN, layout->key_type == CRIA_TYPE_F16, next - keys};
    const uint16_t *scales = (const uint16_t *)(keys + layout->d_key * CRIA_PAGE_LEN);
    float *out = block->expanded;
    for (size_t first = 0; first < layout->d_key; first += CRIA_CACHE_BLOCK_LEN, scales += CRIA_PAGE_LEN) {
        vec scale[PAGE_VECS];
        UNROLLED (v, PAGE_VECS) scale[v] = vec_load_f16(scales + v * VEC_LANES);
        size_t end = cria_min(first + CRIA_CACHE_BLOCK_LEN, layout->d_key) * CRIA_PAGE_LEN;
        for (size_t at = first * CRIA_PAGE_LEN; at < end; at += CRIA_PAGE_LEN) {
            __builtin_prefetch(next + at, 0, 2);
            UNROLLED (v, PAGE_VECS) expand(keys, at + v * VEC_LANES, scale[v], out);
        }
    }
    return (page_matrix){.data = (const uint8_t *)out, .stride = CRIA_PAGE_LEN};
}

static page_matrix read_values(const cria_query_block *block, const uint8_t *values, const uint8_t *next) {
    const cria_layer_layout *layout = block->head.layout;
    size_t stride = layout->value_stride, n_blocks = n_scales(stride);
    if (layout->value_type != CRIA_TYPE_Q8_0)
        return (page_matrix){values, stride, layout->value_type == CRIA_TYPE_F16, next - values};
    const uint16_t *halves = (const uint16_t *)(values + CRIA_PAGE_LEN * stride);
    float *out = block->expanded, *scales = out + CRIA_PAGE_LEN * stride;
    for (size_t i = 0; i < CRIA_PAGE_LEN * n_blocks; i += VEC_LANES) vec_store(scales + i, vec_load_f16(halves + i));
    for (size_t slot = 0; slot < CRIA_PAGE_LEN; slot++)
        for (size_t at = slot * stride, end = at + stride; at < end; at += CRIA_CACHE_BLOCK_LEN) {
            __builtin_prefetch(next + at, 0, 2);
            vec scale = vec_splat(*scales++);
            expand(values, at, scale, out);
            if (at + VEC_LANES < end) expand(values, at + VEC_LANES, scale, out);
        }
    return (page_matrix){.data = (const uint8_t *)out, .stride = stride};
}

/* ---- A span ---- */

/* The part of a range that lies within `len` positions from `first`, counted from there. */
static cria_range within(cria_range range, size_t first, size_t len) {
    return (cria_range){cria_min(cria_max(range.begin, first) - first, len),
                        cria_min(cria_max(range.end, first) - first, len)};
}

static cria_range whole_vecs(cria_range range) {
    return (cria_range){range.begin / VEC_LANES * VEC_LANES, cria_round_up(range.end, VEC_LANES)};
}

/* Scores of positions that a query does not see may come out as anything. */
static void score_page(const cria_query_block *block, size_t page_begin, page_matrix keys) {
    size_t d_key = block->head.layout->d_key;
    small_product product = {
        .sums_stride = CRIA_SPAN_LEN, .left_stride = d_key, .right = keys, .depth = {0, d_key}, .from_zero = true};
    for (size_t q = 0; q < block->n_queries; q += TILE_QUERIES) {
        size_t n_queries = cria_min(TILE_QUERIES, block->n_queries - q);
        cria_range seen_by_any = {block->visible[q].begin, block->visible[q + n_queries - 1].end};
        product.sums = block->scores + q * CRIA_SPAN_LEN + page_begin % CRIA_SPAN_LEN;
        product.left = block->queries + q * d_key;
        product.columns = whole_vecs(within(seen_by_any, page_begin, CRIA_PAGE_LEN));
        multiply(&product, n_queries);
    }
}

/* Turns one query's scores into weights, and starts its partial. */
static void weigh(float *scores, cria_range seen, size_t value_stride, cria_partial *partial) {
    partial->sum = 0;
    if (seen.begin == seen.end) return;
    cria_range vecs = whole_vecs(seen);
    float *first = scores + vecs.begin, *last = scores + vecs.end - VEC_LANES;
    vec hidden = vec_splat(-INFINITY), largest = hidden, sum = vec_zero();
    vec_store(first, vec_select(vmask_first(seen.begin - vecs.begin), hidden, vec_load(first)));
    vec_store(last, vec_select(vmask_first(seen.end + VEC_LANES - vecs.end), vec_load(last), hidden));
    for (float *lanes = first; lanes <= last; lanes += VEC_LANES) largest = vec_max(vec_load(lanes), largest);
    partial->largest = vec_largest(largest);
    largest = vec_splat(partial->largest);
    for (float *lanes = first; lanes <= last; lanes += VEC_LANES) {
        vec weights = vec_exp(vec_sub(vec_load(lanes), largest));
        vec_store(lanes, weights);
        sum = vec_add(sum, weights);
    }
    partial->sum = vec_sum(sum);
    for (size_t i = 0; i < value_stride; i += VEC_LANES) vec_store(partial->values + i, vec_zero());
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

static void attend(const cria_query_block *block, size_t span, void *partials) {
    const cria_cache_head *head = &block->head;
    size_t span_begin = span * CRIA_SPAN_LEN, last_seen = block->visible[block->n_queries - 1].end - 1;
    size_t begin = cria_max(span_begin, block->visible[0].begin / CRIA_PAGE_LEN * CRIA_PAGE_LEN);
    size_t end = cria_min(span_begin + CRIA_SPAN_LEN, last_seen + 1);
    for (size_t page = begin; page < end; page += CRIA_PAGE_LEN) {
        size_t next = page + CRIA_PAGE_LEN;
        const uint8_t *read_next = next < end ? keys_at(head, next) : values_at(head, begin);
        score_page(block, page, read_keys(block, keys_at(head, page), read_next));
    }
    for (size_t q = 0; q < block->n_queries; q++)
        weigh(block->scores + q * CRIA_SPAN_LEN, within(block->visible[q], span_begin, CRIA_SPAN_LEN),
              head->layout->value_stride, cria_partial_at(head->layout, partials, q));
    for (size_t page = begin; page < end; page += CRIA_PAGE_LEN) {
        size_t next = page + CRIA_PAGE_LEN;
        const uint8_t *read_next = next < end ? values_at(head, next) : keys_at(head, cria_min(next, last_seen));
        add_page(block, page, read_values(block, values_at(head, page), read_next), partials);
    }
}

/* ---- Merging spans ---- */

static void merge(const cria_layer_layout *layout, size_t n_queries, void *partials, void *totals) {
    for (size_t q = 0; q < n_queries; q++) {
        const cria_partial *part = cria_partial_at(layout, partials, q);
        cria_partial *total = cria_partial_at(layout, totals, q);
        if (part->sum == 0) continue;
        /* Whichever has the smaller largest score shrinks to the other's scale. */
        const cria_partial *high = part->largest > total->largest ? part : total, *low = high == part ? total : part;
        vec shrink = vec_exp(vec_splat(low->largest - high->largest));
        for (size_t i = 0; i < layout->value_stride; i += VEC_LANES)
            vec_store(total->values + i, vec_fma(vec_load(low->values + i), shrink, vec_load(high->values + i)));
        total->sum = low->sum * shrink.reg[0][0] + high->sum;
        total->largest = high->largest;
    }
}

static void scale(const float *x, size_t len, float factor, float *out) {
    for (size_t i = 0; i < len; i += VEC_LANES)
        vec_store_up_to(out + i, vec_mul(vec_load_up_to(x + i, len - i), vec_splat(factor)), len - i);
}

const cria_attention_kernels CRIA_THIS_LEVEL(cria_attention_kernels) = {store, attend, merge, scale};

#include "backend/cpu/kernels/attention.h"

#include "backend/cpu/kernels/attend_floats.h"
#include "backend/cpu/kernels/attend_shorts.h"

/* ---- A span. `pages` are the positions from the first page of it that a query sees, to the last position. ---- */

static void prefetch_steps(uint8_t *keys_or_values, size_t n_features) {
    const float *steps = cria_short_steps(keys_or_values, n_features);
    UNROLLED (v, PAGE_VECS) __builtin_prefetch(steps + v * VEC_LANES);
}

static void score_span(const cria_query_block *block, cria_range pages) {
    const cria_cache_head *head = &block->head;
    for (size_t page = pages.begin; page < pages.end; page += CRIA_PAGE_LEN) {
        size_t next = page + CRIA_PAGE_LEN;
        uint8_t *keys = cria_keys_at(head, page);
        const uint8_t *read_next = next < pages.end ? cria_keys_at(head, next) : cria_values_at(head, pages.begin);
        if (head->layout->key_type == CRIA_TYPE_I16) prefetch_steps(keys, head->layout->d_key);
        if (head->layout->value_type == CRIA_TYPE_I16)
            prefetch_steps(cria_values_at(head, page), head->layout->value_stride);
        if (head->layout->key_type == CRIA_TYPE_I16)
            score_short_page(block, page, keys, read_next);
        else
            score_page(block, page, read_keys(block, keys, read_next));
    }
}

/* Turns the scores into weights, and starts the partials. */
static void weigh_span(const cria_query_block *block, cria_range pages, void *partials) {
    const cria_layer_layout *layout = block->head.layout;
    bool is_short = layout->value_type == CRIA_TYPE_I16;
    float value_steps[CRIA_SPAN_LEN];
    for (size_t page = pages.begin; is_short && page < pages.end; page += CRIA_PAGE_LEN)
        memcpy(value_steps + page % CRIA_SPAN_LEN,
               cria_short_steps(cria_values_at(&block->head, page), layout->value_stride),
               CRIA_PAGE_LEN * sizeof(float));
    for (size_t q = 0; q < block->n_queries; q++) {
        cria_range seen = within(block->visible[q], pages.begin - pages.begin % CRIA_SPAN_LEN, CRIA_SPAN_LEN);
        float *scores = block->scores + q * CRIA_SPAN_LEN;
        cria_partial *partial = cria_partial_at(layout, partials, q);
        for (size_t i = 0; i < layout->value_stride; i += VEC_LANES) vec_store(partial->values + i, vec_zero());
        if (seen.begin == seen.end) {
            partial->sum = block->weight_steps[q] = 0;
            memset(scores, 0, CRIA_SPAN_LEN * sizeof(int16_t));
            continue;
        }
        partial->largest = hide_and_find_largest(scores, seen);
        partial->sum = is_short ? weigh_shorts(scores, seen, partial->largest, value_steps, &block->weight_steps[q])
                                : weigh(scores, seen, partial->largest);
    }
}

static void add_span(const cria_query_block *block, cria_range pages, size_t last_seen, void *partials) {
    const cria_cache_head *head = &block->head;
    for (size_t page = pages.begin; page < pages.end; page += CRIA_PAGE_LEN) {
        size_t next = page + CRIA_PAGE_LEN;
        const uint8_t *values = cria_values_at(head, page);
        const uint8_t *read_next =
            next < pages.end ? cria_values_at(head, next) : cria_keys_at(head, cria_min(next, last_seen));
        if (head->layout->value_type == CRIA_TYPE_I16)
            add_short_page(block, page, values, read_next, partials);
        else
            add_page(block, page, read_values(block, values, read_next), partials);
    }
}

static void attend(const cria_query_block *block, size_t span, void *partials) {
    size_t span_begin = span * CRIA_SPAN_LEN, last_seen = block->visible[block->n_queries - 1].end - 1;
    cria_range pages = {cria_max(span_begin, (size_t)block->visible[0].begin / CRIA_PAGE_LEN * CRIA_PAGE_LEN),
                        cria_min(span_begin + CRIA_SPAN_LEN, last_seen + 1)};
    score_span(block, pages);
    weigh_span(block, pages, partials);
    add_span(block, pages, last_seen, partials);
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

const cria_attention_kernels CRIA_THIS_LEVEL(cria_attention_kernels) = {round_queries, attend, merge, scale};

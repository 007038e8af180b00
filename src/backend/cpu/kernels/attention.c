#include "backend/cpu/kernels/attention.h"

#include "backend/cpu/kernels/attend_floats.h"
#include "backend/cpu/kernels/attend_shorts.h"

/* ---- A span. `pages` are the positions from the first page of it that a query sees, to the last position. ---- */

static void prefetch_steps(uint8_t *keys_or_values, size_t n_features) {
    const float *steps = cria_short_steps(keys_or_values, n_features);
    UNROLLED (v, PAGE_VECS) __builtin_prefetch(steps + v * VEC_LANES);
}

static void score_keys(const cria_query_block *block, cria_range pages) {
    const cria_cache_head *head = &block->head;
    for (size_t page = pages.begin; page < pages.end; page += CRIA_PAGE_LEN) {
        size_t next = page + CRIA_PAGE_LEN;
        uint8_t *keys = cria_keys_at(head, page);
        const uint8_t *read_next = next < pages.end ? cria_keys_at(head, next) : cria_values_at(head, pages.begin);
        if (head->layout->key_type == CRIA_TYPE_I16) prefetch_steps(keys, head->layout->d_key);
        if (head->layout->value_type == CRIA_TYPE_I16)
            prefetch_steps(cria_values_at(head, page), head->layout->value_stride);
        if (head->layout->key_type == CRIA_TYPE_I16)
            score_short_page(block, &block->for_keys, page, keys, cria_short_steps(keys, head->layout->d_key),
                             read_next);
        else
            score_page(block, &block->for_keys, page, read_keys(block, keys, read_next));
    }
}

static void score_values(const cria_query_block *block, cria_range pages) {
    const cria_cache_head *head = &block->head;
    size_t stride = head->layout->value_stride;
    for (size_t page = pages.begin; page < pages.end; page += CRIA_PAGE_LEN) {
        uint8_t *values = cria_values_at(head, page);
        const uint8_t *read_next = cria_values_at(head, cria_min(page + CRIA_PAGE_LEN, pages.end - 1));
        if (head->layout->value_type == CRIA_TYPE_I16) {
            turn_shorts((const cria_short_pair *)values, stride, read_next, block->turned);
            score_short_page(block, &block->for_values, page, block->turned, cria_short_steps(values, stride),
                             block->turned);
        } else {
            score_page(block, &block->for_values, page,
                       turn_floats(read_values(block, values, read_next), block->turned));
        }
    }
}

/* Adds the scores of a query's two parts, caps them and adds its bias, as far as the block has these. */
static void finish_scores(const cria_query_block *block, size_t q, size_t span_begin, cria_range seen) {
    float *scores = block->scores + q * CRIA_SPAN_LEN;
    cria_range vecs = whole_vecs(seen);
    if (block->for_keys.len && block->for_values.len) {
        const float *others = block->for_values.scores + q * CRIA_SPAN_LEN;
        for (size_t i = vecs.begin; i < vecs.end; i += VEC_LANES)
            vec_store(scores + i, vec_add(vec_load(scores + i), vec_load(others + i)));
    }
    if (block->cap > 0) {
        vec cap = vec_splat(block->cap), inverse = vec_splat(1 / block->cap);
        for (size_t i = vecs.begin; i < vecs.end; i += VEC_LANES)
            vec_store(scores + i, vec_mul(cap, vec_tanh(vec_mul(vec_load(scores + i), inverse))));
    }
    if (block->bias_len) {
        cria_query_bias bias = block->biases[q];
        cria_range near = {bias.slot + 1 - cria_min(block->bias_len, bias.slot + 1), bias.slot + 1};
        near = within(near, span_begin, CRIA_SPAN_LEN);
        for (size_t i = near.begin; i < near.end; i++) scores[i] += bias.by_distance[bias.slot - span_begin - i];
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
    size_t span_begin = pages.begin - pages.begin % CRIA_SPAN_LEN;
    for (size_t q = 0; q < block->n_queries; q++) {
        cria_range seen = within(block->visible[q], span_begin, CRIA_SPAN_LEN);
        float *scores = block->scores + q * CRIA_SPAN_LEN;
        cria_partial *partial = cria_partial_at(layout, partials, q);
        for (size_t i = 0; i < layout->value_stride; i += VEC_LANES) vec_store(partial->values + i, vec_zero());
        if (seen.begin == seen.end) {
            partial->sum = block->weight_steps[q] = 0;
            memset(scores, 0, CRIA_SPAN_LEN * sizeof(int16_t));
            continue;
        }
        finish_scores(block, q, span_begin, seen);
        partial->largest = hide_and_find_largest(scores, seen);
        partial->sum = is_short ? weigh_shorts(scores, seen, partial->largest, value_steps, &block->weight_steps[q])
                                : weigh(scores, seen, partial->largest);
    }
}

static void add_span(const cria_query_block *block, cria_range pages, size_t last_seen, void *partials) {
    const cria_cache_head *head = &block->head;
    for (size_t page = pages.begin; page < pages.end; page += CRIA_PAGE_LEN) {
        size_t next = page + CRIA_PAGE_LEN;
        uint8_t *values = cria_values_at(head, page);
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
    if (block->for_keys.len) score_keys(block, pages);
    if (block->for_values.len) score_values(block, pages);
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

/* ---- An indexer's scores for the blocks of a span ---- */

static void sum_heads(const cria_query_block *block, const float *weights, size_t n_slots, float *out) {
    size_t per_page = CRIA_PAGE_LEN / block->head.layout->period;
    for (size_t page = 0; page < n_slots; page += CRIA_PAGE_LEN, out += per_page)
        for (size_t i = 0; i < per_page; i += VEC_LANES) {
            vec sum = vec_zero();
            for (size_t h = 0; h < block->n_queries; h++) {
                vec score = vec_max(vec_zero(), vec_load(block->scores + h * CRIA_SPAN_LEN + page + i));
                sum = vec_fma(vec_splat(weights ? weights[h] : 1), score, sum);
            }
            vec_store_up_to(out + i, sum, per_page - i);
        }
}

static void find_best_of_blocks(const float *scores, size_t block_len, size_t n_slots, float *out) {
    for (size_t first = 0; first < n_slots; first += block_len) {
        cria_range slots = {first, cria_min(first + block_len, n_slots)}, vecs = whole_vecs(slots);
        vec best = vec_splat(-INFINITY);
        for (size_t i = vecs.begin; i < vecs.end; i += VEC_LANES)
            best = vec_max(vec_select(lanes_within(slots, i), vec_load(scores + i), best), best);
        *out++ = vec_largest(best);
    }
}

static void score_blocks(const cria_query_block *block, const cria_selection_settings *settings, const float *weights,
                         size_t span, float *out, size_t out_stride) {
    size_t begin = span * CRIA_SPAN_LEN, n_slots = cria_min(CRIA_SPAN_LEN, block->visible[0].end - begin);
    score_keys(block, (cria_range){begin, begin + n_slots});
    out += begin / settings->block_len;
    if (settings->scoring == CRIA_SUM_OF_HEADS)
        sum_heads(block, weights, n_slots, out);
    else
        for (size_t h = 0; h < block->n_queries; h++)
            find_best_of_blocks(block->scores + h * CRIA_SPAN_LEN, settings->block_len, n_slots, out + h * out_stride);
}

const cria_attention_kernels CRIA_THIS_LEVEL(cria_attention_kernels) = {round_queries, attend, merge, scale,
                                                                        score_blocks};

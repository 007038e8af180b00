/* The float64 reference of the operators that read the cache. */
#include "support/reference_node.h"

#include "base/half.h"

#include <math.h>

/* ---- The cache ---- */

static double round_to_half(float x) {
    return cria_f16_to_f32(cria_f32_to_f16(x));
}

/* `x` is one of the numbers from `first` up to `end`, which share a scale. */
static double quantised(double x, const double *first, const double *end, cria_type type) {
    double low = 0, high = 0;
    for (; first < end; first++) low = fmin(low, *first), high = fmax(high, *first);
    if (type == CRIA_TYPE_Q8_0) {
        double scale = round_to_half((float)fmax(high, -low) / 127);
        return scale * nearbyintf((float)(x / scale));
    }
    double scale = round_to_half((float)(high > -low ? high : low) / -8);
    return scale * fmin(nearbyintf((float)(x / scale)), 7);
}

/* A copy of a value as the cache holds it. I16 counts as exact. */
static double *as_cached(const context *c, cria_value x, size_t d_head, cria_type type) {
    size_t len = d_head ? c->n_rows * cria_width(c->graph, x) : 0;
    const double *exact = c->results[x.id];
    double *cached = zeros(len);
    for (size_t i = 0; i < len; i++) {
        size_t first = i - i % d_head % 32, end = cria_min(first + 32, i - i % d_head + d_head);
        switch (type) {
        case CRIA_TYPE_F16: cached[i] = round_to_half((float)exact[i]); break;
        case CRIA_TYPE_BF16: cached[i] = cria_bf16_to_f32(cria_f32_to_bf16((float)exact[i])); break;
        case CRIA_TYPE_Q8_0:
        case CRIA_TYPE_Q4_0: cached[i] = quantised(exact[i], exact + first, exact + end, type); break;
        default: cached[i] = exact[i];
        }
    }
    return cached;
}

typedef struct {
    cria_cache_layer layer;
    double *keys, *values;
} cached_layer;

static const double *input_row(const context *c, size_t input, size_t row) {
    return row_of(c, c->node->inputs[input], row);
}

/* ---- Attention ---- */

static bool mask_allows(const context *c, size_t p, size_t j) {
    cria_mask mask = c->graph->masks[c->node->attention.mask];
    if (j >= (mask.ignores_spans ? p + 1 : c->rows[p].span_end)) return false;
    if (!mask.window) return true;
    if (mask.shape == CRIA_WINDOW_CHUNK) return p / mask.window == j / mask.window;
    return p < j + mask.window && (mask.shape == CRIA_WINDOW_BEHIND || j < p + mask.window);
}

static bool selection_keeps(const context *c, size_t p, size_t h, size_t j) {
    const cria_attention_settings *a = &c->node->attention;
    if (!a->input.selection) return true;
    size_t len = a->selection.n_blocks + 1, n_lists = input_width(c, a->input.selection) / len;
    const double *list = input_row(c, a->input.selection, p) + h / (a->n_heads / n_lists) * len;
    for (size_t i = 0; i < len; i++)
        if ((size_t)list[i] == j / a->selection.block_len) return true;
    return false;
}

static double score(const context *c, const cached_layer *cache, size_t p, size_t h, size_t j, size_t entry) {
    const cria_attention_settings *a = &c->node->attention;
    size_t d_key = cache->layer.d_key, d_value = cache->layer.d_value;
    double s = dot(input_row(c, 0, p) + h * d_key, cache->keys + entry * d_key, d_key);
    if (a->input.latent_queries)
        s += dot(input_row(c, a->input.latent_queries, p) + h * d_value, cache->values + entry * d_value, d_value);
    s *= a->scale;
    if (a->cap > 0) s = a->cap * tanh(s / a->cap);
    size_t extent = a->input.distance_bias ? input_width(c, a->input.distance_bias) / a->n_heads : 0;
    return j <= p && p - j < extent ? s + input_row(c, a->input.distance_bias, p)[h * extent + p - j] : s;
}

static void attend(const context *c, const cached_layer *cache, size_t p, double *out) {
    const cria_attention_settings *a = &c->node->attention;
    cria_cache_layer layer = cache->layer;
    const double *sinks = a->input.row_sinks ? input_row(c, a->input.row_sinks, p) : c->node->weight ? c->weight : NULL;
    for (size_t h = 0; h < a->n_heads; h++, out += layer.d_value) {
        double total = sinks ? exp(sinks[h]) : 0;
        for (size_t j = 0; j < c->n_rows; j++) {
            if (!mask_allows(c, p, j) || !selection_keeps(c, p, h, j)) continue;
            size_t entry = j * layer.n_heads + h / (a->n_heads / layer.n_heads);
            double weight = exp(score(c, cache, p, h, j, entry));
            total += weight;
            for (size_t i = 0; i < layer.d_value; i++) out[i] += weight * cache->values[entry * layer.d_value + i];
        }
        for (size_t i = 0; i < layer.d_value; i++) out[i] /= total;
    }
}

/* ---- Selection ---- */

static double block_score(const context *c, const cached_layer *cache, size_t p, size_t list, size_t block) {
    cria_selection_settings s = c->node->selection;
    size_t d = cache->layer.d_key, first = block * s.block_len, last = first + s.block_len - 1;
    const double *queries = input_row(c, 0, p);
    double result = s.scoring == CRIA_SUM_OF_HEADS ? 0 : -INFINITY;
    if (s.scoring == CRIA_SUM_OF_HEADS)
        for (size_t h = 0; h < s.n_heads; h++)
            result += (c->node->inputs[2].id ? input_row(c, 2, p)[h] : 1) *
                      fmax(0, dot(queries + h * d, cache->keys + last * d, d));
    else
        for (size_t j = first; j <= last && j <= p; j++)
            result = fmax(result, dot(queries + list * d, cache->keys + j * d, d));
    return block + s.n_local_blocks > p / s.block_len ? INFINITY : result;
}

static void select_blocks(const context *c, const cached_layer *cache, size_t p, double *out) {
    cria_selection_settings s = c->node->selection;
    size_t len = s.n_blocks + 1, n_seen = p / s.block_len + 1;
    size_t n_scored = s.scoring == CRIA_SUM_OF_HEADS ? (p + 1) / s.block_len : n_seen;
    double *scores = zeros(n_scored);
    for (size_t list = 0; list * len < c->node->width; list++, out += len) {
        for (size_t block = 0; block < n_scored; block++) scores[block] = block_score(c, cache, p, list, block);
        size_t n_kept = 0;
        for (size_t block = 0; block < n_seen; block++) {
            size_t n_better = 0;
            for (size_t other = 0; block < n_scored && other < n_scored; other++)
                n_better += scores[other] > scores[block] || (scores[other] == scores[block] && other < block);
            if (n_better < s.n_blocks) out[n_kept++] = (double)block;
        }
        while (n_kept < len) out[n_kept++] = CRIA_NO_BLOCK;
    }
    free(scores);
}

void reference_attention(const context *c, cria_type key_type, cria_type value_type, double *out) {
    const cria_node *store = cria_graph_node(c->graph, c->node->inputs[1]);
    cached_layer cache = {.layer = c->graph->cache_layers.data[store->cache_layer]};
    cache.keys = as_cached(c, store->inputs[0], cache.layer.d_key, key_type);
    cache.values = as_cached(c, store->inputs[1], cache.layer.d_value, value_type);
    for (size_t p = 0; p < c->n_rows; p++)
        (c->node->op == CRIA_OP_ATTENTION ? attend : select_blocks)(c, &cache, p, out + p * c->node->width);
    free(cache.keys);
    free(cache.values);
}

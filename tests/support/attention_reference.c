/* The float64 reference of the operators that read the cache. */
#include "support/reference_node.h"

#include "base/half.h"

#include <math.h>

static double round_to_half(float x) {
    return cria_f16_to_f32(cria_f32_to_f16(x));
}

/* A copy of a value as the cache holds it. */
static double *as_cached(const context *c, cria_value x, size_t d_head, cria_type type) {
    size_t len = c->n_rows * cria_width(c->graph, x);
    const double *exact = c->results[x.id];
    double *cached = zeros(len);
    for (size_t i = 0; i < len; i++) {
        cached[i] = type == CRIA_TYPE_F16 ? round_to_half((float)exact[i]) : exact[i];
        if (type != CRIA_TYPE_Q8_0) continue;
        size_t first = i - i % d_head % 32, end = cria_min(first + 32, i - i % d_head + d_head);
        double largest = 0;
        for (size_t j = first; j < end; j++) largest = fmax(largest, fabs(exact[j]));
        double scale = round_to_half((float)largest / 127);
        cached[i] = scale * nearbyintf((float)(exact[i] / scale));
    }
    return cached;
}

void reference_attention(const context *c, cria_type key_type, cria_type value_type, double *out) {
    const cria_node *node = c->node, *store = cria_graph_node(c->graph, node->inputs[1]);
    cria_cache_layer layer = c->graph->cache_layers.data[store->cache_layer];
    bool ignores_spans = c->graph->masks[node->attention.mask].ignores_spans;
    double *keys = as_cached(c, store->inputs[0], layer.d_key, key_type);
    double *values = as_cached(c, store->inputs[1], layer.d_value, value_type);
    for (size_t p = 0; p < c->n_rows; p++)
        for (size_t h = 0; h < node->attention.n_heads; h++, out += layer.d_value) {
            const double *query = row_of(c, node->inputs[0], p) + h * layer.d_key;
            double total = c->node->weight ? exp(c->weight[h]) : 0;
            for (size_t j = 0; j < (ignores_spans ? p + 1 : c->rows[p].span_end); j++) {
                if (layer.window && j + layer.window <= p) continue;
                size_t head = j * layer.n_heads + h / (node->attention.n_heads / layer.n_heads);
                double weight = exp(node->attention.scale * dot(query, keys + head * layer.d_key, layer.d_key));
                total += weight;
                for (size_t i = 0; i < layer.d_value; i++) out[i] += weight * values[head * layer.d_value + i];
            }
            for (size_t i = 0; i < layer.d_value; i++) out[i] /= total;
        }
    free(keys);
    free(values);
}

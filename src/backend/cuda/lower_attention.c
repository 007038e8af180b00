/* The calls that read the cache. */
#include "backend/cuda/lowering.h"

#include "base/span.h"

enum { MAX_PARTIALS = 4096 }; /* Eight rows at 128k positions. A step with more has enough work for each warp. */

void cria_cuda_lower_attention(const lowering *l, const cria_node *node) {
    cria_cuda_layer layer = cria_cuda_layer_at(l->executor, cria_graph_node(l->graph, node->inputs[1]));
    bool in_floats = layer.keys.type == CRIA_TYPE_F32 || layer.values.type == CRIA_TYPE_F32;
    cria_cuda_form form = in_floats ? CRIA_CUDA_AS_IT_IS : CRIA_CUDA_PLAIN_HALVES;
    uint32_t queries = cria_cuda_convert(l, node->inputs[0], node->rows, form, layer.keys.len, CRIA_CUDA_CHUNK_LEN);
    cria_cuda_attention *a = &cria_cuda_program_add_call(l->program, CRIA_CUDA_ATTENTION, node->rows)->attention;
    *a = (cria_cuda_attention){.layer = layer,
                               .form = form,
                               .sinks = weights_of(l, node).weight,
                               .n_heads = (int)node->attention.n_heads,
                               .scale = node->attention.scale,
                               .mask = node->attention.mask};
    cria_cuda_program_read(l->program, &a->queries, queries);
    write_result(l, &a->out, node);

    size_t n_spans = cria_ceil_div(l->executor->options.max_positions, CRIA_CUDA_SPAN_LEN);
    size_t n_rows = cria_min(cria_most_rows(&l->executor->options, node->rows), CRIA_CUDA_MAX_SPLIT_ROWS);
    if (in_floats || n_spans == 1) return;
    a->max_partials = (int)cria_min(n_rows * n_spans, MAX_PARTIALS);
    cria_cuda_program_write(l->program, &a->partials,
                            a->max_partials * node->attention.n_heads * (layer.values.len + 2) * sizeof(float));
}

/* The calls that read the cache. */
#include "backend/cuda/lowering.h"

#include "base/span.h"

enum { MAX_PARTIALS = 4096 }; /* Eight rows at 128k positions. A step with more has enough work for each warp. */

/* Eight rows of 32 heads of 128 at 128k positions take as much. A latent layer's partials are many times as large. */
enum { MAX_LATENT_PARTIAL_BYTES = 64 << 20 };

static void read_optional(const lowering *l, cria_cuda_value *out, const cria_node *node, size_t input) {
    if (input) read_value(l, out, node->inputs[input]);
}

static void reserve_partials(const lowering *l, const cria_node *node, cria_cuda_attention *a) {
    size_t n_spans = cria_ceil_div(l->executor->options.max_positions, CRIA_CUDA_SPAN_LEN);
    size_t n_rows = cria_min(cria_most_rows(&l->executor->options, node->rows), CRIA_CUDA_MAX_SPLIT_ROWS);
    if (a->form == CRIA_CUDA_AS_IT_IS || n_spans == 1) return;
    size_t partial_bytes = (size_t)a->settings.n_heads * (a->layer.values.len + 2) * sizeof(float);
    size_t most =
        a->settings.input.latent_queries ? cria_max(n_spans, MAX_LATENT_PARTIAL_BYTES / partial_bytes) : SIZE_MAX;
    a->max_partials = (int)cria_min(cria_min(n_rows * n_spans, MAX_PARTIALS), most);
    cria_cuda_program_write(l->program, &a->partials, a->max_partials * partial_bytes);
}

static uint32_t prepare_queries(const lowering *l, const cria_node *node, size_t input, cria_cuda_form form, int len) {
    cria_value x = node->inputs[input];
    if (form == CRIA_CUDA_AS_IT_IS) return l->program->buffers[x.id];
    return cria_cuda_convert_to_halves(l, x, node->rows, len, CRIA_CUDA_CHUNK_LEN);
}

void cria_cuda_lower_attention(const lowering *l, const cria_node *node) {
    cria_attention_settings settings = node->attention;
    cria_cuda_layer layer = cria_cuda_layer_at(l->executor, cria_graph_node(l->graph, node->inputs[1]));
    bool in_floats = layer.keys.type == CRIA_TYPE_F32 || layer.values.type == CRIA_TYPE_F32;
    cria_cuda_form form = in_floats ? CRIA_CUDA_AS_IT_IS : CRIA_CUDA_PLAIN_HALVES;
    uint32_t queries = 0, latent_queries = 0;
    if (layer.keys.len) queries = prepare_queries(l, node, 0, form, layer.keys.len);
    if (settings.input.latent_queries)
        latent_queries = prepare_queries(l, node, settings.input.latent_queries, form, layer.values.len);

    cria_cuda_attention *a = &cria_cuda_program_add_call(l->program, CRIA_CUDA_ATTENTION, node->rows)->attention;
    *a = (cria_cuda_attention){.layer = layer,
                               .settings = settings,
                               .form = form,
                               .sinks.data = weights_of(l, node).weight,
                               .tail.width = (int)node->width};
    if (layer.keys.len) cria_cuda_program_read(l->program, &a->queries, queries);
    if (settings.input.latent_queries) cria_cuda_program_read(l->program, &a->latent_queries, latent_queries);
    read_optional(l, &a->sinks, node, settings.input.row_sinks);
    read_optional(l, &a->distance_bias, node, settings.input.distance_bias);
    read_optional(l, &a->selection, node, settings.input.selection);
    write_result(l, &a->out, node);
    reserve_partials(l, node, a);
}

void cria_cuda_lower_selection(const lowering *l, const cria_node *node) {
    cria_cuda_selection *s = &cria_cuda_program_add_call(l->program, CRIA_CUDA_SELECTION, node->rows)->selection;
    size_t most_blocks = cria_ceil_div(l->executor->options.max_positions, node->selection.block_len);
    *s = (cria_cuda_selection){.layer = cria_cuda_layer_at(l->executor, cria_graph_node(l->graph, node->inputs[1])),
                               .settings = node->selection,
                               .most_blocks = (int)most_blocks};
    read_value(l, &s->queries, node->inputs[0]);
    read_value(l, &s->head_weights, node->inputs[2]);
    write_result(l, &s->out, node);
    size_t n_rows = cria_min(cria_most_rows(&l->executor->options, node->rows), CRIA_CUDA_MAX_SELECTING_ROWS);
    cria_cuda_program_write(l->program, &s->scores,
                            n_rows * cria_count_lists(node->selection) * most_blocks * sizeof *s->scores);
}

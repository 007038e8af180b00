#include "backend/cuda/layout.h"

#include "base/half.h"
#include "base/span.h"
#include "quant/blocks.h"
#include "quant/grid_point.h"
#include "quant/outliers.h"

enum { PANEL = CRIA_CUDA_PANEL_LEN, BLOCK = CRIA_CUDA_BLOCK_LEN, FRAGMENT_ROW_BYTES = 32 };

/* ---- Panels ---- */

/* A file's block has in one stretch the codes that suit fragments, if any do, and the rest goes into the head.
 * plugin/unpack.cuh reads these. */
typedef struct {
    size_t first_code;  /* Within a file's block. */
    size_t n_fragments; /* For 256 weights. */
} code_stretch;

static const code_stretch STRETCHES[CRIA_TYPE_COUNT] = {
    [CRIA_TYPE_F16] = {0, 16},
    [CRIA_TYPE_BF16] = {0, 16},
    [CRIA_TYPE_Q4_0] = {offsetof(cria_block_q4_0, codes), 4},
    [CRIA_TYPE_Q4_1] = {offsetof(cria_block_q4_1, codes), 4},
    [CRIA_TYPE_Q5_0] = {offsetof(cria_block_q5_0, codes), 4},
    [CRIA_TYPE_Q5_1] = {offsetof(cria_block_q5_1, codes), 4},
    [CRIA_TYPE_Q8_0] = {offsetof(cria_block_q8_0, codes), 8},
    [CRIA_TYPE_IQ4_NL] = {offsetof(cria_block_q4_0, codes), 4},
    [CRIA_TYPE_MXFP4] = {offsetof(cria_block_mxfp4, codes), 4},
    [CRIA_TYPE_Q2_K] = {offsetof(cria_block_q2_k, codes), 2},
    [CRIA_TYPE_Q3_K] = {offsetof(cria_block_q3_k, high), 3},
    [CRIA_TYPE_Q4_K] = {offsetof(cria_block_q4_k, codes), 4},
    [CRIA_TYPE_Q5_K] = {offsetof(cria_block_q5_k, high), 5},
    [CRIA_TYPE_Q6_K] = {offsetof(cria_block_q6_k, codes), 6},
    [CRIA_TYPE_IQ4_XS] = {offsetof(cria_block_iq4_xs, codes), 4},
    [CRIA_TYPE_TQ1_0] = {offsetof(cria_block_tq1_0, trits), 1},
    [CRIA_TYPE_TQ2_0] = {offsetof(cria_block_tq2_0, codes), 2},
};

typedef struct {
    const uint16_t *points;
    size_t n_points, n_coordinates;
    const int8_t *values;
} grid;

static const grid GRIDS[CRIA_TYPE_COUNT] = {
    [CRIA_TYPE_IQ1_S] = {cria_iq1_grid, CRIA_COUNT(cria_iq1_grid), 8, cria_iq1_values},
    [CRIA_TYPE_IQ1_M] = {cria_iq1_grid, CRIA_COUNT(cria_iq1_grid), 8, cria_iq1_values},
    [CRIA_TYPE_IQ2_XXS] = {cria_iq2_xxs_grid, CRIA_COUNT(cria_iq2_xxs_grid), 8, cria_iq2_values},
    [CRIA_TYPE_IQ2_XS] = {cria_iq2_xs_grid, CRIA_COUNT(cria_iq2_xs_grid), 8, cria_iq2_values},
    [CRIA_TYPE_IQ2_S] = {cria_iq2_s_grid, CRIA_COUNT(cria_iq2_s_grid), 8, cria_iq2_values},
    [CRIA_TYPE_IQ3_XXS] = {cria_iq3_xxs_grid, CRIA_COUNT(cria_iq3_xxs_grid), 4, cria_iq3_xxs_values},
    [CRIA_TYPE_IQ3_S] = {cria_iq3_s_grid, CRIA_COUNT(cria_iq3_s_grid), 4, cria_iq3_s_values},
};

cria_cuda_form cria_cuda_input_form(cria_type type) {
    if (cria_type_is_float(type)) return type == CRIA_TYPE_F32 ? CRIA_CUDA_AS_IT_IS : CRIA_CUDA_HALF_BLOCKS;
    return cria_type_describe(type)->block_len == BLOCK ? CRIA_CUDA_INTEGER_BLOCKS : CRIA_CUDA_INTEGER_RUNS;
}

static size_t count_head_words(cria_type type) {
    if (cria_type_is_float(type)) return 1;
    return cria_ceil_div(cria_type_bytes(type, BLOCK) - STRETCHES[type].n_fragments * FRAGMENT_ROW_BYTES, 4);
}

cria_cuda_format cria_cuda_format_of(cria_type type) {
    size_t n_fragments = STRETCHES[type].n_fragments;
    return (cria_cuda_format){.type = type,
                              .grid_bytes = (int)(GRIDS[type].n_points * GRIDS[type].n_coordinates),
                              .item_bytes =
                                  (int)(n_fragments * CRIA_CUDA_FRAGMENT_BYTES + count_head_words(type) * 4 * PANEL),
                              .n_fragments = (int)n_fragments,
                              .outlier_ratio = cria_outlier_ratio(type)};
}

/* One output's share of an item. No head is larger than a whole block of four-bit codes. */
typedef struct {
    uint8_t codes[BLOCK * sizeof(uint16_t)], head[sizeof(cria_block_q4_k)];
} share;

static void split_blocks(cria_type type, const uint8_t *blocks, size_t len, share *out) {
    const cria_type_info *info = cria_type_describe(type);
    size_t before = STRETCHES[type].first_code;
    size_t code_bytes = STRETCHES[type].n_fragments * FRAGMENT_ROW_BYTES * info->block_len / BLOCK;
    size_t head_bytes = info->block_bytes - code_bytes;
    for (size_t i = 0; i < len / info->block_len; i++, blocks += info->block_bytes) {
        memcpy(out->codes + i * code_bytes, blocks + before, code_bytes);
        memcpy(out->head + i * head_bytes, blocks, before);
        memcpy(out->head + i * head_bytes + before, blocks + before + code_bytes, head_bytes - before);
    }
}

/* This loses only what is 2^21 times smaller than the block's largest weight. Each 16 are reordered so that a lane gets
 * four neighbours, as it does of bytes. */
static void scale_to_halves(cria_type type, const uint8_t *stored, size_t len, share *out) {
    float values[BLOCK];
    uint32_t largest = 0;
    cria_type_decode(type, stored, len, values);
    for (size_t i = 0; i < len; i++) largest = cria_max(largest, cria_f32_bits(values[i]) & 0x7FFFFFFF);
    float scale = cria_f32_from_bits(cria_cuda_half_scale(largest)), inverse = 1 / scale;
    memcpy(out->head, &scale, sizeof scale);
    for (size_t i = 0; i < len; i++) {
        uint16_t half = cria_f32_to_f16(values[i] * inverse);
        size_t place = i / 16 * 16 + i % 4 / 2 * 8 + i % 16 / 4 * 2 + i % 2;
        memcpy(out->codes + place * sizeof half, &half, sizeof half);
    }
}

static void place_share(cria_cuda_format format, const share *from, size_t output, uint8_t *item) {
    size_t n_fragments = format.n_fragments;
    for (size_t word = 0; word < n_fragments * FRAGMENT_ROW_BYTES / 4; word++) {
        size_t fragment = word / 8, lane = output % 8 * 4 + word % 4, place = word / 4 % 2 * 2 + output / 8;
        memcpy(item + fragment * CRIA_CUDA_FRAGMENT_BYTES + 16 * lane + 4 * place, from->codes + 4 * word, 4);
    }
    const uint8_t *word = from->head;
    size_t at = n_fragments * CRIA_CUDA_FRAGMENT_BYTES + 4 * (output % 8 * 2 + output / 8);
    for (; at < (size_t)format.item_bytes; at += 4 * PANEL, word += 4) memcpy(item + at, word, 4);
}

static void pack_panel(const cria_tensor *tensor, size_t part, void *scratch, uint8_t *out) {
    cria_cuda_format format = cria_cuda_format_of(tensor->type);
    size_t n_inputs = tensor->shape[0], n_outputs = tensor->shape[1], n_panels = cria_ceil_div(n_outputs, PANEL);
    size_t slice = part / n_panels, first_output = part % n_panels * PANEL;
    for (size_t output = 0; output < cria_min(PANEL, n_outputs - first_output); output++) {
        const uint8_t *row = cria_tensor_rows(tensor, slice * n_outputs + first_output + output, 1, scratch);
        for (size_t first = 0; first < n_inputs; first += BLOCK) {
            share one = {0};
            (cria_type_is_float(tensor->type) ? scale_to_halves : split_blocks)(
                tensor->type, row + cria_type_bytes(tensor->type, first), cria_min(BLOCK, n_inputs - first), &one);
            place_share(format, &one, output, out + first / BLOCK * format.item_bytes);
        }
    }
}

/* ---- Tensors ---- */

cria_cuda_packing cria_cuda_packing_of(const cria_tensor *tensor, bool as_floats) {
    if (as_floats || tensor->type == CRIA_TYPE_F32)
        return (cria_cuda_packing){tensor, true, 0, cria_tensor_n_rows(tensor), tensor->shape[0] * sizeof(float)};
    cria_cuda_format format = cria_cuda_format_of(tensor->type);
    return (cria_cuda_packing){tensor, false, format.grid_bytes,
                               cria_ceil_div(tensor->shape[1], PANEL) * tensor->shape[2],
                               cria_ceil_div(tensor->shape[0], BLOCK) * format.item_bytes};
}

void cria_cuda_pack_header(const cria_tensor *tensor, uint8_t *out) {
    const grid *g = &GRIDS[tensor->type];
    for (size_t point = 0; point < g->n_points; point++)
        for (size_t i = 0; i < g->n_coordinates; i++)
            *out++ = (uint8_t)g->values[cria_grid_coordinate(g->points[point], g->n_coordinates, i)];
}

void cria_cuda_pack_part(const cria_cuda_packing *packing, size_t part, void *scratch, uint8_t *out) {
    const cria_tensor *tensor = packing->tensor;
    if (packing->as_floats)
        cria_tensor_decode(tensor, part, 0, tensor->shape[0], (float *)out);
    else
        pack_panel(tensor, part, scratch, memset(out, 0, packing->part_bytes));
}

/* ---- Pages ---- */

static cria_cuda_plane add_plane(size_t *head_bytes, cria_type type, size_t len, size_t least_chunks) {
    /* Tensor cores have no 16-bit integers, and the oldest no BF16. */
    if (type == CRIA_TYPE_I16 || type == CRIA_TYPE_BF16) type = CRIA_TYPE_F16;
    size_t n_chunks = cria_max(cria_ceil_div(len, CRIA_CUDA_CHUNK_LEN), least_chunks);
    cria_cuda_plane plane = {type, (int)len, (int)n_chunks, *head_bytes};
    *head_bytes += CRIA_PAGE_LEN * cria_type_bytes(type, n_chunks * CRIA_CUDA_CHUNK_LEN);
    return plane;
}

cria_cuda_layer cria_cuda_layer_of(cria_cache_layer layer, cria_type key_type, cria_type value_type) {
    cria_cuda_layer laid = {.pool = cria_pool_for_window(layer.window), .n_heads = (int)layer.n_heads};
    laid.keys = add_plane(&laid.head_bytes, key_type, layer.d_key, 1); /* For faults, as pages.cuh explains. */
    laid.values = add_plane(&laid.head_bytes, value_type, layer.d_value, 0);
    return laid;
}

size_t cria_cuda_page_bytes(const cria_graph *graph, cria_page_pool pool, cria_type key_type, cria_type value_type) {
    size_t page_bytes = 0;
    for (size_t i = 0; i < graph->cache_layers.len; i++) {
        cria_cuda_layer layer = cria_cuda_layer_of(graph->cache_layers.data[i], key_type, value_type);
        if (layer.pool == pool) page_bytes += layer.n_heads * layer.head_bytes;
    }
    return page_bytes;
}

#include "backend/cuda/layout.h"

#include "base/half.h"
#include "base/span.h"
#include "quant/blocks.h"

enum { PANEL = CRIA_CUDA_PANEL_LEN, BLOCK = CRIA_CUDA_BLOCK_LEN, FRAGMENT_ROW_BYTES = 32 };

/* ---- Panels ---- */

/* A file's block has its codes in one stretch, and the rest goes into the head. plugin/types.cuh reads these. */
typedef struct {
    cria_cuda_form form;
    size_t first_code;              /* Within a file's block. */
    size_t n_fragments, head_bytes; /* For 256 weights. */
} panel_type;

static const panel_type PANEL_TYPES[CRIA_TYPE_COUNT] = {
    [CRIA_TYPE_F16] = {CRIA_CUDA_HALF_BLOCKS, 0, 16, 4},
    [CRIA_TYPE_BF16] = {CRIA_CUDA_HALF_BLOCKS, 0, 16, 4},
    [CRIA_TYPE_Q4_0] = {CRIA_CUDA_INTEGER_RUNS, offsetof(cria_block_q4_0, codes), 4, 16},
    [CRIA_TYPE_Q5_0] = {CRIA_CUDA_INTEGER_RUNS, offsetof(cria_block_q5_0, codes), 4, 48},
    [CRIA_TYPE_Q8_0] = {CRIA_CUDA_INTEGER_RUNS, offsetof(cria_block_q8_0, codes), 8, 16},
    [CRIA_TYPE_IQ4_NL] = {CRIA_CUDA_INTEGER_RUNS, offsetof(cria_block_q4_0, codes), 4, 16},
    [CRIA_TYPE_MXFP4] = {CRIA_CUDA_INTEGER_RUNS, offsetof(cria_block_mxfp4, codes), 4, 8},
    [CRIA_TYPE_Q4_K] = {CRIA_CUDA_INTEGER_BLOCKS, offsetof(cria_block_q4_k, codes), 4, 16},
    [CRIA_TYPE_Q5_K] = {CRIA_CUDA_INTEGER_BLOCKS, offsetof(cria_block_q5_k, high), 5, 16},
    [CRIA_TYPE_Q6_K] = {CRIA_CUDA_INTEGER_BLOCKS, offsetof(cria_block_q6_k, codes), 6, 20},
    [CRIA_TYPE_IQ4_XS] = {CRIA_CUDA_INTEGER_BLOCKS, offsetof(cria_block_iq4_xs, codes), 4, 8},
};

bool cria_cuda_has_panels(cria_type type) {
    return PANEL_TYPES[type].n_fragments > 0;
}

cria_cuda_form cria_cuda_input_form(cria_type type) {
    return PANEL_TYPES[type].form;
}

static size_t item_bytes(const panel_type *type) {
    return type->n_fragments * CRIA_CUDA_FRAGMENT_BYTES + PANEL * type->head_bytes;
}

/* One output's share of an item. */
typedef struct {
    uint8_t codes[BLOCK * sizeof(uint16_t)], head[48];
} share;

static void split_blocks(cria_type type, const uint8_t *blocks, size_t len, share *out) {
    const cria_type_info *info = cria_type_describe(type);
    size_t before = PANEL_TYPES[type].first_code;
    size_t code_bytes = PANEL_TYPES[type].n_fragments * FRAGMENT_ROW_BYTES * info->block_len / BLOCK;
    size_t head_bytes = info->block_bytes - code_bytes;
    for (size_t i = 0; i < len / info->block_len; i++, blocks += info->block_bytes) {
        memcpy(out->codes + i * code_bytes, blocks + before, code_bytes);
        memcpy(out->head + i * head_bytes, blocks, before);
        memcpy(out->head + i * head_bytes + before, blocks + before + code_bytes, head_bytes - before);
    }
}

/* This loses only what is 2^21 times smaller than the block's largest weight. */
static void scale_to_halves(cria_type type, const uint8_t *stored, size_t len, share *out) {
    float values[BLOCK];
    uint32_t largest = 0;
    cria_type_decode(type, stored, len, values);
    for (size_t i = 0; i < len; i++) largest = cria_max(largest, cria_f32_bits(values[i]) & 0x7FFFFFFF);
    float scale = cria_f32_from_bits(cria_cuda_half_scale(largest)), inverse = 1 / scale;
    memcpy(out->head, &scale, sizeof scale);
    for (size_t i = 0; i < len; i++) {
        uint16_t half = cria_f32_to_f16(values[i] * inverse);
        memcpy(out->codes + i * sizeof half, &half, sizeof half);
    }
}

static void place_share(const panel_type *type, const share *from, size_t output, uint8_t *item) {
    for (size_t word = 0; word < type->n_fragments * FRAGMENT_ROW_BYTES / 4; word++) {
        size_t fragment = word / 8, lane = output % 8 * 4 + word % 4, place = word / 4 % 2 * 2 + output / 8;
        memcpy(item + fragment * CRIA_CUDA_FRAGMENT_BYTES + 16 * lane + 4 * place, from->codes + 4 * word, 4);
    }
    memcpy(item + type->n_fragments * CRIA_CUDA_FRAGMENT_BYTES + output * type->head_bytes, from->head,
           type->head_bytes);
}

static void pack_panel(const cria_tensor *tensor, size_t part, void *scratch, uint8_t *out) {
    const panel_type *type = &PANEL_TYPES[tensor->type];
    size_t n_inputs = tensor->shape[0], n_outputs = tensor->shape[1], n_panels = cria_ceil_div(n_outputs, PANEL);
    size_t slice = part / n_panels, first_output = part % n_panels * PANEL;
    for (size_t output = 0; output < cria_min(PANEL, n_outputs - first_output); output++) {
        const uint8_t *row = cria_tensor_rows(tensor, slice * n_outputs + first_output + output, 1, scratch);
        for (size_t first = 0; first < n_inputs; first += BLOCK) {
            share one = {0};
            (type->form == CRIA_CUDA_HALF_BLOCKS ? scale_to_halves : split_blocks)(
                tensor->type, row + cria_type_bytes(tensor->type, first), cria_min(BLOCK, n_inputs - first), &one);
            place_share(type, &one, output, out + first / BLOCK * item_bytes(type));
        }
    }
}

/* ---- Tensors ---- */

cria_cuda_packing cria_cuda_packing_of(const cria_tensor *tensor, bool as_floats) {
    cria_cuda_packing packing = {tensor, as_floats, .n_parts = cria_tensor_n_rows(tensor)};
    if (as_floats) {
        packing.part_bytes = tensor->shape[0] * sizeof(float);
    } else if (cria_cuda_has_panels(tensor->type)) {
        packing.n_parts = cria_ceil_div(tensor->shape[1], PANEL) * tensor->shape[2];
        packing.part_bytes = cria_ceil_div(tensor->shape[0], BLOCK) * item_bytes(&PANEL_TYPES[tensor->type]);
    } else {
        packing.header_bytes = sizeof(cria_cuda_plain_matrix);
        packing.part_bytes = cria_tensor_row_bytes(tensor);
    }
    return packing;
}

void cria_cuda_pack_header(const cria_tensor *tensor, cria_cuda_plain_matrix *out) {
    static const struct {
        const int8_t *values;
        const uint16_t *grid;
        size_t grid_bytes;
    } tables[CRIA_TYPE_COUNT] = {
        [CRIA_TYPE_NVFP4] = {cria_fp4_values, NULL, 0},
        [CRIA_TYPE_IQ1_S] = {cria_iq1_values, cria_iq1_grid, sizeof cria_iq1_grid},
        [CRIA_TYPE_IQ1_M] = {cria_iq1_values, cria_iq1_grid, sizeof cria_iq1_grid},
        [CRIA_TYPE_IQ2_XXS] = {cria_iq2_values, cria_iq2_xxs_grid, sizeof cria_iq2_xxs_grid},
        [CRIA_TYPE_IQ2_XS] = {cria_iq2_values, cria_iq2_xs_grid, sizeof cria_iq2_xs_grid},
        [CRIA_TYPE_IQ2_S] = {cria_iq2_values, cria_iq2_s_grid, sizeof cria_iq2_s_grid},
        [CRIA_TYPE_IQ3_XXS] = {cria_iq3_xxs_values, cria_iq3_xxs_grid, sizeof cria_iq3_xxs_grid},
        [CRIA_TYPE_IQ3_S] = {cria_iq3_s_values, cria_iq3_s_grid, sizeof cria_iq3_s_grid},
    };
    cria_type type = tensor->type;
    *out = (cria_cuda_plain_matrix){.row_bytes = cria_tensor_row_bytes(tensor), .type = type};
    if (tables[type].values) memcpy(out->values, tables[type].values, sizeof out->values);
    if (tables[type].grid) memcpy(out->grid, tables[type].grid, tables[type].grid_bytes);
}

void cria_cuda_pack_part(const cria_cuda_packing *packing, size_t part, void *scratch, uint8_t *out) {
    const cria_tensor *tensor = packing->tensor;
    if (packing->as_floats)
        cria_tensor_decode(tensor, part, 0, tensor->shape[0], (float *)out);
    else if (cria_cuda_has_panels(tensor->type))
        pack_panel(tensor, part, scratch, memset(out, 0, packing->part_bytes));
    else
        memcpy(out, cria_tensor_rows(tensor, part, 1, scratch), packing->part_bytes);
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

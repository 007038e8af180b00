/* Moves the bytes of a tensor's blocks into panels, and back. kernels/product_tile.h describes the layout. */
#include "backend/cpu/kernels/product.h"
#include "base/span.h"

enum { PART_BYTES = 2 << 20, MAX_BLOCK_BYTES = 256 };

/* A block's fields are 4-byte words, apart from some narrower ones at its start or its end. */
typedef struct {
    cria_type type;
    size_t block_len, block_bytes;
    size_t words_begin, words_end;
    size_t narrow_bytes; /* Of each narrower field. */
} block_layout;

static block_layout layout_of(cria_type type) {
    const cria_type_info *info = cria_type_describe(type);
    size_t size = info->block_bytes, odd = size % 4;
    block_layout layout = {type, info->block_len, size, odd, size, odd == 1 ? 1 : 2};
    switch (type) {
    case CRIA_TYPE_Q4_1:
    case CRIA_TYPE_Q5_1:
    case CRIA_TYPE_Q4_K:
    case CRIA_TYPE_Q5_K:
    case CRIA_TYPE_IQ4_XS: layout.words_begin = 4; break;
    case CRIA_TYPE_Q2_K: layout.words_end -= 4; break;
    case CRIA_TYPE_Q3_K:
    case CRIA_TYPE_Q6_K:
    case CRIA_TYPE_TQ1_0:
    case CRIA_TYPE_TQ2_0: layout.words_begin = 0, layout.words_end -= 2; break;
    default: break;
    }
    return layout;
}

static size_t field_bytes(const block_layout *layout, size_t offset) {
    return offset >= layout->words_begin && offset < layout->words_end ? 4 : layout->narrow_bytes;
}

/* Where a field starts in its strip. */
static size_t field_start(const block_layout *layout, size_t offset) {
    return CRIA_STRIP_ROWS * (layout->type == CRIA_TYPE_Q6_K ? cria_q6_k_place(offset) : offset);
}

/* Where the strip of a row's first block starts in its panel. */
static size_t strip_offset(const block_layout *layout, size_t row) {
    return row / CRIA_STRIP_ROWS * CRIA_STRIP_ROWS * layout->block_bytes;
}

static inline __attribute__((always_inline)) void interleave_field(const uint8_t *field, size_t size, size_t n_rows,
                                                                   size_t row_bytes, uint8_t *out) {
#pragma GCC unroll 16
    for (size_t row = 0; row < n_rows; row++) memcpy(out + row * size, field + row * row_bytes, size);
}

/* Writes the strips of up to 16 rows. */
static void interleave(const block_layout *layout, const uint8_t *rows, size_t n_rows, size_t row_bytes, uint8_t *out) {
    bool full = n_rows == CRIA_STRIP_ROWS;
    for (size_t block = 0; block < row_bytes; block += layout->block_bytes) {
        for (size_t offset = 0, size; offset < layout->block_bytes; offset += size) {
            const uint8_t *from = rows + block + offset;
            uint8_t *to = out + CRIA_PANEL_ROWS * block + field_start(layout, offset);
            size = field_bytes(layout, offset);
            /* The usual cases get copies of a constant size. */
            if (full && size == 4)
                interleave_field(from, 4, CRIA_STRIP_ROWS, row_bytes, to);
            else if (full && size == 2)
                interleave_field(from, 2, CRIA_STRIP_ROWS, row_bytes, to);
            else
                interleave_field(from, size, n_rows, row_bytes, to);
        }
    }
}

/* Exchanges the bits under `mask` with those that lie `distance` above them. */
static uint32_t swap_bits(uint32_t word, uint32_t mask, unsigned distance) {
    uint32_t differences = (word ^ word >> distance) & mask;
    return word ^ differences ^ differences << distance;
}

/* Q1_0 and Q2_0 have the four codes of a quad side by side, and a product wants one in each byte. Moving them here
 * leaves it a shift and a mask. The same moves put them back. `blocks` are of `n_rows` rows each. */
static void deal_quads(const block_layout *layout, uint8_t *blocks, size_t n_blocks, size_t n_rows) {
    if (layout->type != CRIA_TYPE_Q1_0 && layout->type != CRIA_TYPE_Q2_0) return;
    for (size_t block = 0; block < n_blocks; block++, blocks += n_rows * layout->block_bytes)
        for (size_t at = n_rows * layout->words_begin; at < n_rows * layout->words_end; at += sizeof(uint32_t)) {
            uint32_t word;
            memcpy(&word, blocks + at, sizeof word);
            word = layout->type == CRIA_TYPE_Q1_0 ? swap_bits(swap_bits(word, 0x00AA00AA, 7), 0x0000CCCC, 14)
                                                  : swap_bits(swap_bits(word, 0x00CC00CC, 6), 0x0000F0F0, 12);
            memcpy(blocks + at, &word, sizeof word);
        }
}

void cria_matrix_pack_range(const cria_tensor *tensor, size_t slice, size_t first_panel, size_t n_panels, void *scratch,
                            uint8_t *out) {
    block_layout layout = layout_of(tensor->type);
    size_t row_bytes = cria_tensor_row_bytes(tensor), n_outputs = tensor->shape[1];
    for (size_t panel = first_panel; panel < first_panel + n_panels; panel++, out += CRIA_PANEL_ROWS * row_bytes) {
        size_t first = panel * CRIA_PANEL_ROWS, n_rows = cria_min(CRIA_PANEL_ROWS, n_outputs - first);
        if (n_rows < CRIA_PANEL_ROWS) memset(out, 0, CRIA_PANEL_ROWS * row_bytes);
        for (size_t row = 0; row < n_rows; row += CRIA_STRIP_ROWS) {
            size_t n = cria_min(CRIA_STRIP_ROWS, n_rows - row);
            const uint8_t *rows = cria_tensor_rows(tensor, slice * n_outputs + first + row, n, scratch);
            interleave(&layout, rows, n, row_bytes, out + strip_offset(&layout, row));
        }
        deal_quads(&layout, out, CRIA_PANEL_ROWS / CRIA_STRIP_ROWS * row_bytes / layout.block_bytes, CRIA_STRIP_ROWS);
    }
}

static size_t panels_per_part(const cria_matrix *matrix) {
    return cria_ceil_div(PART_BYTES, matrix->panel_bytes);
}

size_t cria_matrix_n_parts(const cria_matrix *matrix) {
    return matrix->n_slices * cria_ceil_div(matrix->n_panels, panels_per_part(matrix));
}

void cria_matrix_pack_part(const cria_matrix *matrix, const cria_tensor *tensor, size_t part, void *scratch) {
    size_t most = panels_per_part(matrix), parts_per_slice = cria_ceil_div(matrix->n_panels, most);
    size_t slice = part / parts_per_slice, first = part % parts_per_slice * most;
    cria_matrix_pack_range(tensor, slice, first, cria_min(most, matrix->n_panels - first), scratch,
                           cria_matrix_panel(matrix, slice, first));
}

void cria_matrix_gather(const cria_matrix *matrix, size_t output, float *out) {
    block_layout layout = layout_of(matrix->type);
    const uint8_t *panel = cria_matrix_panel(matrix, 0, output / CRIA_PANEL_ROWS);
    const uint8_t *from = panel + strip_offset(&layout, output % CRIA_PANEL_ROWS);
    size_t row = output % CRIA_STRIP_ROWS;
    for (size_t i = 0; i < matrix->n_inputs; i += layout.block_len, from += CRIA_PANEL_ROWS * layout.block_bytes) {
        uint8_t block[MAX_BLOCK_BYTES];
        for (size_t offset = 0, size; offset < layout.block_bytes; offset += size) {
            size = field_bytes(&layout, offset);
            memcpy(block + offset, from + field_start(&layout, offset) + row * size, size);
        }
        deal_quads(&layout, block, 1, 1);
        cria_type_decode(matrix->type, block, layout.block_len, out + i);
    }
}

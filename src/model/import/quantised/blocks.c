/* Moving a folder's codes into GGUF's blocks, without rounding a weight again. */
#include "format/fp8.h"
#include "model/import/derive.h"
#include "model/import/quantised/scaled.h"
#include "quant/encode.h"

/* A piece is most models' whole row, since sorted columns come from all over it. */
enum { BLOCK_LEN = 32, HALF_BLOCK = BLOCK_LEN / 2, PIECE = 32 << 10 };

/* ---- Whole numbers ---- */

static void pack_nibbles(const int8_t *restrict codes, int shift, uint8_t *restrict out) {
    for (size_t i = 0; i < HALF_BLOCK; i++)
        out[i] = (uint8_t)(((codes[i] + shift) & 15) | ((codes[HALF_BLOCK + i] + shift) & 15) << 4);
}

static void pack_block(cria_type type, const int8_t *restrict codes, float scale, int zero, void *restrict out) {
    if (type == CRIA_TYPE_Q4_0) {
        cria_block_q4_0 *b = out;
        cria_store_f16(b->d, scale);
        pack_nibbles(codes, 8 - zero, b->codes);
    } else if (type == CRIA_TYPE_Q4_1) {
        cria_block_q4_1 *b = out;
        cria_store_f16(b->m, -cria_store_f16(b->d, scale) * (float)(8 + zero));
        pack_nibbles(codes, 8, b->codes);
    } else {
        cria_block_q8_0 *b = out;
        cria_store_f16(b->d, scale);
        for (size_t i = 0; i < BLOCK_LEN; i++) b->codes[i] = (int8_t)(codes[i] - zero);
    }
}

static void read_integer_blocks(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const cria_scaled *m = cria_scaled_of(tensor->state);
    size_t block_bytes = cria_type_bytes(tensor->type, BLOCK_LEN);
    uint8_t *block = out;
    int8_t codes[PIECE];
    float scales[PIECE / BLOCK_LEN], zeros[PIECE / BLOCK_LEN];
    for (size_t at = first; at < first + len; at += PIECE) {
        size_t n = cria_min(PIECE, first + len - at), skipped = at % m->group_len;
        cria_tensor_read(m->codes, row, at, n, codes);
        cria_read_groups(m, row, at / m->group_len, cria_ceil_div(skipped + n, m->group_len), scales, zeros);
        for (size_t i = 0; i < n; i += BLOCK_LEN, block += block_bytes) {
            size_t group = (skipped + i) / m->group_len;
            pack_block(tensor->type, codes + i, scales[group], (int)zeros[group], block);
        }
    }
}

/* A code less its zero needs one bit more than either. False if there is no type for that. */
static bool choose_integer_type(const cria_scaled *m, cria_type *out) {
    size_t bits = m->bits + (m->zeros != NULL);
    *out = bits <= 4 ? CRIA_TYPE_Q4_0 : m->bits == 4 ? CRIA_TYPE_Q4_1 : CRIA_TYPE_Q8_0;
    return m->bits > 0 && bits <= 8 && m->group_len % BLOCK_LEN == 0 && !m->places;
}

/* ---- FP4 ---- */

/* A stored byte holds two neighbouring codes. In GGUF, byte j of a group holds code j of each half. */
static inline void deal_nibbles(const uint8_t *restrict pairs, size_t group_len, uint8_t *restrict out) {
    size_t half = group_len / 4;
    for (size_t i = 0; i < half; i++) {
        out[2 * i] = (uint8_t)((pairs[i] & 0x0F) | pairs[half + i] << 4);
        out[2 * i + 1] = (uint8_t)(pairs[i] >> 4 | (pairs[half + i] & 0xF0));
    }
}

static void pack_fp4(cria_type type, const uint8_t *pairs, const uint8_t *scales, size_t n_groups, void *out) {
    for (size_t group = 0; group < n_groups; group++) {
        if (type == CRIA_TYPE_MXFP4) {
            cria_block_mxfp4 *b = (cria_block_mxfp4 *)out + group;
            b->exponent[0] = scales[group];
            deal_nibbles(pairs + 16 * group, 32, b->codes);
        } else {
            cria_block_nvfp4 *b = (cria_block_nvfp4 *)out + group / 4;
            b->scales[group % 4] = scales[group];
            deal_nibbles(pairs + 8 * group, 16, b->codes + group % 4 * 8);
        }
    }
}

static void read_fp4_blocks(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const cria_scaled *m = cria_scaled_of(tensor->state);
    const cria_tensor *scale_bytes = cria_fp8_bytes(m->scales, tensor->type == CRIA_TYPE_MXFP4 ? CRIA_E8M0 : CRIA_E4M3);
    uint8_t pairs[PIECE / 2], scales[PIECE / 16];
    for (size_t done = 0; done < len; done += PIECE) {
        size_t n = cria_min(PIECE, len - done), at = first + done;
        cria_tensor_read(m->fp4, row, at / 2, n / 2, pairs);
        cria_tensor_read(scale_bytes, row, at / m->group_len, n / m->group_len, scales);
        pack_fp4(tensor->type, pairs, scales, n / m->group_len, (uint8_t *)out + cria_type_bytes(tensor->type, done));
    }
}

/* ---- Either ---- */

static const cria_tensor *values_source(const cria_tensor *tensor, size_t index) {
    return index == 0 ? tensor->state : NULL;
}

const cria_tensor *cria_scaled_blocks(cria_importer *im, const cria_tensor *values) {
    static const cria_derivation integers = {read_integer_blocks, values_source},
                                 fp4 = {read_fp4_blocks, values_source};
    const cria_scaled *m = cria_scaled_of(values);
    if (!m) return NULL;
    cria_type type = m->group_len == 32 ? CRIA_TYPE_MXFP4 : CRIA_TYPE_NVFP4;
    if (!m->fp4 && !choose_integer_type(m, &type)) return NULL;
    if (values->shape[0] % cria_type_describe(type)->block_len != 0) return NULL;
    cria_tensor *blocks = cria_import_alloc(im, 1, sizeof *blocks);
    if (!blocks) return NULL;
    *blocks = cria_tensor_like(values, m->fp4 ? &fp4 : &integers, values);
    blocks->type = type;
    return blocks;
}

const cria_tensor *cria_sorted_blocks(cria_importer *im, const cria_tensor *values) {
    const cria_scaled *m = cria_scaled_of(values);
    size_t len = values->shape[0], *columns = m && m->places ? cria_import_alloc(im, len, sizeof *columns) : NULL;
    if (!columns) return NULL;
    for (size_t i = 0; i < len; i++) columns[m->places[i]] = i;
    cria_scaled sorted = *m;
    sorted.codes = cria_gather(im, m->codes, CRIA_ALONG_ROW, columns, len);
    sorted.places = NULL;
    values = cria_scaled_values(im, values->name, sorted);
    return values ? cria_scaled_blocks(im, values) : NULL;
}

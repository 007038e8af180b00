#include "model/import/quantised/unpack.h"

typedef struct {
    cria_tensor tensor;
    const cria_tensor *words;
    cria_packing packing;
} unpacked;

/* The number in the lowest bits. */
static int8_t centred(cria_packing packing, uint32_t word) {
    return (int8_t)((int)((word + packing.is_one_too_small) & ((1U << packing.bits) - 1)) - (1 << (packing.bits - 1)));
}

enum { STRETCH_LEN = 32 };

/* Nearly every model's codes, in a loop that the compiler can vectorise. */
static void split_nibbles(const uint8_t *restrict pairs, int8_t *restrict out) {
    for (size_t i = 0; i < STRETCH_LEN / 2; i++) {
        out[2 * i] = (int8_t)((pairs[i] & 15) - 8);
        out[2 * i + 1] = (int8_t)((pairs[i] >> 4) - 8);
    }
}

static void split_bytes(cria_packing packing, const uint8_t *bytes, size_t first_bit, size_t len, int8_t *out) {
    size_t i = 0;
    if (packing.bits == 4 && !packing.is_one_too_small && first_bit % 8 == 0)
        for (; i + STRETCH_LEN <= len; i += STRETCH_LEN) split_nibbles(bytes + first_bit / 8 + i / 2, out + i);
    for (size_t bit = first_bit + i * packing.bits; i < len; i++, bit += packing.bits)
        out[i] = centred(packing, (bytes[bit / 8] | (uint32_t)bytes[(bit + packing.bits - 1) / 8] << 8) >> bit % 8);
}

static void read_along(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const unpacked *u = tensor->state;
    size_t bits = u->packing.bits, word_bits = 8 * cria_type_bytes(u->words->type, 1);
    uint8_t bytes[CRIA_TENSOR_PIECE + sizeof(uint32_t)];
    for (size_t done = 0; done < len; done += CRIA_TENSOR_PIECE) {
        size_t n = cria_min(CRIA_TENSOR_PIECE, len - done), bit = (first + done) * bits;
        cria_tensor_read(u->words, row, bit / word_bits, cria_ceil_div(bit % word_bits + n * bits, word_bits), bytes);
        split_bytes(u->packing, bytes, bit % word_bits, n, (int8_t *)out + done);
    }
}

static void read_across(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const unpacked *u = tensor->state;
    cria_packing packing = u->packing;
    size_t place = row % packing.len;
    if (packing.has_evens_first) place = place / 8 * 8 + place % 2 * 4 + place % 8 / 2;
    size_t word_row = row / packing.len * u->words->shape[1] + place * packing.bits / 32;
    size_t shift = place * packing.bits % 32;
    uint32_t words[CRIA_TENSOR_PIECE], next[CRIA_TENSOR_PIECE];
    for (size_t done = 0; done < len; done += CRIA_TENSOR_PIECE) {
        size_t n = cria_min(CRIA_TENSOR_PIECE, len - done);
        int8_t *to = (int8_t *)out + done;
        cria_tensor_read(u->words, word_row, first + done, n, words);
        if (shift + packing.bits <= 32) {
            for (size_t i = 0; i < n; i++) to[i] = centred(packing, words[i] >> shift);
        } else {
            cria_tensor_read(u->words, word_row + 1, first + done, n, next);
            for (size_t i = 0; i < n; i++) to[i] = centred(packing, words[i] >> shift | next[i] << (32 - shift));
        }
    }
}

static const cria_tensor *words_source(const cria_tensor *tensor, size_t index) {
    return index == 0 ? ((const unpacked *)tensor->state)->words : NULL;
}

const cria_tensor *cria_unpack(cria_importer *im, const cria_tensor *words, cria_packing packing) {
    static const cria_derivation by_axis[] = {
        [CRIA_ALONG_ROW] = {read_along, words_source}, [CRIA_ACROSS_ROWS] = {read_across, words_source}};
    unpacked *u = cria_import_alloc(im, 1, sizeof *u);
    if (!u) return words;
    *u = (unpacked){cria_tensor_like(words, &by_axis[packing.axis], u), words, packing};
    u->tensor.type = CRIA_TYPE_I8;
    u->tensor.shape[packing.axis] = packing.len;
    return &u->tensor;
}

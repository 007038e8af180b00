#include "format/fp8.h"

#include "base/half.h"
#include "base/span.h"

#include <math.h>
#include <pthread.h>

static uint16_t widened[CRIA_FP8_COUNT][256];

static void fill_tables(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        /* Moved into a half, an E4M3 is 256 times too small. It has no infinity, and one NaN of each sign. */
        float e4m3 = cria_f16_to_f32((uint16_t)((byte & 0x80) << 8 | (byte & 0x7F) << 7)) * 256;
        widened[CRIA_E4M3][byte] = cria_f32_to_bf16((byte & 0x7F) == 0x7F ? NAN : e4m3);
        widened[CRIA_E5M2][byte] = cria_f32_to_bf16(cria_f16_to_f32((uint16_t)(byte << 8)));
        widened[CRIA_E8M0][byte] = cria_f32_to_bf16(byte == 0xFF ? NAN : ldexpf(1, (int)byte - 127));
    }
}

static const cria_derivation WIDENINGS[CRIA_FP8_COUNT];

static void read_widened(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const uint16_t *table = widened[tensor->derivation - WIDENINGS];
    /* The bytes go into the second half, where each is read before a wider number covers it. */
    uint8_t *to = out, *bytes = to + len;
    cria_tensor_read(tensor->state, 0, row * tensor->shape[0] + first, len, bytes);
    for (size_t i = 0; i < len; i++) memcpy(to + i * sizeof *table, &table[bytes[i]], sizeof *table);
}

static const cria_tensor *bytes_source(const cria_tensor *tensor, size_t index) {
    return index == 0 ? tensor->state : NULL;
}

/* A tensor's place in this list is its format. */
static const cria_derivation WIDENINGS[CRIA_FP8_COUNT] = {
    {read_widened, bytes_source}, {read_widened, bytes_source}, {read_widened, bytes_source}};

cria_tensor cria_fp8_tensor(const cria_tensor *bytes, cria_fp8 format) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);
    cria_tensor tensor = cria_tensor_like(bytes, &WIDENINGS[format], bytes);
    tensor.type = CRIA_TYPE_BF16;
    return tensor;
}

const cria_tensor *cria_fp8_bytes(const cria_tensor *tensor, cria_fp8 format) {
    return tensor->derivation == &WIDENINGS[format] ? tensor->state : NULL;
}

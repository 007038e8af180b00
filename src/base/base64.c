#include "base/base64.h"

size_t cria_base64_decode(cria_str text, uint8_t *out) {
    static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint8_t places[256] = {['-'] = 63, ['_'] = 64}; /* In the alphabet, from 1. These two are of the one for URLs. */
    for (uint8_t i = 0; i < 64; i++) places[(uint8_t)alphabet[i]] = i + 1;
    size_t len = 0, n_digits = 0;
    uint32_t bits = 0;
    for (size_t i = 0; i < text.len && text.data[i] != '='; i++) {
        if (text.data[i] == '\n' || text.data[i] == '\r') continue;
        uint32_t place = places[(uint8_t)text.data[i]];
        if (!place) return SIZE_MAX;
        bits = bits << 6 | (place - 1);
        size_t phase = n_digits++ % 4;
        if (phase) out[len++] = (uint8_t)(bits >> (6 - 2 * phase));
    }
    return len;
}

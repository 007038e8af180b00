#include "text/base64.h"

#include <string.h>

size_t cria_base64_decode(cria_str text, uint8_t *out) {
    static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t len = 0, n_digits = 0;
    uint32_t bits = 0;
    for (size_t i = 0; i < text.len && text.data[i] != '='; i++) {
        if (text.data[i] == '\n' || text.data[i] == '\r') continue;
        const char *digit = memchr(alphabet, text.data[i], sizeof alphabet - 1);
        if (!digit) return SIZE_MAX;
        bits = bits << 6 | (uint32_t)(digit - alphabet);
        size_t place = n_digits++ % 4;
        if (place) out[len++] = (uint8_t)(bits >> (6 - 2 * place));
    }
    return len;
}

#include "text/grammar/take.h"

#include "base/span.h"

#include <utf8proc.h>

uint32_t cria_take_char(cria_str *text) {
    int32_t code_point;
    utf8proc_ssize_t len = utf8proc_iterate((const uint8_t *)text->data, text->len, &code_point);
    *text = cria_str_slice(*text, len, text->len);
    return code_point;
}

bool cria_take(cria_str *text, const char *prefix) {
    if (!cria_str_starts_with(*text, cria_str_of(prefix))) return false;
    *text = cria_str_slice(*text, strlen(prefix), text->len);
    return true;
}

static unsigned digit_value(char c) {
    if (c >= '0' && c <= '9') return c - '0';
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10 : 16;
}

bool cria_take_number(cria_str *text, unsigned base, size_t min_digits, size_t max_digits, uint32_t *value) {
    size_t n_digits = 0;
    for (*value = 0; n_digits < cria_min(max_digits, text->len) && digit_value(text->data[n_digits]) < base; n_digits++)
        *value = cria_min((size_t)*value * base + digit_value(text->data[n_digits]), CRIA_UNLIMITED - 1);
    *text = cria_str_slice(*text, n_digits, text->len);
    return n_digits >= min_digits;
}

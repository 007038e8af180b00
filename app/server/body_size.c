#include "server/body_size.h"

#include "base/span.h"

/* How JPEG, PNG, WebP and GIF files begin. Some writers of JSON escape a slash. */
static bool is_picture(cria_str digits) {
    static const char *const beginnings[] = {"/9j/", "\\/9j\\/", "iVBOR", "UklGR", "R0lGO"};
    for (size_t i = 0; i < CRIA_COUNT(beginnings); i++)
        if (cria_str_starts_with(digits, cria_str_of(beginnings[i]))) return true;
    return false;
}

bool has_too_much_text(cria_str body) {
    size_t n_text_bytes = body.len;
    for (size_t begin = 0, end = 0; end < body.len && n_text_bytes > MAX_BODY_TEXT_BYTES; end++) {
        if (body.data[end] != '"' && body.data[end] != ',' && body.data[end] != ' ') continue;
        if (is_picture(cria_str_slice(body, begin, end))) n_text_bytes -= end - begin;
        begin = end + 1;
    }
    return n_text_bytes > MAX_BODY_TEXT_BYTES;
}

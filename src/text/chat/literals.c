#include "text/chat/literals.h"

#include "base/span.h"
#include "text/chat/excerpt.h"

void cria_literal_escape(cria_str text, cria_buffer *out) {
    static const char *const escapes[256] = {
        ['"'] = "\\\"", ['\\'] = "\\\\", ['\n'] = "\\n", ['\r'] = "\\r", ['\t'] = "\\t"};
    for (size_t i = 0; i < text.len; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        if (escapes[byte])
            cria_buffer_append(out, cria_str_of(escapes[byte]));
        else if (byte < ' ')
            cria_buffer_printf(out, "\\u%04x", byte);
        else
            cria_buffer_append_byte(out, text.data[i]);
    }
}

/* False if the byte is no part of an escape. As in Python, what came before it then stands for itself. */
static bool continue_escape(cria_python_literal *literal, char byte, cria_buffer *json) {
    cria_str so_far = {literal->escape, literal->escape_len};
    if (!cria_is_one_of(byte, so_far.len == 1 ? "'\"\\/bfnrtux" : "0123456789abcdefABCDEF")) {
        cria_literal_escape(so_far, json);
        literal->escape_len = 0;
        return false;
    }
    literal->escape[literal->escape_len++] = byte;
    char kind = literal->escape[1];
    if (literal->escape_len < (kind == 'u' ? strlen("\\u0000") : kind == 'x' ? strlen("\\x00") : 2)) return true;
    if (kind == 'x')
        cria_buffer_printf(json, "\\u00%.2s", literal->escape + 2);
    else
        cria_buffer_append(json, kind == '\'' ? cria_str_of("'") : (cria_str){literal->escape, literal->escape_len});
    literal->escape_len = 0;
    return true;
}

static void feed_string(cria_python_literal *literal, char byte, cria_buffer *json) {
    if (literal->escape_len && continue_escape(literal, byte, json)) return;
    if (byte == '\\') {
        literal->escape[literal->escape_len++] = byte;
    } else if (byte == literal->quote) {
        literal->quote = 0;
        cria_buffer_append_byte(json, '"');
    } else {
        cria_literal_escape((cria_str){&byte, 1}, json);
    }
}

void cria_python_literal_feed(cria_python_literal *literal, char byte, cria_buffer *json) {
    static const char *const spellings[256] = {
        ['\''] = "\"", ['T'] = "t", ['F'] = "f", ['N'] = "null", ['('] = "[", [')'] = "]"};
    if (literal->quote) {
        feed_string(literal, byte, json);
    } else if (literal->n_skipped) {
        literal->n_skipped--;
    } else {
        if (cria_is_one_of(byte, "'\"")) literal->quote = byte;
        if (cria_is_one_of(byte, "[{(")) literal->depth++;
        if (cria_is_one_of(byte, "]})") && literal->depth) literal->depth--;
        if (byte == 'N') literal->n_skipped = strlen("one");
        const char *spelling = spellings[(uint8_t)byte];
        cria_buffer_append(json, spelling ? cria_str_of(spelling) : (cria_str){&byte, 1});
    }
}

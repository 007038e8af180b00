/* Jansson's own reader is not used, because it ignores failed allocations: in version 2.14 it then drops bytes from a
 * string, blames the syntax or aborts. */
#include "base/json.h"

#include "base/alloc.h"
#include "base/file.h"
#include "base/span.h"
#include "base/utf8.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>

typedef struct {
    cria_str text;
    size_t at;
    cria_error *err;
} reader;

/* NUL past the end. */
static char peek(const reader *r, size_t ahead) {
    return r->at + ahead < r->text.len ? r->text.data[r->at + ahead] : '\0';
}

static cria_status expected(const reader *r, const char *what) {
    enum { SHOWN_BYTES = 16 };
    size_t line = 1, column = 1;
    for (size_t i = 0; i < r->at; i++) {
        bool ends_line = r->text.data[i] == '\n', begins_character = (r->text.data[i] & 0xC0) != 0x80;
        line += ends_line;
        column = ends_line ? 1 : column + begins_character;
    }
    cria_str next = cria_str_slice(r->text, r->at, cria_min(r->at + SHOWN_BYTES, r->text.len));
    const char *quote = next.len ? "'" : "";
    if (!next.len) next = cria_str_of("the end of file");
    return cria_fail(r->err, CRIA_ERR_INVALID, "invalid JSON at line %zu, column %zu: expected %s at %s%.*s%s", line,
                     column, what, quote, CRIA_STR_ARG(next), quote);
}

static bool accept(reader *r, char symbol) {
    bool is_next = peek(r, 0) == symbol;
    r->at += is_next;
    return is_next;
}

static bool accept_word(reader *r, const char *word) {
    bool is_next = cria_str_starts_with(cria_str_slice(r->text, r->at, r->text.len), cria_str_of(word));
    if (is_next) r->at += strlen(word);
    return is_next;
}

static void skip_blanks(reader *r) {
    for (char c; (c = peek(r, 0)) == ' ' || c == '\n' || c == '\t' || c == '\r';) r->at++;
}

static bool accept_after_blanks(reader *r, char symbol) {
    skip_blanks(r);
    return accept(r, symbol);
}

static cria_status yield(const reader *r, json_t *value, json_t **out) {
    *out = value;
    return value ? CRIA_OK : cria_no_memory(r->err);
}

/* ---- Strings ---- */

/* Takes \uXXXX if it spells a UTF-16 unit from `least` to `most`. */
static bool accept_unit(reader *r, uint32_t least, uint32_t most, uint32_t *unit) {
    const char digits[] = {peek(r, 2), peek(r, 3), peek(r, 4), peek(r, 5), '\0'};
    if (peek(r, 0) != '\\' || peek(r, 1) != 'u' || strspn(digits, "0123456789abcdefABCDEF") != 4) return false;
    *unit = (uint32_t)strtoul(digits, NULL, 16);
    if (*unit < least || *unit > most) return false;
    r->at += strlen("\\uXXXX");
    return true;
}

static cria_status read_escape(reader *r, cria_buffer *out) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, peek(r, 1), strlen(letters));
    uint32_t unit, low;
    if (letter) {
        cria_buffer_append_byte(out, meanings[letter - letters]);
        r->at += 2;
        return CRIA_OK;
    }
    if (!accept_unit(r, 0, 0xFFFF, &unit)) return expected(r, "a valid escape");
    if (unit >= 0xD800 && unit <= 0xDFFF) {
        bool is_pair = unit < 0xDC00 && accept_unit(r, 0xDC00, 0xDFFF, &low);
        unit = is_pair ? 0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00) : 0xFFFD;
    }
    cria_buffer_append_code_point(out, unit);
    return CRIA_OK;
}

static cria_str take_plain_characters(reader *r) {
    size_t begin = r->at;
    for (char c; (c = peek(r, 0)) != '"' && c != '\\' && (uint8_t)c >= ' ';) r->at++;
    return cria_str_slice(r->text, begin, r->at);
}

/* From after the opening quote. The result lies in `storage` only if it has an escape. */
static cria_status read_characters(reader *r, cria_buffer *storage, cria_str *out) {
    *out = take_plain_characters(r);
    if (accept(r, '"')) return CRIA_OK;
    cria_buffer_append(storage, *out);
    while (!accept(r, '"')) {
        if (peek(r, 0) != '\\') return expected(r, r->at < r->text.len ? "an escape for a control character" : "'\"'");
        CRIA_TRY(read_escape(r, storage));
        cria_buffer_append(storage, take_plain_characters(r));
    }
    *out = cria_buffer_view(storage);
    return storage->failed ? cria_no_memory(r->err) : CRIA_OK;
}

static cria_status read_string(reader *r, json_t **out) {
    cria_buffer storage = {0};
    cria_str text;
    cria_status status = read_characters(r, &storage, &text);
    if (status == CRIA_OK) status = yield(r, json_stringn_nocheck(text.data, text.len), out);
    cria_buffer_deinit(&storage);
    return status;
}

/* ---- Numbers ---- */

static bool accept_digits(reader *r) {
    size_t begin = r->at;
    while (peek(r, 0) >= '0' && peek(r, 0) <= '9') r->at++;
    return r->at > begin;
}

/* False unless it is a whole number that fits. */
static bool convert_integer(cria_str spelling, json_int_t *out) {
    bool is_negative = spelling.data[0] == '-';
    *out = 0;
    for (size_t i = is_negative; i < spelling.len; i++) {
        int digit = spelling.data[i] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(*out, 10, out) ||
            __builtin_add_overflow(*out, is_negative ? -digit : digit, out))
            return false;
    }
    return true;
}

/* NaN when memory runs out. The caller's locale may have another decimal point. */
static double convert_real(cria_str spelling) {
    char *terminated = cria_strdup(spelling);
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    double real = terminated && plain ? strtod_l(terminated, NULL, plain) : NAN;
    if (plain) freelocale(plain);
    cria_free(terminated);
    return real;
}

static cria_status read_number(reader *r, json_t **out) {
    const reader start = *r;
    accept(r, '-');
    if (!accept(r, '0') && !accept_digits(r)) return expected(&start, "a value");
    if (accept(r, '.') && !accept_digits(r)) return expected(r, "a digit");
    if (accept(r, 'e') || accept(r, 'E')) {
        if (!accept(r, '+')) accept(r, '-');
        if (!accept_digits(r)) return expected(r, "an exponent");
    }
    cria_str spelling = cria_str_slice(r->text, start.at, r->at);
    json_int_t integer;
    if (convert_integer(spelling, &integer)) return yield(r, json_integer(integer), out);
    double real = convert_real(spelling);
    if (isinf(real)) return expected(&start, "a smaller number");
    return yield(r, isnan(real) ? NULL : json_real(real), out);
}

/* ---- Arrays and objects ---- */

static cria_status read_value(reader *r, size_t depth, json_t **out);

static cria_status read_item(reader *r, size_t depth, json_t *array) {
    json_t *item;
    CRIA_TRY(read_value(r, depth, &item));
    return json_array_append_new(array, item) == 0 ? CRIA_OK : cria_no_memory(r->err);
}

static cria_status read_key(reader *r, cria_buffer *storage, cria_str *key) {
    if (!accept_after_blanks(r, '"')) return expected(r, "a name in double quotes");
    const reader start = *r;
    CRIA_TRY(read_characters(r, storage, key));
    if (memchr(key->data, '\0', key->len)) return expected(&start, "a name without \\u0000"); /* Keys are C strings. */
    return accept_after_blanks(r, ':') ? CRIA_OK : expected(r, "':'");
}

static cria_status read_member(reader *r, size_t depth, json_t *object) {
    cria_buffer storage = {0};
    cria_str key;
    json_t *value;
    cria_status status = read_key(r, &storage, &key);
    if (status == CRIA_OK) status = read_value(r, depth, &value);
    if (status == CRIA_OK && json_object_setn_new_nocheck(object, key.data, key.len, value) != 0)
        status = cria_no_memory(r->err);
    cria_buffer_deinit(&storage);
    return status;
}

static cria_status fill(reader *r, size_t depth, json_t *container) {
    if (!container) return cria_no_memory(r->err);
    if (depth > CRIA_JSON_MAX_DEPTH)
        return cria_fail(r->err, CRIA_ERR_LIMIT, "JSON is nested more than %d levels deep", CRIA_JSON_MAX_DEPTH);
    bool is_array = json_is_array(container);
    for (bool is_first = true; !accept_after_blanks(r, is_array ? ']' : '}'); is_first = false) {
        if (!is_first && !accept(r, ',')) return expected(r, is_array ? "',' or ']'" : "',' or '}'");
        CRIA_TRY(is_array ? read_item(r, depth, container) : read_member(r, depth, container));
    }
    return CRIA_OK;
}

static cria_status read_container(reader *r, size_t depth, json_t *container, json_t **out) {
    cria_status status = fill(r, depth + 1, container);
    if (status == CRIA_OK)
        *out = container;
    else
        json_decref(container);
    return status;
}

static cria_status read_value(reader *r, size_t depth, json_t **out) {
    *out = NULL;
    if (accept_after_blanks(r, '"')) return read_string(r, out);
    if (accept(r, '[')) return read_container(r, depth, json_array(), out);
    if (accept(r, '{')) return read_container(r, depth, json_object(), out);
    if (accept_word(r, "true")) return yield(r, json_true(), out);
    if (accept_word(r, "false")) return yield(r, json_false(), out);
    if (accept_word(r, "null")) return yield(r, json_null(), out);
    return read_number(r, out);
}

cria_status cria_json_parse(cria_str text, json_t **out, cria_error *err) {
    *out = NULL;
    if (!text.data) text.data = "";
    reader r = {cria_str_slice(text, cria_byte_order_mark_len(text), text.len), .err = err};
    size_t valid_len = cria_utf8_valid_len(r.text);
    if (valid_len < r.text.len) return expected(&(reader){r.text, valid_len, err}, "UTF-8");
    CRIA_TRY(read_value(&r, 0, out));
    skip_blanks(&r);
    if (r.at == r.text.len) return CRIA_OK;
    json_decref(*out);
    *out = NULL;
    return expected(&r, "nothing more");
}

static cria_status parse_file_text(const char *path, cria_str text, json_t **out, cria_error *err) {
    cria_status status = cria_json_parse(text, out, err);
    if (status == CRIA_OK) return CRIA_OK;
    if (status == CRIA_ERR_INVALID) status = CRIA_ERR_CORRUPT;
    if (err) err->status = status;
    cria_error_prefix(err, "%s", path ? path : "standard input");
    return status;
}

cria_status cria_json_read_file(const char *path, json_t **out, cria_error *err) {
    *out = NULL;
    cria_buffer text = {0};
    cria_status status = cria_file_read_text(path, CRIA_JSON_MAX_FILE_BYTES, &text, err);
    if (status == CRIA_OK) status = parse_file_text(path, cria_buffer_view(&text), out, err);
    cria_buffer_deinit(&text);
    return status;
}

json_t *cria_json_copy_object(json_t *object) {
    json_t *copy = json_object();
    if (json_object_update(copy, object) == 0) return copy;
    json_decref(copy);
    return NULL;
}

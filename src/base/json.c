/* One pass over the text measures its depth and respells what Jansson would refuse. Syntax is left to Jansson. */
#include "base/json.h"

#include "base/account.h"
#include "base/file.h"
#include "base/span.h"

#include <errno.h>
#include <stdlib.h>

enum { ESCAPE_LEN = 6 }; /* \uXXXX */

typedef struct {
    cria_str text;
    size_t at;
    bool allows_infinity;
    cria_buffer respelled; /* Stays empty for a text that needs no change. */
    size_t copied;         /* How much of the text it stands for. */
} scanner;

/* NUL past the end. */
static char peek(const scanner *s, size_t ahead) {
    return s->at + ahead < s->text.len ? s->text.data[s->at + ahead] : '\0';
}

/* Replaces the next `len` bytes. */
static void respell(scanner *s, size_t len, const char *replacement) {
    cria_buffer_append(&s->respelled, cria_str_slice(s->text, s->copied, s->at));
    cria_buffer_append(&s->respelled, cria_str_of(replacement));
    s->copied = s->at += len;
}

/* The UTF-16 unit that an escape spells, or 0 if there is none. */
static unsigned escaped_unit(const scanner *s, size_t ahead) {
    if (peek(s, ahead) != '\\' || peek(s, ahead + 1) != 'u') return 0;
    char digits[] = {peek(s, ahead + 2), peek(s, ahead + 3), peek(s, ahead + 4), peek(s, ahead + 5), '\0'};
    return (unsigned)strtoul(digits, NULL, 16);
}

static void scan_escape(scanner *s) {
    unsigned unit = escaped_unit(s, 0);
    if (unit < 0xD800 || unit > 0xDFFF)
        s->at += 2;
    else if (unit < 0xDC00 && escaped_unit(s, ESCAPE_LEN) >> 10 == 0xDC00 >> 10)
        s->at += 2 * ESCAPE_LEN;
    else
        respell(s, ESCAPE_LEN, "\\uFFFD");
}

static void scan_string(scanner *s) {
    for (s->at++; s->at < s->text.len && peek(s, 0) != '"';)
        if (peek(s, 0) == '\\')
            scan_escape(s);
        else
            s->at++;
    s->at++;
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static void scan_number(scanner *s) {
    bool negative = peek(s, 0) == '-', is_integer = true;
    size_t begin = s->at += negative;
    for (char c; (c = peek(s, 0)) && (is_digit(c) || strchr(".eE+-", c)); s->at++) is_integer &= is_digit(c);
    cria_str digits = cria_str_slice(s->text, begin, s->at);
    cria_str limit = cria_str_of(negative ? "9223372036854775808" : "9223372036854775807");
    bool too_large =
        digits.len > limit.len || (digits.len == limit.len && memcmp(digits.data, limit.data, limit.len) > 0);
    if (is_integer && too_large) respell(s, 0, ".0");
}

static void scan_infinity(scanner *s) {
    static const cria_str word = CRIA_STR("Infinity");
    if (cria_str_starts_with(cria_str_slice(s->text, s->at, s->text.len), word))
        respell(s, word.len, "1e308");
    else
        s->at++;
}

static cria_status scan(scanner *s, cria_error *err) {
    for (size_t depth = 0, n_values = 1; s->at < s->text.len;) {
        char c = peek(s, 0);
        if (c == '"')
            scan_string(s);
        else if (c == '-' || is_digit(c))
            scan_number(s);
        else if (c == 'I' && s->allows_infinity)
            scan_infinity(s);
        else
            s->at++;
        if ((c == ']' || c == '}') && depth > 0) depth--;
        if ((c == '[' || c == '{') && ++depth > CRIA_JSON_MAX_DEPTH)
            return cria_fail(err, CRIA_ERR_LIMIT, "JSON is nested more than %d levels deep", CRIA_JSON_MAX_DEPTH);
        n_values += c == ',' ? 1 : c == '[' || c == '{' ? 3 : 0; /* An array or object takes the memory of three. */
        if (n_values > CRIA_JSON_MAX_VALUES)
            return cria_fail(err, CRIA_ERR_LIMIT, "JSON holds more than the limit of %d values", CRIA_JSON_MAX_VALUES);
    }
    if (s->copied) cria_buffer_append(&s->respelled, cria_str_slice(s->text, s->copied, s->text.len));
    return s->respelled.failed ? cria_no_memory(err) : CRIA_OK;
}

typedef struct {
    cria_str rest;
    bool out_of_memory;
} feeder;

static _Thread_local feeder *feeding;

/* Jansson's lexer overruns its buffer if that cannot grow at a token's last byte, and a client can time an account's
 * refusal so. The first block past the limit is therefore given, and the text ends instead. */
static bool may_allocate(size_t size_bytes) {
    if (cria_account_permits(size_bytes, NULL)) return true;
    if (!feeding || feeding->out_of_memory) return false;
    feeding->out_of_memory = true;
    return true;
}

static void *allocate(size_t size_bytes) {
    int earlier = errno;
    void *block = may_allocate(size_bytes) ? cria_account_charge(malloc(size_bytes)) : NULL;
    errno = block ? earlier : ENOMEM;
    return block;
}

static void release(void *block) {
    cria_free(block);
}

void cria_json_replace_allocator(void) {
    json_set_alloc_funcs(allocate, release);
}

/* Jansson's lexer ignores a failed allocation and goes on with a byte missing, and its next number clears errno. So it
 * gets one byte at a time, and none once errno tells of a failure. */
static size_t feed(void *out, CRIA_UNUSED size_t room, void *context) {
    feeder *f = context;
    f->out_of_memory |= errno == ENOMEM;
    if (f->out_of_memory || f->rest.len == 0) return 0;
    *(char *)out = *f->rest.data++;
    f->rest.len--;
    return 1;
}

static cria_status load(cria_str text, json_t **out, cria_error *err) {
    json_error_t error = {0};
    feeder f = {.rest = text};
    errno = 0;
    feeding = &f;
    json_t *value = json_load_callback(feed, &f, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    feeding = NULL;
    if (f.out_of_memory || errno == ENOMEM || (!value && !*error.text)) {
        json_decref(value);
        return cria_no_memory(err);
    }
    *out = value;
    if (value) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID, "invalid JSON at line %d, column %d: %s", error.line, error.column,
                     error.text);
}

static cria_status parse(cria_str text, bool allows_infinity, json_t **out, cria_error *err) {
    *out = NULL;
    if (!text.data) text.data = "";
    scanner s = {.text = cria_str_slice(text, cria_byte_order_mark_len(text), text.len),
                 .allows_infinity = allows_infinity};
    cria_status status = scan(&s, err);
    if (status == CRIA_OK) status = load(s.copied ? cria_buffer_view(&s.respelled) : s.text, out, err);
    cria_buffer_deinit(&s.respelled);
    return status;
}

cria_status cria_json_parse(cria_str text, json_t **out, cria_error *err) {
    return parse(text, false, out, err);
}

static cria_status parse_file_text(const char *path, cria_str text, json_t **out, cria_error *err) {
    cria_status status = parse(text, true, out, err);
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

static int append_piece(const char *piece, size_t len, void *out) {
    cria_buffer_append(out, (cria_str){piece, len});
    return 0;
}

void cria_json_write(const json_t *value, size_t flags, cria_buffer *out) {
    if (json_dump_callback(value, append_piece, out, flags | JSON_ENCODE_ANY) != 0) out->failed = true;
}

json_t *cria_json_copy_object(json_t *object) {
    json_t *copy = json_object();
    if (json_object_update(copy, object) == 0) return copy;
    json_decref(copy);
    return NULL;
}

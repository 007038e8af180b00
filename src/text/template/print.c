#include "text/template/print.h"

#include "base/decimal.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <utf8proc.h>

typedef struct {
    jinja_run *run;
    const jinja_json_style *style;
    bool is_json; /* Otherwise Python's repr. */
    size_t level;
    jinja_text out;
} printer;

static void put(printer *p, const char *text) {
    cria_jinja_append_own(p->run, &p->out, text);
}

/* ---- Numbers ---- */

static void print_float(printer *p, double real) {
    if (signbit(real) && !isnan(real)) put(p, "-");
    if (!isfinite(real)) {
        put(p, isnan(real) ? (p->is_json ? "NaN" : "nan") : (p->is_json ? "Infinity" : "inf"));
        return;
    }
    static const char zeros[] = "0000000000000000";
    char text[64];
    cria_digits shortest = cria_shortest_digits(fabs(real));
    const char *digits = shortest.digits;
    int exponent = shortest.exponent, n_digits = (int)strlen(digits), n_whole = exponent + 1;
    if (exponent < -4 || exponent >= 16)
        snprintf(text, sizeof text, "%c%s%se%+03d", digits[0], n_digits > 1 ? "." : "", digits + 1, exponent);
    else if (n_whole <= 0)
        snprintf(text, sizeof text, "0.%.*s%s", -n_whole, zeros, digits);
    else if (n_whole >= n_digits)
        snprintf(text, sizeof text, "%s%.*s.0", digits, n_whole - n_digits, zeros);
    else
        snprintf(text, sizeof text, "%.*s.%s", n_whole, digits, digits + n_whole);
    cria_jinja_spend(p->run, 16 * (size_t)n_digits);
    put(p, text);
}

static void print_integer(printer *p, int64_t integer) {
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, integer);
    put(p, text);
}

/* ---- Strings ---- */

enum { MAX_ESCAPE = 24 };

static bool is_printable(uint32_t c) {
    if (c < 0x80) return c >= ' ' && c != 0x7F;
    utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)c);
    return category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS;
}

/* The letter of an escape such as \n, or 0. */
static char escape_letter(const printer *p, uint32_t c, char quote) {
    switch (c) {
    case '\\': return '\\';
    case '\n': return 'n';
    case '\r': return 'r';
    case '\t': return 't';
    case '\b': return p->is_json ? 'b' : 0;
    case '\f': return p->is_json ? 'f' : 0;
    default: return c == (uint32_t)quote ? quote : 0;
    }
}

/* False if the character stands for itself. */
static bool find_escape(const printer *p, uint32_t c, char quote, char escape[static MAX_ESCAPE]) {
    char letter = escape_letter(p, c, quote);
    bool is_plain = p->is_json ? c >= ' ' && (c < 0x7F || !p->style->ensure_ascii) : is_printable(c);
    if (letter)
        snprintf(escape, MAX_ESCAPE, "\\%c", letter);
    else if (is_plain)
        return false;
    else if (p->is_json && c > 0xFFFF)
        snprintf(escape, MAX_ESCAPE, "\\u%04x\\u%04x", 0xD800 + ((c - 0x10000) >> 10), 0xDC00 + (c & 0x3FF));
    else if (p->is_json || (c > 0xFF && c <= 0xFFFF))
        snprintf(escape, MAX_ESCAPE, "\\u%04x", c);
    else
        snprintf(escape, MAX_ESCAPE, c > 0xFF ? "\\U%08x" : "\\x%02x", c);
    return true;
}

static bool contains(jinja_text text, char byte) {
    return text.str.len && memchr(text.str.data, byte, text.str.len);
}

static void print_string(printer *p, jinja_text text) {
    const char *quote = p->is_json || (contains(text, '\'') && !contains(text, '"')) ? "\"" : "'";
    put(p, quote);
    size_t n_written = 0;
    for (size_t begin = 0, end = 0; begin < text.str.len; begin = end) {
        char escape[MAX_ESCAPE];
        if (!find_escape(p, cria_jinja_next_character(text.str, &end), *quote, escape)) continue;
        cria_jinja_append(p->run, &p->out, cria_jinja_slice(text, n_written, begin));
        cria_jinja_append_as(p->run, &p->out, cria_str_of(escape), cria_jinja_is_quoted(text, begin));
        n_written = end;
    }
    cria_jinja_append(p->run, &p->out, cria_jinja_slice(text, n_written, text.str.len));
    put(p, quote);
}

/* ---- Lists and dicts ---- */

static void print_value(printer *p, jinja_value value);

static void break_line(printer *p) {
    if (!p->style->is_indented) return;
    put(p, "\n");
    for (size_t i = 0; i < p->level; i++) cria_jinja_append(p->run, &p->out, p->style->indent);
}

static void print_key(printer *p, jinja_value key) {
    bool needs_quotes = p->is_json && key.kind != JINJA_STRING;
    if (needs_quotes && !cria_jinja_is_number(key) && key.kind != JINJA_NONE)
        cria_jinja_wrong_type(p->run, "a key that JSON can hold", key);
    if (needs_quotes) put(p, "\"");
    print_value(p, key);
    if (needs_quotes) put(p, "\"");
    cria_jinja_append(p->run, &p->out, p->style->key_separator);
}

/* `keys` is NULL for a list. */
static void print_items(printer *p, const char *open, const jinja_list *keys, jinja_list items, const char *close) {
    put(p, open);
    p->level++;
    for (size_t i = 0; i < items.len && cria_jinja_ok(p->run); i++) {
        if (i > 0) cria_jinja_append(p->run, &p->out, p->style->item_separator);
        break_line(p);
        if (keys) print_key(p, keys->items[i]);
        print_value(p, items.items[i]);
    }
    p->level--;
    if (items.len) break_line(p);
    put(p, close);
}

static void print_list(printer *p, jinja_value value) {
    if (value.kind == JINJA_TUPLE && !p->is_json)
        print_items(p, "(", NULL, *value.list, value.list->len == 1 ? ",)" : ")");
    else
        print_items(p, "[", NULL, *value.list, "]");
}

static void print_dict(printer *p, jinja_dict dict) {
    if (p->style->sort_keys) {
        dict.values = cria_jinja_sort(p->run, dict.values, dict.keys, false);
        dict.keys = cria_jinja_sort(p->run, dict.keys, dict.keys, false);
    }
    print_items(p, "{", &dict.keys, dict.values, "}");
}

static void print_value(printer *p, jinja_value value) {
    static const char *const booleans[2][2] = {{"False", "True"}, {"false", "true"}};
    if (!cria_jinja_enter(p->run)) return;
    switch (value.kind) {
    case JINJA_NONE: put(p, p->is_json ? "null" : "None"); break;
    case JINJA_BOOLEAN: put(p, booleans[p->is_json][value.integer]); break;
    case JINJA_INTEGER: print_integer(p, value.integer); break;
    case JINJA_FLOAT: print_float(p, value.real); break;
    case JINJA_STRING: print_string(p, value.text); break;
    case JINJA_LIST:
    case JINJA_TUPLE: print_list(p, value); break;
    case JINJA_DICT: print_dict(p, *value.dict); break;
    case JINJA_GENERATOR: /* jinja2 refuses it, but templates written for other engines pass one to `tojson`. */
        if (!p->is_json) cria_jinja_wrong_type(p->run, "data to print", value);
        print_list(p, value);
        break;
    default:
        if (p->is_json || value.kind != JINJA_UNDEFINED) cria_jinja_wrong_type(p->run, "data to print", value);
        put(p, "Undefined");
    }
    cria_jinja_leave(p->run);
}

jinja_text cria_jinja_to_text(jinja_run *run, jinja_value value) {
    static const jinja_json_style python = {.item_separator.str = CRIA_STR(", "), .key_separator.str = CRIA_STR(": ")};
    if (value.kind == JINJA_STRING) return value.text;
    printer p = {.run = run, .style = &python};
    if (value.kind != JINJA_UNDEFINED) print_value(&p, value);
    return p.out;
}

jinja_text cria_jinja_to_json(jinja_run *run, jinja_value value, const jinja_json_style *style) {
    printer p = {.run = run, .style = style, .is_json = true};
    print_value(&p, value);
    return p.out;
}

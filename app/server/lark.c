/* One parser serves twice: it checks each definition and finds its end, and then writes out `start`, reading a
 * definition again wherever it is named. */
#include "server/lark.h"

#include "base/alloc.h"
#include "base/array.h"
#include "base/map.h"
#include "base/span.h"

#include <ctype.h>

enum {
    MAX_GRAMMAR_BYTES = 64 << 10,
    MAX_REGEX_BYTES = 64 << 10,
    MAX_UNROLLED_BYTES = 2 << 10, /* The model is shown the expression, so depth costs context. */
    MAX_UNROLLINGS = 32,
    MAX_NESTING = 90,
    READ_PER_WRITTEN = 16,
    MAX_WORK_BYTES = 16 << 20, /* Read and written for one request. The other limits keep one grammar far below it. */
};

typedef struct {
    cria_str body;
    bool is_terminal, is_ignored;
    uint32_t n_open; /* How many times it is being written out, one inside another. */
} definition;

typedef struct {
    CRIA_ARRAY(definition) definitions;
    cria_map indices;
    cria_str rest;
    cria_buffer out, ignored; /* The latter matches what may stand before any terminal. */
    bool follows_names, is_in_terminal, is_narrowed;
    uint32_t depth, n_brackets, max_open;
    size_t max_bytes, n_read;
    size_t work_bytes; /* Read and written before the present attempt. */
    cria_error error;
} parser;

/* What Lark's `common` module defines. */
static const struct {
    const char *name, *body;
} COMMON[] = {
    {"DIGIT", "/[0-9]/"},
    {"HEXDIGIT", "/[0-9a-fA-F]/"},
    {"INT", "/[0-9]+/"},
    {"SIGNED_INT", "/[+-]?[0-9]+/"},
    {"DECIMAL", "/[0-9]+\\.[0-9]*|\\.[0-9]+/"},
    {"FLOAT", "/[0-9]+[eE][+-]?[0-9]+|([0-9]+\\.[0-9]*|\\.[0-9]+)([eE][+-]?[0-9]+)?/"},
    {"SIGNED_FLOAT", "/[+-]?([0-9]+[eE][+-]?[0-9]+|([0-9]+\\.[0-9]*|\\.[0-9]+)([eE][+-]?[0-9]+)?)/"},
    {"NUMBER", "/([0-9]+(\\.[0-9]*)?|\\.[0-9]+)([eE][+-]?[0-9]+)?/"},
    {"SIGNED_NUMBER", "/[+-]?([0-9]+(\\.[0-9]*)?|\\.[0-9]+)([eE][+-]?[0-9]+)?/"},
    {"ESCAPED_STRING", "/\"([^\"\\\\\\n]|\\\\.)*\"/"},
    {"LCASE_LETTER", "/[a-z]/"},
    {"UCASE_LETTER", "/[A-Z]/"},
    {"LETTER", "/[a-zA-Z]/"},
    {"WORD", "/[a-zA-Z]+/"},
    {"CNAME", "/[_a-zA-Z][_a-zA-Z0-9]*/"},
    {"WS_INLINE", "/[ \\t]+/"},
    {"WS", "/[ \\t\\f\\r\\n]+/"},
    {"CR", "/\\r/"},
    {"LF", "/\\n/"},
    {"NEWLINE", "/(\\r?\\n)+/"},
    {"SH_COMMENT", "/#.*/"},
    {"CPP_COMMENT", "/\\/\\/.*/"},
    {"SQL_COMMENT", "/--.*/"},
    {"C_COMMENT", "/\\/\\*([^*]|\\*+[^*\\/])*\\*+\\//"},
};

/* ---- Reading ---- */

static bool is_ok(const parser *p) {
    return p->error.status == CRIA_OK;
}

static void refuse(parser *p, const char *problem) {
    cria_str place = {p->rest.data, cria_min(p->rest.len, 30)};
    if (is_ok(p)) cria_error_set(&p->error, CRIA_ERR_INVALID, "%s, at \"%.*s\"", problem, CRIA_STR_ARG(place));
}

static unsigned char peek(const parser *p) {
    return p->rest.len ? (unsigned char)p->rest.data[0] : '\0';
}

static cria_str take_bytes(parser *p, size_t len) {
    cria_str taken = {p->rest.data, cria_min(len, p->rest.len)};
    p->rest = cria_str_slice(p->rest, taken.len, p->rest.len);
    p->n_read += taken.len;
    return taken;
}

static bool take(parser *p, const char *text) {
    return cria_str_starts_with(p->rest, cria_str_of(text)) && take_bytes(p, strlen(text)).len;
}

static bool is_among(unsigned char c, const char *chars) {
    return c && strchr(chars, c);
}

static void skip_blanks(parser *p, bool crosses_lines) {
    for (;;) {
        if (take(p, "//") || take(p, "#")) take_bytes(p, cria_str_find(p->rest, cria_str_of("\n")));
        if (!is_among(peek(p), crosses_lines ? " \t\r\n" : " \t\r")) return;
        take_bytes(p, 1);
    }
}

/* A line break ends a definition, except inside brackets. */
static bool take_mark(parser *p, const char *mark) {
    skip_blanks(p, p->n_brackets > 0);
    return take(p, mark);
}

/* A name or a number. */
static cria_str take_word(parser *p) {
    skip_blanks(p, p->n_brackets > 0);
    size_t len = 0;
    while (len < p->rest.len && (isalnum((unsigned char)p->rest.data[len]) || p->rest.data[len] == '_')) len++;
    return take_bytes(p, len);
}

/* An alternative may begin a line of its own. */
static bool take_bar(parser *p) {
    cria_str before = p->rest;
    skip_blanks(p, true);
    if (take(p, "|")) return true;
    p->rest = before;
    return false;
}

/* ---- Writing ---- */

static void put(parser *p, const char *text) {
    cria_buffer_append(&p->out, cria_str_of(text));
}

/* Puts marks around what has been written from `begin` on. */
static void enclose(parser *p, size_t begin, char opening, char closing) {
    cria_buffer_printf(&p->out, " %c", closing);
    if (p->out.failed) return;
    memmove(p->out.data + begin + 1, p->out.data + begin, p->out.len - 2 - begin);
    p->out.data[begin] = opening;
}

static void allow_ignored(parser *p) {
    if (!p->is_in_terminal) cria_buffer_append(&p->out, cria_buffer_view(&p->ignored));
}

/* ---- Terminals ---- */

/* What stands between two marks, of which the first has been taken. */
static cria_str take_quoted(parser *p, char mark) {
    size_t len = 0;
    while (len < p->rest.len && p->rest.data[len] != mark) len += p->rest.data[len] == '\\' ? 2 : 1;
    if (len >= p->rest.len) refuse(p, "a string or a regular expression does not end");
    cria_str inside = take_bytes(p, len);
    take_bytes(p, 1);
    return inside;
}

static void write_string(parser *p, cria_str text, const char *marks, bool ignores_case) {
    for (size_t i = 0; i < text.len; i++) {
        unsigned char c = text.data[i], next = i + 1 < text.len ? text.data[i + 1] : '\0';
        if (c == '\\' && is_among(next, "nrtfxu")) { /* These mean the same in a regular expression. */
            size_t end = cria_min(text.len, i + (next == 'x' ? 4 : next == 'u' ? 6 : 2));
            cria_buffer_append(&p->out, cria_str_slice(text, i, end));
            i = end - 1;
            continue;
        }
        if (c == '\\' && i + 10 <= text.len && memcmp(text.data + i + 1, "U00", 3) == 0) { /* Six more digits follow. */
            cria_buffer_printf(&p->out, "\\u{%.6s}", text.data + i + 4);
            i += 9;
            continue;
        }
        if (c == '\\' && is_among(next, "\\\"")) c = text.data[++i];
        if (ignores_case && isalpha(c))
            cria_buffer_printf(&p->out, "[%c%c]", tolower(c), toupper(c));
        else
            cria_buffer_printf(&p->out, "%s%c", is_among(c, marks) ? "\\" : "", c);
    }
}

/* "text", "text"i or "a".."z" */
static void parse_string(parser *p) {
    cria_str text = take_quoted(p, '"');
    bool ignores_case = take(p, "i");
    if (!take_mark(p, "..")) {
        write_string(p, text, "\\^$.|?*+()[]{}", ignores_case);
        return;
    }
    size_t begin = p->out.len;
    if (!take_mark(p, "\"")) refuse(p, "a range needs a string at its end");
    write_string(p, text, "\\^-[]", false);
    put(p, "-");
    write_string(p, take_quoted(p, '"'), "\\^-[]", false);
    enclose(p, begin, '[', ']');
}

/* Writes the members of a class such as [:alpha:], with which the text begins. Gives its length, or 0 if it is none. */
static size_t write_posix_class(parser *p, cria_str text) {
    static const char *const classes[][2] = {
        {"[:alnum:]", "0-9A-Za-z"},
        {"[:alpha:]", "A-Za-z"},
        {"[:ascii:]", "\\x00-\\x7F"},
        {"[:blank:]", " \\t"},
        {"[:cntrl:]", "\\x00-\\x1F\\x7F"},
        {"[:digit:]", "0-9"},
        {"[:graph:]", "!-~"},
        {"[:lower:]", "a-z"},
        {"[:print:]", " -~"},
        {"[:punct:]", "!-/:-@\\[-`{-~"},
        {"[:space:]", " \\t-\\r"},
        {"[:upper:]", "A-Z"},
        {"[:word:]", "\\w"},
        {"[:xdigit:]", "0-9A-Fa-f"},
    };
    if (cria_str_starts_with(text, cria_str_of("[:^"))) refuse(p, "a negated POSIX class is not supported");
    for (size_t i = 0; i < CRIA_COUNT(classes); i++) {
        if (!cria_str_starts_with(text, cria_str_of(classes[i][0]))) continue;
        put(p, classes[i][1]);
        return strlen(classes[i][0]);
    }
    return 0;
}

/* Unlike in ECMAScript, the dot matches a carriage return, and a class may begin with a bracket or hold POSIX's. A
 * parenthesis or a class that is left open would take in what is written around the expression. */
static void write_regex(parser *p, cria_str text, bool dot_matches_all) {
    bool has_flag = cria_str_starts_with(text, cria_str_of("(?s)"));
    if (has_flag) text = cria_str_slice(text, strlen("(?s)"), text.len);
    const char *dot = dot_matches_all || has_flag ? "[\\s\\S]" : "[^\\n]";
    size_t begin = p->out.len, first_member = 0; /* 0 outside a class. */
    ptrdiff_t n_groups = 0;
    for (size_t i = 0; i < text.len && n_groups >= 0; i++) {
        char c = text.data[i];
        size_t n_posix = first_member && c == '[' ? write_posix_class(p, cria_str_slice(text, i, text.len)) : 0;
        if (n_posix)
            i += n_posix - 1;
        else if (c == '\\' && i + 1 < text.len)
            cria_buffer_printf(&p->out, "\\%c", text.data[++i]);
        else if (c == '.' && !first_member)
            put(p, dot);
        else
            cria_buffer_printf(&p->out, "%s%c", c == ']' && i == first_member ? "\\" : "", c);
        if (!first_member) n_groups += (c == '(') - (c == ')');
        if (c == ']' && i > first_member) first_member = 0;
        if (c == '[' && !first_member) first_member = i + 1 + (i + 1 < text.len && text.data[i + 1] == '^');
    }
    if ((n_groups || first_member) && is_ok(p))
        cria_error_set(&p->error, CRIA_ERR_INVALID, "the brackets of \"%.*s\" do not match", CRIA_STR_ARG(text));
    if (memchr(text.data, '|', text.len)) enclose(p, begin, '(', ')');
}

static void parse_regex(parser *p) {
    cria_str text = take_quoted(p, '/');
    bool dot_matches_all = take(p, "s");
    if (is_among(peek(p), "imlux")) refuse(p, "of a regular expression's flags, only s is supported");
    write_regex(p, text, dot_matches_all);
}

/* ---- Expressions ---- */

static void parse_choice(parser *p);

static void write_definition(parser *p, definition *d) {
    if (d->n_open == p->max_open) {
        p->is_narrowed = true;
        put(p, "[]"); /* It matches nothing. */
        return;
    }
    cria_str rest = p->rest;
    uint32_t n_brackets = p->n_brackets;
    bool was_in_terminal = p->is_in_terminal;
    if (d->is_terminal) allow_ignored(p);
    p->rest = d->body;
    p->n_brackets = 0;
    p->is_in_terminal |= d->is_terminal;
    d->n_open++;
    parse_choice(p);
    d->n_open--;
    p->rest = rest;
    p->n_brackets = n_brackets;
    p->is_in_terminal = was_in_terminal;
}

static void write_named(parser *p, cria_str name) {
    uint32_t index = cria_map_get(&p->indices, name);
    if (index != CRIA_MAP_ABSENT)
        write_definition(p, &p->definitions.data[index]);
    else
        cria_error_set(&p->error, CRIA_ERR_INVALID, "\"%.*s\" is not defined", CRIA_STR_ARG(name));
}

static void parse_bracketed(parser *p, const char *closing) {
    p->n_brackets++;
    parse_choice(p);
    if (!take_mark(p, closing)) refuse(p, "a bracket is not closed");
    p->n_brackets--;
}

/* False if there is none. */
static bool parse_atom(parser *p) {
    size_t begin = p->out.len;
    cria_str name = take_word(p);
    if (name.len) {
        if (p->follows_names) write_named(p, name);
    } else if (is_among(peek(p), "\"/")) {
        allow_ignored(p);
        (*take_bytes(p, 1).data == '"' ? parse_string : parse_regex)(p);
    } else if (take(p, "(")) {
        parse_bracketed(p, ")");
    } else if (take(p, "[")) {
        parse_bracketed(p, "]");
        enclose(p, begin, '(', ')');
        put(p, "?");
    } else {
        return false;
    }
    return true;
}

static void copy_count(parser *p, bool is_optional) {
    cria_str count = take_word(p);
    size_t n_digits = 0;
    while (n_digits < count.len && isdigit((unsigned char)count.data[n_digits])) n_digits++;
    if (n_digits < count.len || (n_digits == 0 && !is_optional)) refuse(p, "a count must be a number");
    cria_buffer_append(&p->out, count);
}

/* ?, *, +, ~m, ~m..n, or llguidance's {m,n}, after what was written from `begin` on. */
static void parse_repeat(parser *p, size_t begin) {
    skip_blanks(p, p->n_brackets > 0);
    if (!is_among(peek(p), "?*+~{")) return;
    enclose(p, begin, '(', ')');
    cria_str mark = take_bytes(p, 1);
    bool has_braces = *mark.data == '{';
    if (!has_braces && *mark.data != '~') {
        cria_buffer_append(&p->out, mark);
        return;
    }
    put(p, "{0"); /* So that the first count may be left out. */
    copy_count(p, has_braces);
    if (take_mark(p, has_braces ? "," : "..")) {
        put(p, ",");
        copy_count(p, has_braces);
    }
    if (has_braces && !take_mark(p, "}")) refuse(p, "a brace is not closed");
    put(p, "}");
}

static void check_limits(parser *p) {
    if (p->out.failed) (void)cria_no_memory(&p->error);
    if (is_ok(p) && (p->out.len > p->max_bytes || p->n_read > READ_PER_WRITTEN * p->max_bytes))
        cria_error_set(&p->error, CRIA_ERR_LIMIT, "with its rules written out, it passes the limit of %d KiB",
                       MAX_REGEX_BYTES >> 10);
    if (is_ok(p) && p->depth > MAX_NESTING)
        cria_error_set(&p->error, CRIA_ERR_LIMIT, "it nests deeper than the limit of %d", MAX_NESTING);
}

static void parse_sequence(parser *p) {
    for (;;) {
        size_t begin = p->out.len;
        check_limits(p);
        if (!is_ok(p) || !parse_atom(p)) break;
        parse_repeat(p, begin);
    }
    if (take_mark(p, "->")) take_word(p); /* An alias only names a node of the tree. */
}

static void parse_choice(parser *p) {
    size_t begin = p->out.len, n_bars = 0;
    p->depth++;
    for (parse_sequence(p); is_ok(p) && take_bar(p); n_bars++) {
        put(p, "|");
        parse_sequence(p);
    }
    p->depth--;
    if (n_bars) enclose(p, begin, '(', ')');
}

/* ---- Statements ---- */

/* What %ignore gives has no name. */
static void define(parser *p, cria_str name, cria_str body) {
    size_t first = 0;
    while (first < name.len && name.data[first] == '_') first++;
    bool is_terminal = first == name.len || isupper((unsigned char)name.data[first]);
    if (name.len && cria_map_get(&p->indices, name) != CRIA_MAP_ABSENT) refuse(p, "a name is defined twice");
    if ((name.len && !cria_map_put(&p->indices, name, (uint32_t)p->definitions.len)) ||
        !cria_array_push(&p->definitions, (definition){body, is_terminal, .is_ignored = name.len == 0}))
        (void)cria_no_memory(&p->error);
}

static void parse_body(parser *p, cria_str name) {
    define(p, name, p->rest);
    parse_choice(p);
    cria_buffer_truncate(&p->out, 0);
}

static void parse_imported_name(parser *p) {
    cria_str name = take_word(p), alias = take_mark(p, "->") ? take_word(p) : name;
    size_t i = 0;
    while (i < CRIA_COUNT(COMMON) && !cria_str_is(name, COMMON[i].name)) i++;
    if (i < CRIA_COUNT(COMMON) && alias.len)
        define(p, alias, cria_str_of(COMMON[i].body));
    else if (is_ok(p))
        cria_error_set(&p->error, CRIA_ERR_INVALID, "common.%.*s cannot be imported", CRIA_STR_ARG(name));
}

/* common.NAME, or common (NAME, ...) */
static void parse_import(parser *p) {
    if (!take_mark(p, "common")) refuse(p, "only the module common can be imported");
    bool is_list = !take_mark(p, ".") && take_mark(p, "(");
    do parse_imported_name(p);
    while (is_list && take_mark(p, ","));
    if (is_list && !take_mark(p, ")")) refuse(p, "a bracket is not closed");
}

static void parse_definition(parser *p) {
    while (take(p, "?") || take(p, "!")) continue; /* These and a priority shape only the tree. */
    cria_str name = take_word(p);
    if (take(p, ".-") || take(p, ".")) take_word(p);
    if (name.len && take_mark(p, ":"))
        parse_body(p, name);
    else
        refuse(p, "expected a name and a colon, %import or %ignore");
}

static void parse_statements(parser *p) {
    for (skip_blanks(p, true); is_ok(p) && p->rest.len; skip_blanks(p, true)) {
        if (take(p, "%import"))
            parse_import(p);
        else if (take(p, "%ignore"))
            parse_body(p, cria_str_of(""));
        else
            parse_definition(p);
        if (!take_mark(p, "\n") && p->rest.len) refuse(p, "expected the end of the line");
    }
}

/* ---- The whole ---- */

static void write_ignored(parser *p) {
    size_t n_ignored = 0;
    for (size_t i = 0; i < p->definitions.len && is_ok(p); i++) {
        if (!p->definitions.data[i].is_ignored) continue;
        if (n_ignored++) put(p, "|");
        write_definition(p, &p->definitions.data[i]);
    }
    if (n_ignored) cria_buffer_printf(&p->ignored, "(%s)*", cria_buffer_view(&p->out).data);
}

static void write_start(parser *p) {
    p->work_bytes += p->n_read + p->out.len;
    cria_buffer_truncate(&p->out, 0);
    p->n_read = 0;
    write_named(p, cria_str_of("start"));
    allow_ignored(p);
    check_limits(p);
}

/* A rule that is never inside itself still gives some of its texts, so the first attempt may be long. */
static void write_deepest(parser *p, cria_buffer *out) {
    size_t begin = out->len;
    for (write_start(p); is_ok(p); write_start(p)) {
        cria_buffer_truncate(out, begin);
        cria_buffer_append(out, cria_buffer_view(&p->out));
        if (!p->is_narrowed || p->max_open++ == MAX_UNROLLINGS) return;
        p->max_bytes = MAX_UNROLLED_BYTES;
    }
    if (p->max_open > 1 && p->error.status == CRIA_ERR_LIMIT) p->error.status = CRIA_OK;
}

cria_status lark_to_regex(cria_str grammar, size_t *work_bytes, cria_buffer *out, bool *is_narrowed, cria_error *err) {
    if (grammar.len > MAX_GRAMMAR_BYTES)
        return cria_fail(err, CRIA_ERR_LIMIT, "it is longer than the limit of %d KiB", MAX_GRAMMAR_BYTES >> 10);
    parser p = {.rest = grammar, .max_open = 1, .max_bytes = MAX_REGEX_BYTES};
    parse_statements(&p);
    p.follows_names = true;
    write_ignored(&p);
    if (is_ok(&p)) write_deepest(&p, out);
    if (p.ignored.failed || out->failed) (void)cria_no_memory(&p.error);
    *work_bytes += p.work_bytes + p.n_read + p.out.len;
    if (is_ok(&p) && *work_bytes > MAX_WORK_BYTES)
        cria_error_set(&p.error, CRIA_ERR_LIMIT, "the request's grammars together pass the limit of %d MiB of work",
                       MAX_WORK_BYTES >> 20);
    *is_narrowed = p.is_narrowed;
    cria_free(p.definitions.data);
    cria_map_deinit(&p.indices);
    cria_buffer_deinit(&p.out);
    cria_buffer_deinit(&p.ignored);
    return is_ok(&p) ? CRIA_OK : cria_fail(err, p.error.status, "%s", p.error.message);
}

cria_status lark_terminal_to_regex(cria_str terminal, cria_buffer *out, cria_error *err) {
    if (terminal.len > MAX_GRAMMAR_BYTES)
        return cria_fail(err, CRIA_ERR_LIMIT, "it is longer than the limit of %d KiB", MAX_GRAMMAR_BYTES >> 10);
    parser p = {.rest = terminal};
    write_regex(&p, terminal, false);
    cria_buffer_append(out, cria_buffer_view(&p.out));
    if (p.out.failed || out->failed) (void)cria_no_memory(&p.error);
    cria_buffer_deinit(&p.out);
    return is_ok(&p) ? CRIA_OK : cria_fail(err, p.error.status, "%s", p.error.message);
}

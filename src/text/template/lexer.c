#include "text/template/lexer.h"

#include <stdlib.h>

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_name_byte(char c) {
    return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c & 0x80);
}

static bool has_at(const jinja_lexer *lexer, size_t at, const char *text) {
    return strncmp(lexer->source.data + at, text, strlen(text)) == 0;
}

/* Moves to `end`, and returns what it passed. */
static cria_str advance(jinja_lexer *lexer, size_t end) {
    cria_str passed = cria_str_slice(lexer->source, lexer->at, end);
    for (; lexer->at < end; lexer->at++) lexer->line += lexer->source.data[lexer->at] == '\n';
    return passed;
}

static jinja_token fail(jinja_lexer *lexer, const char *message) {
    lexer->run->line = lexer->line;
    cria_jinja_fail(lexer->run, "%s", message);
    return (jinja_token){0};
}

/* ---- The ends of tags ---- */

/* Where text resumes if `closer`, with or without a sign, is at `at`; otherwise 0. */
static size_t after_closer(const jinja_lexer *lexer, size_t at, const char *closer) {
    char sign = lexer->source.data[at];
    bool is_block = closer[0] != '}', has_sign = sign == '-' || (sign == '+' && is_block);
    if (!has_at(lexer, at + has_sign, closer)) return 0;
    size_t end = at + has_sign + 2;
    if (sign == '-') return cria_jinja_skip_spaces(lexer->source, end);
    return end + (is_block && !has_sign && has_at(lexer, end, "\n"));
}

static size_t after_opener(const jinja_lexer *lexer, size_t at) {
    return at + 2 + (has_at(lexer, at + 2, "-") || has_at(lexer, at + 2, "+"));
}

/* Where text resumes if the tag at `at` is a block that holds only `word`; otherwise 0. */
static size_t after_lone_word(const jinja_lexer *lexer, size_t at, const char *word) {
    if (!has_at(lexer, at, "{%")) return 0;
    at = cria_jinja_skip_spaces(lexer->source, after_opener(lexer, at));
    if (!has_at(lexer, at, word)) return 0;
    return after_closer(lexer, cria_jinja_skip_spaces(lexer->source, at + strlen(word)), "%}");
}

/* ---- Outside tags ---- */

static bool opens_tag(const jinja_lexer *lexer, size_t at) {
    return has_at(lexer, at, "{{") || has_at(lexer, at, "{%") || has_at(lexer, at, "{#");
}

/* The text up to the tag at `tag`, less the whitespace that the tag removes. */
static jinja_token data_before(jinja_lexer *lexer, size_t tag) {
    const char *source = lexer->source.data;
    size_t begin = lexer->at;
    cria_str data = advance(lexer, tag);
    if (tag < lexer->source.len && source[tag + 2] == '-') {
        data = cria_jinja_trim_end(data);
    } else if (tag < lexer->source.len && source[tag + 1] != '{' && source[tag + 2] != '+') {
        size_t line = tag;
        while (line > begin && source[line - 1] != '\n') line--;
        bool begins_line = line == 0 || source[line - 1] == '\n';
        if (begins_line && cria_jinja_skip_spaces(lexer->source, line) == tag) data.len = line - begin;
    }
    return (jinja_token){.kind = JINJA_TOKEN_DATA, .spelling = data};
}

static jinja_token raw_block(jinja_lexer *lexer, size_t begin) {
    /* trim_blocks leaves the newline after this one tag alone. */
    advance(lexer, begin - (has_at(lexer, begin - 3, "%}\n") && lexer->source.data[begin - 4] != '-'));
    for (size_t tag = lexer->at; tag < lexer->source.len; tag++) {
        size_t end = after_lone_word(lexer, tag, "endraw");
        if (!end) continue;
        jinja_token data = data_before(lexer, tag);
        advance(lexer, end);
        return data;
    }
    return fail(lexer, "a raw block has no endraw");
}

/* Gives empty data. */
static jinja_token comment(jinja_lexer *lexer) {
    for (size_t at = after_opener(lexer, lexer->at); at < lexer->source.len; at++) {
        size_t end = after_closer(lexer, at, "#}");
        if (!end) continue;
        advance(lexer, end);
        return (jinja_token){.kind = JINJA_TOKEN_DATA};
    }
    return fail(lexer, "a comment is never closed");
}

static jinja_token outside_tag(jinja_lexer *lexer) {
    size_t tag = lexer->at;
    while (tag < lexer->source.len && (lexer->source.data[tag] != '{' || !opens_tag(lexer, tag))) tag++;
    if (tag > lexer->at) return data_before(lexer, tag);
    if (has_at(lexer, tag, "{#")) return comment(lexer);
    size_t raw = after_lone_word(lexer, tag, "raw");
    if (raw) return raw_block(lexer, raw);
    lexer->tag_end = has_at(lexer, tag, "{{") ? "}}" : "%}";
    advance(lexer, after_opener(lexer, tag));
    return (jinja_token){.kind = JINJA_TOKEN_SYMBOL, .spelling = cria_str_slice(lexer->source, tag, tag + 2)};
}

/* ---- Inside tags ---- */

/* Reads up to max_digits digits at *at, and fails the run if there are fewer than min_digits. */
static uint32_t read_code_point(jinja_lexer *lexer, size_t *at, int base, size_t min_digits, size_t max_digits) {
    char digits[9] = {0};
    size_t n =
        cria_min(strspn(lexer->source.data + *at, base == 8 ? "01234567" : "0123456789abcdefABCDEF"), max_digits);
    memcpy(digits, lexer->source.data + *at, n);
    *at += n;
    unsigned long code_point = strtoul(digits, NULL, base);
    if (n < min_digits || code_point > 0x10FFFF) fail(lexer, "a string has a malformed escape");
    return code_point >= 0xD800 && code_point <= 0xDFFF ? 0xFFFD : (uint32_t)code_point;
}

/* Python's escapes. *at is just past the backslash, which an unknown escape keeps. */
static void read_escape(jinja_lexer *lexer, size_t *at, jinja_text *out) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char letter = lexer->source.data[*at];
    const char *simple = letter ? strchr(letters, letter) : NULL;
    size_t n_hex = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    *at += simple || n_hex || letter == '\n';
    uint32_t code_point = simple                           ? (uint32_t)meanings[simple - letters]
                          : n_hex                          ? read_code_point(lexer, at, 16, n_hex, n_hex)
                          : letter >= '0' && letter <= '7' ? read_code_point(lexer, at, 8, 1, 3)
                                                           : '\\';
    if (letter != '\n') cria_jinja_append_code_point(lexer->run, out, code_point, false);
}

static jinja_token string_literal(jinja_lexer *lexer) {
    char quote = lexer->source.data[lexer->at];
    jinja_text text = {0};
    for (size_t at = lexer->at + 1; at < lexer->source.len;) {
        char c = lexer->source.data[at++];
        /* Without its store, so that no rendering can grow it in place. */
        if (c == quote) return (jinja_token){JINJA_TOKEN_LITERAL, advance(lexer, at), cria_jinja_name(text.str)};
        if (c == '\\')
            read_escape(lexer, &at, &text);
        else
            cria_jinja_append_as(lexer->run, &text, (cria_str){&c, 1}, false);
    }
    return fail(lexer, "a string is never closed");
}

static size_t after_digits(const char *source, size_t at) {
    while (is_digit(source[at])) at++;
    return at;
}

static jinja_token number_literal(jinja_lexer *lexer) {
    const char *source = lexer->source.data;
    size_t end = after_digits(source, lexer->at);
    bool is_attribute = source[lexer->at - 1] == '.'; /* As in pairs.0.1 */
    if (!is_attribute && source[end] == '.' && is_digit(source[end + 1])) end = after_digits(source, end + 1);
    if (!is_attribute && (source[end] == 'e' || source[end] == 'E')) {
        size_t digits = end + 1 + (source[end + 1] == '-' || source[end + 1] == '+');
        if (is_digit(source[digits])) end = after_digits(source, digits);
    }
    cria_str spelling = advance(lexer, end);
    jinja_value number = cria_jinja_parse_number(lexer->run, spelling);
    return number.kind == JINJA_UNDEFINED ? fail(lexer, "a number is out of range")
                                          : (jinja_token){JINJA_TOKEN_LITERAL, spelling, number};
}

static jinja_token symbol(jinja_lexer *lexer) {
    static const char *const pairs[] = {"==", "!=", "<=", ">=", "//", "**"};
    char c = lexer->source.data[lexer->at];
    size_t len = 1;
    for (size_t i = 0; i < CRIA_COUNT(pairs); i++) len += has_at(lexer, lexer->at, pairs[i]);
    if (c == '(' || c == '[' || c == '{') lexer->n_open_brackets++;
    if ((c == ')' || c == ']' || c == '}') && lexer->n_open_brackets) lexer->n_open_brackets--;
    return (jinja_token){.kind = JINJA_TOKEN_SYMBOL, .spelling = advance(lexer, lexer->at + len)};
}

static jinja_token inside_tag(jinja_lexer *lexer) {
    const char *source = lexer->source.data;
    size_t end = lexer->n_open_brackets ? 0 : after_closer(lexer, lexer->at, lexer->tag_end);
    if (end) {
        jinja_token closer = {.kind = JINJA_TOKEN_SYMBOL, .spelling = cria_str_of(lexer->tag_end)};
        advance(lexer, end);
        lexer->tag_end = NULL;
        return closer;
    }
    char c = source[lexer->at];
    if (c == '"' || c == '\'') return string_literal(lexer);
    if (is_digit(c)) return number_literal(lexer);
    if (!is_name_byte(c)) return symbol(lexer);
    for (end = lexer->at; is_name_byte(source[end]) && cria_jinja_skip_spaces(lexer->source, end) == end;)
        cria_jinja_next_character(lexer->source, &end);
    return (jinja_token){.kind = JINJA_TOKEN_NAME, .spelling = advance(lexer, end)};
}

jinja_token cria_jinja_next_token(jinja_lexer *lexer) {
    jinja_token token;
    do {
        if (lexer->tag_end) advance(lexer, cria_jinja_skip_spaces(lexer->source, lexer->at));
        if (lexer->at == lexer->source.len || !cria_jinja_ok(lexer->run)) return (jinja_token){0};
        lexer->run->line = lexer->line;
        token = lexer->tag_end ? inside_tag(lexer) : outside_tag(lexer);
    } while (token.kind == JINJA_TOKEN_DATA && token.spelling.len == 0);
    return token;
}

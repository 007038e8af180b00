/* The methods of strings. */
#include "text/template/builtins.h"

#include "text/template/print.h"

#include <utf8proc.h>

/* Whether the character at `offset` is among `set`, or is whitespace if that is left out. */
static bool is_stripped(jinja_run *run, cria_str str, size_t offset, jinja_value set) {
    size_t end = offset;
    uint32_t code_point = cria_jinja_next_character(str, &end);
    if (cria_jinja_is_missing(set)) return cria_jinja_spend(run, 1) && cria_jinja_is_space(code_point);
    return cria_jinja_find(run, cria_jinja_expect_text(run, set).str, cria_str_slice(str, offset, end), 0) != SIZE_MAX;
}

jinja_value cria_jinja_strip(jinja_run *run, const jinja_call *call) {
    jinja_text text = cria_jinja_to_text(run, call->self);
    size_t begin = 0, end = text.str.len;
    while ((call->variant & JINJA_AT_START) && begin < end && is_stripped(run, text.str, begin, call->arguments[0]))
        cria_jinja_next_character(text.str, &begin);
    while ((call->variant & JINJA_AT_END) && begin < end) {
        size_t last = cria_utf8_previous(text.str, end);
        if (!is_stripped(run, text.str, last, call->arguments[0])) break;
        end = last;
    }
    return cria_jinja_string(cria_jinja_slice(text, begin, end));
}

/* `previous` is the character before, or a space. */
static bool wants_upper_case(int variant, size_t offset, uint32_t previous) {
    utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)previous);
    switch (variant) {
    case JINJA_CAPITALIZE: return offset == 0;
    case JINJA_TITLE_METHOD: return category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_LT;
    case JINJA_TITLE_FILTER:
        return cria_jinja_is_space(previous) || (previous > 0 && previous < 0x80 && strchr("-({[<", (int)previous));
    default: return variant == JINJA_UPPER;
    }
}

jinja_value cria_jinja_change_case(jinja_run *run, const jinja_call *call) {
    jinja_text text = cria_jinja_to_text(run, call->self), out = {0};
    uint32_t previous = ' ';
    for (size_t begin = 0, end = 0; begin < text.str.len && cria_jinja_ok(run); begin = end) {
        utf8proc_int32_t c = (utf8proc_int32_t)cria_jinja_next_character(text.str, &end);
        bool upper = wants_upper_case(call->variant, begin, previous);
        uint32_t changed = (uint32_t)(upper ? utf8proc_toupper(c) : utf8proc_tolower(c));
        cria_jinja_append_code_point(run, &out, changed, cria_jinja_is_quoted(text, begin));
        previous = (uint32_t)c;
    }
    return cria_jinja_string(out);
}

jinja_text cria_jinja_join(jinja_run *run, jinja_list items, jinja_text separator) {
    jinja_text out = {0};
    for (size_t i = 0; i < items.len; i++) {
        if (i > 0) cria_jinja_append(run, &out, separator);
        cria_jinja_append(run, &out, cria_jinja_to_text(run, items.items[i]));
    }
    return out;
}

static jinja_value join(jinja_run *run, const jinja_call *call) {
    return cria_jinja_string(cria_jinja_join(run, cria_jinja_iterate(run, call->arguments[0]), call->self.text));
}

/* A count such as `maxsplit`, for which a negative number means no limit. */
static size_t count_limit(jinja_run *run, jinja_value count) {
    int64_t n = cria_jinja_is_missing(count) ? -1 : cria_jinja_expect_integer(run, count);
    return n < 0 ? SIZE_MAX : (size_t)n;
}

static void push_slice(jinja_run *run, jinja_list *parts, jinja_text text, size_t begin, size_t end) {
    cria_jinja_push(run, parts, cria_jinja_string(cria_jinja_slice(text, begin, end)));
}

/* An empty separator matches before and after every character. */
static jinja_list split_at(jinja_run *run, jinja_text text, cria_str separator, size_t max_splits) {
    jinja_list parts = {0};
    size_t begin = 0;
    for (size_t from = 0; parts.len < max_splits && cria_jinja_ok(run);) {
        size_t match = cria_jinja_find(run, text.str, separator, from);
        if (match == SIZE_MAX) break;
        push_slice(run, &parts, text, begin, match);
        from = begin = match + separator.len;
        if (separator.len > 0) continue;
        if (from == text.str.len) break;
        cria_jinja_next_character(text.str, &from);
    }
    push_slice(run, &parts, text, begin, text.str.len);
    return parts;
}

static jinja_list split_words(jinja_run *run, jinja_text text, size_t max_splits) {
    jinja_list words = {0};
    cria_str str = text.str;
    for (size_t end = 0, begin; (begin = cria_jinja_skip_spaces(str, end)) < str.len && cria_jinja_ok(run);) {
        end = words.len == max_splits ? str.len : begin;
        for (size_t next = end; end < str.len && !cria_jinja_is_space(cria_jinja_next_character(str, &next));)
            end = next;
        push_slice(run, &words, text, begin, end);
    }
    cria_jinja_spend(run, str.len / 4);
    return words;
}

static jinja_value split(jinja_run *run, const jinja_call *call) {
    size_t max_splits = count_limit(run, call->arguments[1]);
    if (cria_jinja_is_missing(call->arguments[0]))
        return cria_jinja_list(run, JINJA_LIST, split_words(run, call->self.text, max_splits));
    cria_str separator = cria_jinja_expect_text(run, call->arguments[0]).str;
    if (separator.len == 0) cria_jinja_fail(run, "split's separator is empty");
    return cria_jinja_list(run, JINJA_LIST, split_at(run, call->self.text, separator, max_splits));
}

jinja_value cria_jinja_replace(jinja_run *run, const jinja_call *call) {
    cria_str old = cria_jinja_to_text(run, call->arguments[0]).str;
    jinja_list parts = split_at(run, cria_jinja_to_text(run, call->self), old, count_limit(run, call->arguments[2]));
    return cria_jinja_string(cria_jinja_join(run, parts, cria_jinja_to_text(run, call->arguments[1])));
}

static bool ends_line(uint32_t c) {
    return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 || c == 0x2029;
}

static jinja_list split_into_lines(jinja_run *run, jinja_text text) {
    jinja_list lines = {0};
    size_t begin = 0;
    for (size_t at = 0, next = 0; at < text.str.len; at = next) {
        uint32_t c = cria_jinja_next_character(text.str, &next);
        if (!ends_line(c)) continue;
        push_slice(run, &lines, text, begin, at);
        if (c == '\r' && next < text.str.len && text.str.data[next] == '\n') next++;
        begin = next;
    }
    if (begin < text.str.len) push_slice(run, &lines, text, begin, text.str.len);
    cria_jinja_spend(run, text.str.len / 4);
    return lines;
}

static jinja_value split_lines(jinja_run *run, const jinja_call *call) {
    return cria_jinja_list(run, JINJA_LIST, split_into_lines(run, call->self.text));
}

jinja_value cria_jinja_indent(jinja_run *run, const jinja_call *call) {
    jinja_value width = call->arguments[0];
    jinja_text margin = width.kind == JINJA_STRING ? width.text : (jinja_text){0}, out = {0};
    int64_t n_spaces = width.kind == JINJA_UNDEFINED ? 4 : cria_jinja_is_integer(width) ? width.integer : 0;
    for (int64_t i = 0; i < n_spaces && cria_jinja_ok(run); i++) cria_jinja_append_own(run, &margin, " ");

    jinja_text text = cria_jinja_expect_text(run, call->self);
    cria_jinja_append_own(run, &text, "\n"); /* Keeps an empty last line. */
    jinja_list lines = split_into_lines(run, text);
    bool indents_first = cria_jinja_is_true(call->arguments[1]), indents_blank = cria_jinja_is_true(call->arguments[2]);
    for (size_t i = 0; i < lines.len; i++) {
        jinja_text line = lines.items[i].text;
        if (i > 0) cria_jinja_append_own(run, &out, "\n");
        if (i == 0 ? indents_first : indents_blank || line.str.len) cria_jinja_append(run, &out, margin);
        cria_jinja_append(run, &out, line);
    }
    return cria_jinja_string(out);
}

static bool has_affix(jinja_run *run, const jinja_call *call, jinja_value affix) {
    cria_str str = call->self.text.str, wanted = cria_jinja_expect_text(run, affix).str;
    if (wanted.len == 0) return true;
    if (!cria_jinja_spend(run, 1 + wanted.len / 64)) return false;
    return call->variant == JINJA_AT_START ? cria_str_starts_with(str, wanted) : cria_str_ends_with(str, wanted);
}

static jinja_value starts_or_ends_with(jinja_run *run, const jinja_call *call) {
    jinja_value affixes = call->arguments[0];
    if (affixes.kind != JINJA_TUPLE) return cria_jinja_boolean(has_affix(run, call, affixes));
    for (size_t i = 0; i < affixes.list->len; i++)
        if (has_affix(run, call, affixes.list->items[i])) return cria_jinja_boolean(true);
    return cria_jinja_boolean(false);
}

static jinja_value remove_affix(jinja_run *run, const jinja_call *call) {
    jinja_text text = call->self.text;
    size_t n = has_affix(run, call, call->arguments[0]) ? cria_jinja_expect_text(run, call->arguments[0]).str.len : 0;
    return cria_jinja_string(call->variant == JINJA_AT_START ? cria_jinja_slice(text, n, text.str.len)
                                                             : cria_jinja_slice(text, 0, text.str.len - n));
}

static jinja_value find(jinja_run *run, const jinja_call *call) {
    cria_str str = call->self.text.str;
    str.len = cria_jinja_find(run, str, cria_jinja_expect_text(run, call->arguments[0]).str, 0);
    return cria_jinja_integer(str.len == SIZE_MAX ? -1 : (int64_t)cria_jinja_count_characters(run, str));
}

static jinja_value count(jinja_run *run, const jinja_call *call) {
    cria_str part = cria_jinja_expect_text(run, call->arguments[0]).str;
    return cria_jinja_integer((int64_t)split_at(run, call->self.text, part, SIZE_MAX).len - 1);
}

/* What `{}`, `{0}` or `{name}` stands for. */
static jinja_value format_field(jinja_run *run, const jinja_call *call, cria_str field, int64_t *n_automatic) {
    jinja_value number = field.len ? cria_jinja_parse_number(run, field) : cria_jinja_integer((*n_automatic)++);
    size_t index = number.kind == JINJA_INTEGER ? (size_t)number.integer : SIZE_MAX;
    if (index < call->positional.len) return call->positional.items[index];
    const jinja_value *value = cria_jinja_lookup(run, &call->named, cria_jinja_name(field));
    if (!value) cria_jinja_fail(run, "format has no value for {%.*s}", CRIA_STR_ARG(field));
    return value ? *value : JINJA_UNDEFINED_VALUE;
}

static jinja_value format(jinja_run *run, const jinja_call *call) {
    jinja_text text = call->self.text, out = {0};
    int64_t n_automatic = 0;
    for (size_t at = 0, next = 0; at < text.str.len && cria_jinja_spend(run, 1); at = next) {
        uint32_t c = cria_jinja_next_character(text.str, &next);
        bool is_brace = c == '{' || c == '}', is_doubled = next < text.str.len && text.str.data[next] == (char)c;
        if (!is_brace || is_doubled) {
            cria_jinja_append(run, &out, cria_jinja_slice(text, at, next));
            next += is_brace;
            continue;
        }
        size_t close = c == '{' ? cria_jinja_find(run, text.str, cria_str_of("}"), next) : SIZE_MAX;
        if (close == SIZE_MAX) {
            cria_jinja_fail(run, "a format string has an unmatched brace");
            break;
        }
        jinja_value value = format_field(run, call, cria_str_slice(text.str, next, close), &n_automatic);
        cria_jinja_append(run, &out, cria_jinja_to_text(run, value));
        next = close + 1;
    }
    return cria_jinja_string(out);
}

const jinja_builtin cria_jinja_string_methods[] = {
    {"split", split, {"sep", "maxsplit"}, 0},
    {"splitlines", split_lines, {0}, 0},
    {"strip", cria_jinja_strip, {"chars"}, JINJA_AT_START | JINJA_AT_END},
    {"lstrip", cria_jinja_strip, {"chars"}, JINJA_AT_START},
    {"rstrip", cria_jinja_strip, {"chars"}, JINJA_AT_END},
    {"startswith", starts_or_ends_with, {"prefix"}, JINJA_AT_START},
    {"endswith", starts_or_ends_with, {"suffix"}, JINJA_AT_END},
    {"removeprefix", remove_affix, {"prefix"}, JINJA_AT_START},
    {"removesuffix", remove_affix, {"suffix"}, JINJA_AT_END},
    {"replace", cria_jinja_replace, {"old", "new", "count"}, 0},
    {"lower", cria_jinja_change_case, {0}, JINJA_LOWER},
    {"upper", cria_jinja_change_case, {0}, JINJA_UPPER},
    {"capitalize", cria_jinja_change_case, {0}, JINJA_CAPITALIZE},
    {"title", cria_jinja_change_case, {0}, JINJA_TITLE_METHOD},
    {"join", join, {"iterable"}, 0},
    {"find", find, {"sub"}, 0},
    {"count", count, {"sub"}, 0},
    {"format", format, {"*"}, 0},
    {0},
};

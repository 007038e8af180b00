/* The filters: `value | name(arguments)`. */
#include "text/template/builtins.h"

#include "text/template/operators.h"
#include "text/template/print.h"

#include <math.h>

/* ---- Single values ---- */

static jinja_value or_default(__attribute__((unused)) jinja_run *run, const jinja_call *call) {
    bool replaces_false = cria_jinja_is_true(call->arguments[1]);
    if (replaces_false ? cria_jinja_is_true(call->self) : call->self.kind != JINJA_UNDEFINED) return call->self;
    bool is_given = call->positional.len > 0 || call->arguments[0].kind != JINJA_UNDEFINED;
    return is_given ? call->arguments[0] : cria_jinja_string((jinja_text){0});
}

enum { PLAIN, SAFE, ESCAPED };

static jinja_value to_string(jinja_run *run, const jinja_call *call) {
    if (call->self.is_markup) return call->self;
    jinja_value string = cria_jinja_string(cria_jinja_to_text(run, call->self));
    if (call->variant == ESCAPED) string.text = cria_jinja_escape_html(run, string.text);
    string.is_markup = call->variant != PLAIN;
    return string;
}

/* `transformers` replaces jinja2's filter with one that passes its arguments to json.dumps. */
static jinja_value to_json(jinja_run *run, const jinja_call *call) {
    jinja_value indent = call->arguments[1], separators = call->arguments[2];
    jinja_json_style style = {
        .ensure_ascii = cria_jinja_is_true(call->arguments[0]),
        .sort_keys = cria_jinja_is_true(call->arguments[3]),
        .is_indented = !cria_jinja_is_missing(indent),
        .item_separator.str = cria_str_of(cria_jinja_is_missing(indent) ? ", " : ","),
        .key_separator.str = CRIA_STR(": "),
    };
    if (cria_jinja_is_integer(indent))
        indent = cria_jinja_operate(run, JINJA_MULTIPLY, cria_jinja_name(cria_str_of(" ")), indent);
    if (style.is_indented) style.indent = cria_jinja_expect_text(run, indent);
    if (!cria_jinja_is_missing(separators)) {
        style.item_separator =
            cria_jinja_expect_text(run, cria_jinja_subscript(run, separators, cria_jinja_integer(0)));
        style.key_separator = cria_jinja_expect_text(run, cria_jinja_subscript(run, separators, cria_jinja_integer(1)));
    }
    return cria_jinja_string(cria_jinja_to_json(run, call->self, &style));
}

/* The variant is the kind: an integer or a float. What is no number gives the default. */
static jinja_value to_number(jinja_run *run, const jinja_call *call) {
    jinja_value number = call->self;
    if (number.kind == JINJA_UNDEFINED) return cria_jinja_wrong_type(run, "a number", number);
    if (number.kind == JINJA_STRING) number = cria_jinja_parse_number(run, number.text.str);
    if (!cria_jinja_is_number(number) && call->arguments[0].kind != JINJA_UNDEFINED) return call->arguments[0];
    if (!cria_jinja_is_number(number)) number = cria_jinja_integer(0);
    if (call->variant == JINJA_FLOAT) return cria_jinja_float(cria_jinja_real(number));
    if (number.kind != JINJA_FLOAT) return cria_jinja_integer(number.integer);
    if (fabs(number.real) < 0x1p63) return cria_jinja_integer((int64_t)number.real);
    cria_jinja_fail(run, "an integer does not fit in 64 bits");
    return JINJA_UNDEFINED_VALUE;
}

static jinja_value absolute(jinja_run *run, const jinja_call *call) {
    bool is_negative = cria_jinja_compare(run, call->self, cria_jinja_integer(0)) < 0;
    return cria_jinja_operate(run, JINJA_MULTIPLY, call->self, cria_jinja_integer(is_negative ? -1 : 1));
}

/* ---- Sequences ---- */

static jinja_value length(jinja_run *run, const jinja_call *call) {
    jinja_value self = call->self;
    if (cria_jinja_has_list(self)) return cria_jinja_integer((int64_t)self.list->len);
    if (self.kind == JINJA_STRING) return cria_jinja_integer((int64_t)cria_jinja_count_characters(run, self.text.str));
    return cria_jinja_integer((int64_t)cria_jinja_iterate(run, self).len);
}

static jinja_value to_list(jinja_run *run, const jinja_call *call) {
    return cria_jinja_list(run, JINJA_LIST, cria_jinja_iterate(run, call->self));
}

static jinja_value first_or_last(jinja_run *run, const jinja_call *call) {
    jinja_list list = cria_jinja_iterate(run, call->self);
    return list.len ? list.items[call->variant == JINJA_AT_START ? 0 : list.len - 1] : JINJA_UNDEFINED_VALUE;
}

static jinja_value reverse(jinja_run *run, const jinja_call *call) {
    jinja_value forward = call->self.kind == JINJA_STRING ? call->self : to_list(run, call);
    return cria_jinja_take_slice(run, forward, JINJA_NONE_VALUE, JINJA_NONE_VALUE, cria_jinja_integer(-1));
}

static jinja_value items(jinja_run *run, const jinja_call *call) {
    if (call->self.kind == JINJA_UNDEFINED) return cria_jinja_list(run, JINJA_GENERATOR, (jinja_list){0});
    if (call->self.kind != JINJA_DICT) return cria_jinja_wrong_type(run, "a dict", call->self);
    return cria_jinja_list(run, JINJA_GENERATOR, cria_jinja_pairs(run, call->self.dict));
}

/* What an `attribute` argument such as "function.name" picks from an item. Without one, the item itself. */
static jinja_value follow(jinja_run *run, jinja_value item, jinja_value path) {
    if (cria_jinja_is_missing(path)) return item;
    if (path.kind != JINJA_STRING) return cria_jinja_subscript(run, item, path);
    for (size_t begin = 0, end; begin <= path.text.str.len && cria_jinja_ok(run); begin = end + 1) {
        end = cria_min(cria_jinja_find(run, path.text.str, cria_str_of("."), begin), path.text.str.len);
        jinja_text part = cria_jinja_slice(path.text, begin, end);
        bool is_index = part.str.len && part.str.data[0] >= '0' && part.str.data[0] <= '9';
        item = cria_jinja_subscript(run, item,
                                    is_index ? cria_jinja_parse_number(run, part.str) : cria_jinja_string(part));
    }
    return item;
}

static jinja_list follow_each(jinja_run *run, jinja_list list, jinja_value path) {
    jinja_list picked = {0};
    for (size_t i = 0; i < list.len; i++) cria_jinja_push(run, &picked, follow(run, list.items[i], path));
    return picked;
}

static jinja_value join(jinja_run *run, const jinja_call *call) {
    jinja_list list = follow_each(run, cria_jinja_iterate(run, call->self), call->arguments[1]);
    return cria_jinja_string(cria_jinja_join(run, list, cria_jinja_to_text(run, call->arguments[0])));
}

static jinja_value sum(jinja_run *run, const jinja_call *call) {
    jinja_list list = follow_each(run, cria_jinja_iterate(run, call->self), call->arguments[0]);
    jinja_value total = cria_jinja_is_missing(call->arguments[1]) ? cria_jinja_integer(0) : call->arguments[1];
    for (size_t i = 0; i < list.len; i++) total = cria_jinja_operate(run, JINJA_ADD, total, list.items[i]);
    return total;
}

/* ---- Order ---- */

static jinja_list sort_keys(jinja_run *run, jinja_list list, jinja_value case_sensitive, jinja_value path) {
    jinja_list keys = follow_each(run, list, path);
    for (size_t i = 0; i < keys.len && !cria_jinja_is_true(case_sensitive); i++)
        if (keys.items[i].kind == JINJA_STRING)
            keys.items[i] = cria_jinja_change_case(run, &(jinja_call){.self = keys.items[i], .variant = JINJA_LOWER});
    return keys;
}

static jinja_value sort(jinja_run *run, const jinja_call *call) {
    jinja_list list = cria_jinja_iterate(run, call->self);
    jinja_list keys = sort_keys(run, list, call->arguments[1], call->arguments[2]);
    return cria_jinja_list(run, JINJA_LIST, cria_jinja_sort(run, list, keys, cria_jinja_is_true(call->arguments[0])));
}

static jinja_value dictsort(jinja_run *run, const jinja_call *call) {
    if (call->self.kind != JINJA_DICT) return cria_jinja_wrong_type(run, "a dict", call->self);
    jinja_list pairs = cria_jinja_pairs(run, call->self.dict);
    bool by_value = cria_str_is(cria_jinja_to_text(run, call->arguments[1]).str, "value");
    jinja_list keys = sort_keys(run, pairs, call->arguments[0], cria_jinja_integer(by_value));
    return cria_jinja_list(run, JINJA_LIST, cria_jinja_sort(run, pairs, keys, cria_jinja_is_true(call->arguments[2])));
}

enum { SMALLEST, LARGEST };

static jinja_value extreme(jinja_run *run, const jinja_call *call) {
    jinja_list list = cria_jinja_iterate(run, call->self);
    jinja_list keys = sort_keys(run, list, call->arguments[0], call->arguments[1]);
    jinja_list sorted = cria_jinja_sort(run, list, keys, call->variant == LARGEST);
    return sorted.len ? sorted.items[0] : JINJA_UNDEFINED_VALUE;
}

static jinja_value unique(jinja_run *run, const jinja_call *call) {
    jinja_list list = cria_jinja_iterate(run, call->self);
    jinja_list keys = sort_keys(run, list, call->arguments[0], call->arguments[1]);
    jinja_dict seen = {0};
    for (size_t i = 0; i < keys.len && cria_jinja_ok(run); i++)
        if (!cria_jinja_lookup(run, &seen, keys.items[i])) cria_jinja_store(run, &seen, keys.items[i], list.items[i]);
    return cria_jinja_list(run, JINJA_GENERATOR, seen.values);
}

/* ---- Filters that apply another filter or a test ---- */

/* Applies the builtin that positional argument `name_at` names to `item`, with the arguments after it. */
static jinja_value delegate(jinja_run *run, const jinja_call *call, const jinja_builtin *table, size_t name_at,
                            jinja_value item) {
    jinja_value *name = &call->positional.items[name_at];
    jinja_call inner = {.self = item,
                        .positional = {.items = name + 1, .len = call->positional.len - name_at - 1},
                        .named = call->named};
    return cria_jinja_apply(run, table, cria_jinja_expect_text(run, *name).str, &inner);
}

static jinja_value map_item(jinja_run *run, const jinja_call *call, jinja_value item) {
    if (call->positional.len) return delegate(run, call, cria_jinja_filters, 0, item);
    const jinja_value *path = cria_jinja_lookup(run, &call->named, cria_jinja_name(cria_str_of("attribute")));
    const jinja_value *fallback = cria_jinja_lookup(run, &call->named, cria_jinja_name(cria_str_of("default")));
    if (!path) return cria_jinja_wrong_type(run, "a filter or an attribute to map", JINJA_UNDEFINED_VALUE);
    item = follow(run, item, *path);
    return item.kind == JINJA_UNDEFINED && fallback ? *fallback : item;
}

/* For these filters, anything false, even none, is an empty sequence. */
static jinja_list iterate_if_true(jinja_run *run, jinja_value value) {
    return cria_jinja_is_true(value) ? cria_jinja_iterate(run, value) : (jinja_list){0};
}

static jinja_value map(jinja_run *run, const jinja_call *call) {
    jinja_list list = iterate_if_true(run, call->self), mapped = {0};
    for (size_t i = 0; i < list.len; i++) cria_jinja_push(run, &mapped, map_item(run, call, list.items[i]));
    return cria_jinja_list(run, JINJA_GENERATOR, mapped);
}

enum { BY_ATTRIBUTE = 1, REJECTING = 2 };

static jinja_value select_items(jinja_run *run, const jinja_call *call) {
    jinja_list list = iterate_if_true(run, call->self), kept = {0};
    size_t test_at = call->variant & BY_ATTRIBUTE;
    if (call->positional.len < test_at) return cria_jinja_wrong_type(run, "an attribute", JINJA_UNDEFINED_VALUE);
    for (size_t i = 0; i < list.len; i++) {
        jinja_value verdict = test_at ? follow(run, list.items[i], call->positional.items[0]) : list.items[i];
        if (call->positional.len > test_at) verdict = delegate(run, call, cria_jinja_tests, test_at, verdict);
        if (cria_jinja_is_true(verdict) == !(call->variant & REJECTING)) cria_jinja_push(run, &kept, list.items[i]);
    }
    return cria_jinja_list(run, JINJA_GENERATOR, kept);
}

const jinja_builtin cria_jinja_filters[] = {
    {"tojson", to_json, {"ensure_ascii", "indent", "separators", "sort_keys"}, 0},
    {"length", length, {0}, 0},
    {"count", length, {0}, 0},
    {"default", or_default, {"default_value", "boolean"}, 0},
    {"d", or_default, {"default_value", "boolean"}, 0},
    {"string", to_string, {0}, PLAIN},
    {"safe", to_string, {0}, SAFE},
    {"escape", to_string, {0}, ESCAPED},
    {"e", to_string, {0}, ESCAPED},
    {"int", to_number, {"default"}, JINJA_INTEGER},
    {"float", to_number, {"default"}, JINJA_FLOAT},
    {"abs", absolute, {0}, 0},
    {"trim", cria_jinja_strip, {"chars"}, JINJA_AT_START | JINJA_AT_END},
    {"lower", cria_jinja_change_case, {0}, JINJA_LOWER},
    {"upper", cria_jinja_change_case, {0}, JINJA_UPPER},
    {"capitalize", cria_jinja_change_case, {0}, JINJA_CAPITALIZE},
    {"title", cria_jinja_change_case, {0}, JINJA_TITLE_FILTER},
    {"replace", cria_jinja_replace, {"old", "new", "count"}, 0},
    {"indent", cria_jinja_indent, {"width", "first", "blank"}, 0},
    {"list", to_list, {0}, 0},
    {"first", first_or_last, {0}, JINJA_AT_START},
    {"last", first_or_last, {0}, JINJA_AT_END},
    {"reverse", reverse, {0}, 0},
    {"items", items, {0}, 0},
    {"join", join, {"d", "attribute"}, 0},
    {"sum", sum, {"attribute", "start"}, 0},
    {"sort", sort, {"reverse", "case_sensitive", "attribute"}, 0},
    {"dictsort", dictsort, {"case_sensitive", "by", "reverse"}, 0},
    {"min", extreme, {"case_sensitive", "attribute"}, SMALLEST},
    {"max", extreme, {"case_sensitive", "attribute"}, LARGEST},
    {"unique", unique, {"case_sensitive", "attribute"}, 0},
    {"map", map, {"*"}, 0},
    {"select", select_items, {"*"}, 0},
    {"reject", select_items, {"*"}, REJECTING},
    {"selectattr", select_items, {"*"}, BY_ATTRIBUTE},
    {"rejectattr", select_items, {"*"}, BY_ATTRIBUTE | REJECTING},
    {0},
};

#include "text/template/value.h"

jinja_value cria_jinja_list(jinja_run *run, jinja_kind kind, jinja_list list) {
    jinja_list *shared = cria_jinja_alloc(run, 1, sizeof *shared);
    if (!shared) return JINJA_UNDEFINED_VALUE;
    *shared = list;
    shared->capacity = list.len; /* Spare room may belong to the list that this one was taken from. */
    return (jinja_value){.kind = kind, .list = shared};
}

jinja_value cria_jinja_dict(jinja_run *run, jinja_kind kind, jinja_dict dict) {
    jinja_dict *shared = cria_jinja_alloc(run, 1, sizeof *shared);
    if (!shared) return JINJA_UNDEFINED_VALUE;
    *shared = dict;
    return (jinja_value){.kind = kind, .dict = shared};
}

static bool make_room(jinja_run *run, jinja_list *list) {
    if (list->items && list->len < list->capacity) return cria_jinja_ok(run);
    size_t capacity = cria_max(2, 2 * list->len);
    jinja_value *items = cria_jinja_alloc(run, capacity, sizeof *items);
    if (!items) return false;
    if (list->items) memcpy(items, list->items, list->len * sizeof *items);
    *list = (jinja_list){items, list->len, capacity};
    return true;
}

void cria_jinja_push(jinja_run *run, jinja_list *list, jinja_value item) {
    if (make_room(run, list)) list->items[list->len++] = item;
}

static void add_entry(jinja_run *run, jinja_dict *dict, jinja_value key, jinja_value value) {
    if (!make_room(run, &dict->keys) || !make_room(run, &dict->values)) return;
    dict->keys.items[dict->keys.len++] = key;
    dict->values.items[dict->values.len++] = value;
}

jinja_value *cria_jinja_lookup(jinja_run *run, const jinja_dict *dict, jinja_value key) {
    size_t i = 0;
    while (i < dict->keys.len && !cria_jinja_equal(run, dict->keys.items[i], key)) i++;
    cria_jinja_spend(run, i / 2);
    return i < dict->keys.len ? &dict->values.items[i] : NULL;
}

void cria_jinja_store(jinja_run *run, jinja_dict *dict, jinja_value key, jinja_value value) {
    jinja_value *slot = cria_jinja_lookup(run, dict, key);
    if (slot)
        *slot = value;
    else
        add_entry(run, dict, key, value);
}

/* ---- The caller's data ---- */

static jinja_value quoted_string(jinja_run *run, cria_str str) {
    jinja_text text = {0};
    cria_jinja_append_as(run, &text, str, true);
    return cria_jinja_string(text);
}

static jinja_value from_json_string(jinja_run *run, const json_t *string, const json_t *own_strings) {
    for (size_t i = 0; i < json_array_size(own_strings); i++)
        if (json_array_get(own_strings, i) == string) return cria_jinja_name(cria_json_str(string));
    return quoted_string(run, cria_json_str(string));
}

static jinja_value from_json_array(jinja_run *run, const json_t *array, const json_t *own_strings) {
    jinja_list list = {0};
    for (size_t i = 0; i < json_array_size(array); i++)
        cria_jinja_push(run, &list, cria_jinja_from_json(run, json_array_get(array, i), own_strings));
    return cria_jinja_list(run, JINJA_LIST, list);
}

static jinja_value from_json_object(jinja_run *run, json_t *object, const json_t *own_strings) {
    jinja_dict dict = {0};
    for (void *entry = json_object_iter(object); entry; entry = json_object_iter_next(object, entry)) {
        jinja_value key = quoted_string(run, (cria_str){json_object_iter_key(entry), json_object_iter_key_len(entry)});
        add_entry(run, &dict, key, cria_jinja_from_json(run, json_object_iter_value(entry), own_strings));
    }
    return cria_jinja_dict(run, JINJA_DICT, dict);
}

jinja_value cria_jinja_from_json(jinja_run *run, json_t *json, const json_t *own_strings) {
    switch (json_typeof(json)) {
    case JSON_OBJECT: return from_json_object(run, json, own_strings);
    case JSON_ARRAY: return from_json_array(run, json, own_strings);
    case JSON_STRING: return from_json_string(run, json, own_strings);
    case JSON_INTEGER: return cria_jinja_integer(json_integer_value(json));
    case JSON_REAL: return cria_jinja_float(json_real_value(json));
    case JSON_NULL: return JINJA_NONE_VALUE;
    default: return cria_jinja_boolean(json_is_true(json));
    }
}

/* ---- Conversions ---- */

/* JSON's reader does the work, because strtod follows the locale. */
jinja_value cria_jinja_parse_number(jinja_run *run, cria_str text) {
    while (text.len > 1 && (text.data[0] == '0' || text.data[0] == '+') && text.data[1] >= '0' && text.data[1] <= '9')
        text = cria_str_slice(text, 1, text.len);
    json_t *json = NULL;
    if (cria_jinja_spend(run, 16 + text.len) && text.len && cria_json_parse(text, &json, NULL) == CRIA_ERR_NO_MEMORY)
        cria_jinja_fail_as(run, CRIA_ERR_NO_MEMORY, "out of memory");
    jinja_value number = json_is_number(json) ? cria_jinja_from_json(run, json, NULL) : JINJA_UNDEFINED_VALUE;
    json_decref(json);
    return number;
}

jinja_value cria_jinja_wrong_type(jinja_run *run, const char *wanted, jinja_value got) {
    static const char *const names[] = {
        [JINJA_UNDEFINED] = "an undefined value",
        [JINJA_NONE] = "none",
        [JINJA_BOOLEAN] = "a boolean",
        [JINJA_INTEGER] = "an integer",
        [JINJA_FLOAT] = "a float",
        [JINJA_STRING] = "a string",
        [JINJA_LIST] = "a list",
        [JINJA_TUPLE] = "a tuple",
        [JINJA_GENERATOR] = "a generator",
        [JINJA_DICT] = "a dict",
        [JINJA_NAMESPACE] = "a namespace",
        [JINJA_LOOP] = "a loop",
        [JINJA_MACRO] = "a macro",
        [JINJA_BUILTIN] = "a function",
    };
    if (got.kind == JINJA_UNDEFINED && got.text.str.len)
        cria_jinja_fail(run, "expected %s, but '%.*s' is undefined", wanted, CRIA_STR_ARG(got.text.str));
    else
        cria_jinja_fail(run, "expected %s, but got %s", wanted, names[got.kind]);
    return JINJA_UNDEFINED_VALUE;
}

jinja_text cria_jinja_expect_text(jinja_run *run, jinja_value value) {
    if (value.kind == JINJA_STRING) return value.text;
    cria_jinja_wrong_type(run, "a string", value);
    return (jinja_text){0};
}

int64_t cria_jinja_expect_integer(jinja_run *run, jinja_value value) {
    if (cria_jinja_is_integer(value)) return value.integer;
    cria_jinja_wrong_type(run, "an integer", value);
    return 0;
}

static jinja_list characters(jinja_run *run, jinja_text text) {
    jinja_list list = {0};
    for (size_t begin = 0, end = 0; begin < text.str.len && cria_jinja_ok(run); begin = end) {
        cria_jinja_next_character(text.str, &end);
        cria_jinja_push(run, &list, cria_jinja_string(cria_jinja_slice(text, begin, end)));
    }
    return list;
}

jinja_list cria_jinja_iterate(jinja_run *run, jinja_value value) {
    jinja_list list = {0};
    if (cria_jinja_has_list(value))
        list = *value.list;
    else if (value.kind == JINJA_DICT)
        list = value.dict->keys;
    else if (value.kind == JINJA_STRING)
        list = characters(run, value.text);
    else if (value.kind != JINJA_UNDEFINED)
        cria_jinja_wrong_type(run, "something to iterate over", value);
    return cria_jinja_spend(run, list.len) ? (jinja_list){list.items, list.len, list.len} : (jinja_list){0};
}

jinja_list cria_jinja_pairs(jinja_run *run, const jinja_dict *dict) {
    jinja_list pairs = {0};
    for (size_t i = 0; i < dict->keys.len; i++) {
        jinja_list pair = {0};
        cria_jinja_push(run, &pair, dict->keys.items[i]);
        cria_jinja_push(run, &pair, dict->values.items[i]);
        cria_jinja_push(run, &pairs, cria_jinja_list(run, JINJA_TUPLE, pair));
    }
    return pairs;
}

bool cria_jinja_is_true(jinja_value value) {
    switch (value.kind) {
    case JINJA_UNDEFINED:
    case JINJA_NONE: return false;
    case JINJA_BOOLEAN:
    case JINJA_INTEGER: return value.integer != 0;
    case JINJA_FLOAT: return value.real != 0;
    case JINJA_STRING: return value.text.str.len > 0;
    case JINJA_LIST:
    case JINJA_TUPLE: return value.list->len > 0;
    case JINJA_DICT: return value.dict->keys.len > 0;
    default: return true;
    }
}

/* ---- Equality and order ---- */

static size_t count_equal_items(jinja_run *run, const jinja_list *a, const jinja_list *b) {
    if (!cria_jinja_enter(run)) return 0;
    size_t n = 0, n_shared = cria_min(a->len, b->len);
    while (n < n_shared && cria_jinja_spend(run, 1) && cria_jinja_equal(run, a->items[n], b->items[n])) n++;
    cria_jinja_leave(run);
    return n;
}

static bool dicts_equal(jinja_run *run, const jinja_dict *a, const jinja_dict *b) {
    if (a->keys.len != b->keys.len || !cria_jinja_enter(run)) return false;
    bool equal = true;
    for (size_t i = 0; equal && i < a->keys.len; i++) {
        const jinja_value *other = cria_jinja_lookup(run, b, a->keys.items[i]);
        equal = other && cria_jinja_spend(run, 1) && cria_jinja_equal(run, a->values.items[i], *other);
    }
    cria_jinja_leave(run);
    return equal;
}

static int compare_numbers(jinja_value a, jinja_value b) {
    if (cria_jinja_is_integer(a) && cria_jinja_is_integer(b)) return (a.integer > b.integer) - (a.integer < b.integer);
    return (cria_jinja_real(a) > cria_jinja_real(b)) - (cria_jinja_real(a) < cria_jinja_real(b));
}

/* UTF-8 sorts by code point, as Python does. */
static int compare_strings(jinja_run *run, cria_str a, cria_str b) {
    size_t n_shared = cria_min(a.len, b.len);
    if (n_shared >= 64 && !cria_jinja_spend(run, n_shared / 64)) return 0;
    int order = a.len && b.len ? memcmp(a.data, b.data, n_shared) : 0;
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

bool cria_jinja_equal(jinja_run *run, jinja_value a, jinja_value b) {
    if (cria_jinja_is_number(a) && cria_jinja_is_number(b)) return compare_numbers(a, b) == 0;
    if (a.kind != b.kind) return false;
    switch (a.kind) {
    case JINJA_STRING: return a.text.str.len == b.text.str.len && compare_strings(run, a.text.str, b.text.str) == 0;
    case JINJA_LIST:
    case JINJA_TUPLE: return a.list->len == b.list->len && count_equal_items(run, a.list, b.list) == a.list->len;
    case JINJA_DICT: return dicts_equal(run, a.dict, b.dict);
    case JINJA_NAMESPACE: return a.dict == b.dict;
    case JINJA_MACRO: return a.macro.definition == b.macro.definition;
    default: return cria_jinja_is_missing(a);
    }
}

static int compare_lists(jinja_run *run, const jinja_list *a, const jinja_list *b) {
    size_t n_equal = count_equal_items(run, a, b);
    if (n_equal == cria_min(a->len, b->len)) return (a->len > b->len) - (a->len < b->len);
    if (!cria_jinja_enter(run)) return 0;
    int order = cria_jinja_compare(run, a->items[n_equal], b->items[n_equal]);
    cria_jinja_leave(run);
    return order;
}

int cria_jinja_compare(jinja_run *run, jinja_value a, jinja_value b) {
    if (cria_jinja_is_number(a) && cria_jinja_is_number(b)) return compare_numbers(a, b);
    if (a.kind == JINJA_STRING) return compare_strings(run, a.text.str, cria_jinja_expect_text(run, b).str);
    if (cria_jinja_has_list(a) && a.kind == b.kind) return compare_lists(run, a.list, b.list);
    cria_jinja_wrong_type(run, "two numbers, strings or lists to compare", cria_jinja_is_number(a) ? b : a);
    return 0;
}

/* A merge sort of indices: qsort is not stable, and a failed run compares inconsistently. */
static void sort_indices(jinja_run *run, const jinja_value *keys, int sign, size_t *order, size_t *spare, size_t n) {
    if (n < 2 || !cria_jinja_spend(run, n)) return;
    size_t half = n / 2;
    sort_indices(run, keys, sign, order, spare, half);
    sort_indices(run, keys, sign, order + half, spare, n - half);
    memcpy(spare, order, half * sizeof *order);
    for (size_t left = 0, right = half, out = 0; left < half; out++) {
        bool right_first = right < n && sign * cria_jinja_compare(run, keys[order[right]], keys[spare[left]]) < 0;
        order[out] = right_first ? order[right++] : spare[left++];
    }
}

jinja_list cria_jinja_sort(jinja_run *run, jinja_list items, jinja_list keys, bool descending) {
    jinja_list sorted = {0};
    size_t *order = cria_jinja_alloc(run, 2 * items.len, sizeof *order);
    if (!order) return sorted;
    for (size_t i = 0; i < items.len; i++) order[i] = i;
    sort_indices(run, keys.items, descending ? -1 : 1, order, order + items.len, items.len);
    for (size_t i = 0; i < items.len; i++) cria_jinja_push(run, &sorted, items.items[order[i]]);
    return sorted;
}

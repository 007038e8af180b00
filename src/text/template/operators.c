#include "text/template/operators.h"

#include "text/template/builtins.h"
#include "text/template/print.h"

#include <math.h>

/* ---- Arithmetic ---- */

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent > 0; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*result, base, result)) return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return true;
    }
    return false;
}

/* Python rounds quotients down, so a remainder has the divisor's sign. */
static jinja_value integer_arithmetic(jinja_run *run, jinja_operator operation, int64_t a, int64_t b) {
    int64_t result = 0;
    bool overflows = false;
    switch (operation) {
    case JINJA_ADD: overflows = __builtin_add_overflow(a, b, &result); break;
    case JINJA_SUBTRACT: overflows = __builtin_sub_overflow(a, b, &result); break;
    case JINJA_MULTIPLY: overflows = __builtin_mul_overflow(a, b, &result); break;
    case JINJA_POWER: overflows = power_overflows(a, b, &result); break;
    default:
        overflows = a == INT64_MIN && b == -1;
        if (overflows || b == 0) break;
        bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        result = operation == JINJA_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    }
    if (overflows) cria_jinja_fail(run, "an integer does not fit in 64 bits");
    return cria_jinja_integer(result);
}

static double float_arithmetic(jinja_operator operation, double a, double b) {
    switch (operation) {
    case JINJA_ADD: return a + b;
    case JINJA_SUBTRACT: return a - b;
    case JINJA_MULTIPLY: return a * b;
    case JINJA_DIVIDE: return a / b;
    case JINJA_FLOOR_DIVIDE: return floor(a / b);
    case JINJA_MODULO: return fmod(a, b) == 0 ? copysign(0, b) : fmod(a, b) + ((a < 0) != (b < 0) ? b : 0);
    default: return pow(a, b);
    }
}

static jinja_value arithmetic(jinja_run *run, jinja_operator operation, jinja_value a, jinja_value b) {
    if (!cria_jinja_is_number(a)) return cria_jinja_wrong_type(run, "a number", a);
    if (!cria_jinja_is_number(b)) return cria_jinja_wrong_type(run, "a number", b);
    bool divides = operation == JINJA_DIVIDE || operation == JINJA_FLOOR_DIVIDE || operation == JINJA_MODULO;
    if (divides && !cria_jinja_is_true(b)) cria_jinja_fail(run, "division by zero");
    bool gives_fraction = operation == JINJA_DIVIDE || (operation == JINJA_POWER && cria_jinja_real(b) < 0);
    if (a.kind == JINJA_FLOAT || b.kind == JINJA_FLOAT || gives_fraction)
        return cria_jinja_float(float_arithmetic(operation, cria_jinja_real(a), cria_jinja_real(b)));
    return integer_arithmetic(run, operation, a.integer, b.integer);
}

/* ---- Strings and lists ---- */

static bool is_sequence(jinja_value value) {
    return value.kind == JINJA_STRING || value.kind == JINJA_LIST || value.kind == JINJA_TUPLE;
}

static jinja_value add_strings(jinja_run *run, jinja_value a, jinja_value b) {
    jinja_text more = cria_jinja_expect_text(run, b);
    if (b.is_markup && !a.is_markup) a.text = cria_jinja_escape_html(run, a.text);
    if (a.is_markup && !b.is_markup) more = cria_jinja_escape_html(run, more);
    cria_jinja_append(run, &a.text, more);
    a.is_markup |= b.is_markup;
    return a;
}

static void extend(jinja_run *run, jinja_list *list, jinja_value more) {
    jinja_list items = cria_jinja_iterate(run, more);
    for (size_t i = 0; i < items.len; i++) cria_jinja_push(run, list, items.items[i]);
}

static jinja_value add(jinja_run *run, jinja_value a, jinja_value b) {
    if (!is_sequence(a)) return arithmetic(run, JINJA_ADD, a, b);
    if (a.kind == JINJA_STRING) return add_strings(run, a, b);
    if (b.kind != a.kind) return cria_jinja_wrong_type(run, a.kind == JINJA_LIST ? "a list" : "a tuple", b);
    jinja_list sum = cria_jinja_iterate(run, a);
    extend(run, &sum, b);
    return cria_jinja_list(run, a.kind, sum);
}

static jinja_value repeat(jinja_run *run, jinja_value sequence, jinja_value count) {
    jinja_text text = {0};
    jinja_list list = {0};
    int64_t n = cria_jinja_expect_integer(run, count);
    for (int64_t i = 0; i < n && cria_jinja_is_true(sequence) && cria_jinja_ok(run); i++) {
        if (sequence.kind == JINJA_STRING)
            cria_jinja_append(run, &text, sequence.text);
        else
            extend(run, &list, sequence);
    }
    return sequence.kind == JINJA_STRING ? cria_jinja_string(text) : cria_jinja_list(run, sequence.kind, list);
}

static jinja_value multiply(jinja_run *run, jinja_value a, jinja_value b) {
    if (is_sequence(a)) return repeat(run, a, b);
    return is_sequence(b) ? repeat(run, b, a) : arithmetic(run, JINJA_MULTIPLY, a, b);
}

static jinja_value concatenate(jinja_run *run, jinja_value a, jinja_value b) {
    jinja_text text = cria_jinja_to_text(run, a);
    cria_jinja_append(run, &text, cria_jinja_to_text(run, b));
    return cria_jinja_string(text);
}

static bool contains(jinja_run *run, jinja_value whole, jinja_value part) {
    if (whole.kind == JINJA_DICT) return cria_jinja_lookup(run, whole.dict, part) != NULL;
    if (whole.kind == JINJA_STRING)
        return cria_jinja_find(run, whole.text.str, cria_jinja_expect_text(run, part).str, 0) != SIZE_MAX;
    jinja_list items = cria_jinja_iterate(run, whole);
    for (size_t i = 0; i < items.len; i++)
        if (cria_jinja_equal(run, items.items[i], part)) return true;
    return false;
}

jinja_value cria_jinja_operate(jinja_run *run, jinja_operator operation, jinja_value a, jinja_value b) {
    switch (operation) {
    case JINJA_ADD: return add(run, a, b);
    case JINJA_MULTIPLY: return multiply(run, a, b);
    case JINJA_CONCATENATE: return concatenate(run, a, b);
    case JINJA_EQUAL: return cria_jinja_boolean(cria_jinja_equal(run, a, b));
    case JINJA_NOT_EQUAL: return cria_jinja_boolean(!cria_jinja_equal(run, a, b));
    case JINJA_LESS: return cria_jinja_boolean(cria_jinja_compare(run, a, b) < 0);
    case JINJA_LESS_EQUAL: return cria_jinja_boolean(cria_jinja_compare(run, a, b) <= 0);
    case JINJA_GREATER: return cria_jinja_boolean(cria_jinja_compare(run, a, b) > 0);
    case JINJA_GREATER_EQUAL: return cria_jinja_boolean(cria_jinja_compare(run, a, b) >= 0);
    case JINJA_IN: return cria_jinja_boolean(contains(run, b, a));
    case JINJA_NOT_IN: return cria_jinja_boolean(!contains(run, b, a));
    default: return arithmetic(run, operation, a, b);
    }
}

/* ---- Attributes and subscripts ---- */

static jinja_value undefined_named(jinja_value key) {
    return key.kind == JINJA_STRING ? (jinja_value){.kind = JINJA_UNDEFINED, .text = key.text} : JINJA_UNDEFINED_VALUE;
}

static jinja_value loop_attribute(const jinja_loop *loop, jinja_value key) {
    cria_str name = key.text.str;
    int64_t index = (int64_t)loop->index, len = (int64_t)loop->list.len;
    if (cria_str_is(name, "first")) return cria_jinja_boolean(index == 0);
    if (cria_str_is(name, "last")) return cria_jinja_boolean(index == len - 1);
    if (cria_str_is(name, "index0")) return cria_jinja_integer(index);
    if (cria_str_is(name, "index")) return cria_jinja_integer(index + 1);
    if (cria_str_is(name, "revindex0")) return cria_jinja_integer(len - index - 1);
    if (cria_str_is(name, "revindex")) return cria_jinja_integer(len - index);
    if (cria_str_is(name, "length")) return cria_jinja_integer(len);
    if (cria_str_is(name, "previtem") && index > 0) return loop->list.items[index - 1];
    if (cria_str_is(name, "nextitem") && index + 1 < len) return loop->list.items[index + 1];
    return undefined_named(key);
}

/* The offset of character `index`, which may be one past the last. */
static size_t character_offset(cria_str str, int64_t index) {
    size_t offset = 0;
    for (int64_t i = 0; i < index; i++) cria_jinja_next_character(str, &offset);
    return offset;
}

static int64_t sequence_len(jinja_run *run, jinja_value sequence) {
    if (sequence.kind != JINJA_STRING) return (int64_t)sequence.list->len;
    cria_jinja_spend(run, sequence.text.str.len / 4); /* The walk to an offset that follows. */
    return (int64_t)cria_jinja_count_characters(run, sequence.text.str);
}

/* Items begin to end, sharing the sequence's memory. */
static jinja_value run_of_items(jinja_run *run, jinja_value sequence, int64_t begin, int64_t end) {
    jinja_text text = sequence.text;
    if (sequence.kind == JINJA_STRING)
        return cria_jinja_string(
            cria_jinja_slice(text, character_offset(text.str, begin), character_offset(text.str, end)));
    jinja_list items = {0};
    if (begin < end) items = (jinja_list){.items = sequence.list->items + begin, .len = (size_t)(end - begin)};
    return cria_jinja_list(run, sequence.kind, items);
}

static jinja_value find_item(jinja_run *run, jinja_value object, jinja_value key) {
    if (object.kind == JINJA_UNDEFINED) return cria_jinja_wrong_type(run, "an object", object);
    if (object.kind == JINJA_LOOP && key.kind == JINJA_STRING) return loop_attribute(object.loop, key);
    if (object.kind == JINJA_DICT || object.kind == JINJA_NAMESPACE) {
        const jinja_value *item = cria_jinja_lookup(run, object.dict, key);
        return item ? *item : undefined_named(key);
    }
    if (!is_sequence(object) || !cria_jinja_is_integer(key)) return undefined_named(key);
    int64_t len = sequence_len(run, object), index = key.integer < 0 ? key.integer + len : key.integer;
    if (index < 0 || index >= len) return JINJA_UNDEFINED_VALUE;
    return object.kind == JINJA_STRING ? run_of_items(run, object, index, index + 1) : object.list->items[index];
}

static jinja_value find_method(jinja_run *run, jinja_value object, jinja_value name) {
    const jinja_builtin *method = name.kind == JINJA_STRING ? cria_jinja_find_method(object.kind, name.text.str) : NULL;
    jinja_value *self = method ? cria_jinja_alloc(run, 1, sizeof *self) : NULL;
    if (!self) return undefined_named(name);
    *self = object;
    return (jinja_value){.kind = JINJA_BUILTIN, .builtin = {method, self}};
}

jinja_value cria_jinja_attribute(jinja_run *run, jinja_value object, jinja_value name) {
    jinja_value method = find_method(run, object, name);
    return method.kind != JINJA_UNDEFINED ? method : find_item(run, object, name);
}

jinja_value cria_jinja_subscript(jinja_run *run, jinja_value object, jinja_value key) {
    jinja_value item = find_item(run, object, key);
    return item.kind != JINJA_UNDEFINED ? item : find_method(run, object, key);
}

/* ---- Slices ---- */

/* A backward slice runs from len - 1 down to -1, and a forward one from 0 up to len. */
static int64_t slice_bound(jinja_run *run, jinja_value bound, int64_t len, bool backward, bool is_start) {
    int64_t lowest = backward ? -1 : 0, highest = lowest + len;
    if (bound.kind == JINJA_NONE) return is_start == backward ? highest : lowest;
    int64_t index = cria_jinja_expect_integer(run, bound);
    if (index < 0) index += len;
    return index < lowest ? lowest : index > highest ? highest : index;
}

jinja_value cria_jinja_take_slice(jinja_run *run, jinja_value object, jinja_value start, jinja_value stop,
                                  jinja_value step) {
    if (!is_sequence(object)) return cria_jinja_wrong_type(run, "a string or a list to slice", object);
    int64_t len = sequence_len(run, object);
    int64_t stride = step.kind == JINJA_NONE ? 1 : cria_jinja_expect_integer(run, step);
    if (stride == 0) cria_jinja_fail(run, "a slice's step is zero");
    bool backward = stride < 0;
    int64_t begin = slice_bound(run, start, len, backward, true), end = slice_bound(run, stop, len, backward, false);
    if (stride == 1) return run_of_items(run, object, begin, end);

    jinja_list items = cria_jinja_iterate(run, object), taken = {0};
    jinja_text text = {0};
    for (int64_t i = begin; (backward ? i > end : i < end) && cria_jinja_ok(run);) {
        if (object.kind == JINJA_STRING)
            cria_jinja_append(run, &text, items.items[i].text);
        else
            cria_jinja_push(run, &taken, items.items[i]);
        if (__builtin_add_overflow(i, stride, &i)) break;
    }
    return object.kind == JINJA_STRING ? cria_jinja_string(text) : cria_jinja_list(run, object.kind, taken);
}

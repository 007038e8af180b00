/* Turns `not` into anyOf: a value fails a schema if it fails one keyword. Only the outermost schema is rewritten; those
 * within it get a `not` of their own, which is rewritten if the compiler comes to it.
 *
 * Leaving a way to fail out is safe, since it only narrows what is generated. None is offered for uniqueItems. */
#include "text/grammar/schema/compiler.h"

#include "base/json.h"

#include <math.h>

typedef struct {
    schema_compiler *c;
    schema_part part; /* What is negated. */
    json_t *ways;
} negation;

/* Takes over the reference. */
static void offer(negation *n, json_t *way) {
    n->ways = cria_schema_append(n->c, n->ways, way);
}

/* A keyword passes any value of another type, so a way to fail it names the type. */
static json_t *typed(negation *n, unsigned types, schema_keyword keyword, json_t *value) {
    return cria_schema_with(n->c, cria_schema_of(n->c, keyword, value), KEY_TYPE_BITS, json_integer(types));
}

static json_t *pair(negation *n, json_t *first, json_t *second) {
    return cria_schema_append(n->c, cria_schema_append(n->c, json_array(), first), second);
}

static json_t *both(negation *n, json_t *first, json_t *second) {
    return cria_schema_of(n->c, KEY_ALL_OF, pair(n, first, second));
}

static json_t *get(const negation *n, schema_keyword keyword) {
    return cria_schema_get(&n->part, keyword);
}

static bool allows_all(const json_t *schema) {
    return !schema || json_is_true(schema) || (json_is_object(schema) && json_object_size(schema) == 0);
}

/* ---- Any value ---- */

static void fail_one(negation *n, json_t *schemas) {
    for (size_t i = 0; i < json_array_size(schemas) && n->ways; i++)
        offer(n, cria_schema_not(n->c, json_array_get(schemas, i)));
}

static void fail_all(negation *n, json_t *schemas) {
    json_t *each = json_array();
    for (size_t i = 0; i < json_array_size(schemas) && each; i++)
        each = cria_schema_append(n->c, each, cria_schema_not(n->c, json_array_get(schemas, i)));
    offer(n, cria_schema_of(n->c, KEY_ALL_OF, each));
}

static void pass_two(negation *n, json_t *schemas) {
    for (size_t i = 0; i < json_array_size(schemas) && n->ways; i++)
        for (size_t k = 0; k < i && n->ways; k++)
            offer(n, both(n, json_incref(json_array_get(schemas, k)), json_incref(json_array_get(schemas, i))));
}

static void fail_condition(negation *n, json_t *condition) {
    schema_compiler *c = n->c;
    json_t *then = json_object_get(n->part.place->schema, "then");
    json_t *otherwise = json_object_get(n->part.place->schema, "else");
    if (then) offer(n, both(n, json_incref(condition), cria_schema_not(c, then)));
    if (otherwise) offer(n, both(n, cria_schema_not(c, condition), cria_schema_not(c, otherwise)));
}

/* Takes over the reference. */
static void avoid_values(negation *n, json_t *values) {
    schema_compiler *c = n->c;
    json_t *each = cria_schema_append(c, json_array(), cria_schema_of(c, KEY_EXCLUDED, json_incref(values)));
    for (size_t i = 0; i < json_array_size(values) && each; i++) {
        json_t *value = json_array_get(values, i);
        if (json_is_array(value) || json_is_object(value))
            each = cria_schema_append(c, each, cria_schema_of(c, KEY_NOT, cria_schema_exactly(c, value)));
    }
    json_decref(values);
    offer(n, cria_schema_of(c, KEY_ALL_OF, each));
}

/* ---- Numbers, strings and counts ---- */

/* `side` is 0 for a lower bound and 1 for an upper one. */
static void break_bound(negation *n, unsigned side) {
    json_t *inclusive = get(n, KEY_MINIMUM + side), *exclusive = get(n, KEY_EXCLUSIVE_MINIMUM + side);
    schema_keyword up_to = KEY_MAXIMUM - side, short_of = KEY_EXCLUSIVE_MAXIMUM - side;
    if (inclusive) offer(n, typed(n, TYPE_NUMBER, json_is_true(exclusive) ? up_to : short_of, json_incref(inclusive)));
    if (json_is_number(exclusive)) offer(n, typed(n, TYPE_NUMBER, up_to, json_incref(exclusive)));
}

static void break_counts(negation *n, unsigned type, schema_keyword min_keyword) {
    double min = json_number_value(get(n, min_keyword));
    json_t *max = get(n, min_keyword + 1);
    if (min > 0) offer(n, typed(n, type, min_keyword + 1, json_real(min - 1)));
    if (max) offer(n, typed(n, type, min_keyword, json_real(fmin(json_number_value(max), CRIA_UNLIMITED) + 1)));
}

static void break_format(negation *n, json_t *name) {
    const schema_format *format = cria_schema_format(cria_json_str(name));
    if (format && format->outline) offer(n, typed(n, TYPE_STRING, KEY_NO_PATTERN, json_string(format->outline)));
}

/* ---- Arrays and objects ---- */

static void fail_an_item(negation *n) {
    schema_compiler *c = n->c;
    json_t *tuple = get(n, cria_schema_tuple_keyword(&n->part)), *rest = get(n, cria_schema_rest_keyword(&n->part));
    json_int_t len = (json_int_t)json_array_size(tuple);
    for (json_int_t i = 0; i < len && n->ways; i++) {
        json_t *items = json_array();
        for (json_int_t k = 0; k < i && items; k++) items = cria_schema_append(c, items, json_true());
        items = cria_schema_append(c, items, cria_schema_not(c, json_array_get(tuple, i)));
        offer(n,
              cria_schema_with(c, typed(n, TYPE_ARRAY, KEY_PREFIX_ITEMS, items), KEY_MIN_ITEMS, json_integer(i + 1)));
    }
    if (allows_all(rest)) return;
    json_t *way = typed(n, TYPE_ARRAY, KEY_CONTAINS, cria_schema_not(c, rest));
    offer(n, cria_schema_with(c, way, KEY_CONTAINS_FROM, json_integer(len)));
}

static void lack_a_property(negation *n, json_t *names) {
    for (size_t i = 0; i < json_array_size(names) && n->ways; i++) {
        json_t *way = cria_schema_lacking(n->c, cria_json_str(json_array_get(names, i)));
        offer(n, cria_schema_with(n->c, way, KEY_TYPE_BITS, json_integer(TYPE_OBJECT)));
    }
}

/* Takes over the references. */
static void have_member(negation *n, json_t *key, json_t *value) {
    offer(n, typed(n, TYPE_OBJECT, KEY_SOME_MEMBER, pair(n, key, value)));
}

static json_t *name_of(void *entry) {
    return json_stringn_nocheck(json_object_iter_key(entry), json_object_iter_key_len(entry));
}

static void fail_a_described_property(negation *n, schema_keyword keyword) {
    json_t *entries = get(n, keyword);
    for (void *entry = json_object_iter(entries); entry && n->ways; entry = json_object_iter_next(entries, entry)) {
        if (allows_all(json_object_iter_value(entry))) continue;
        json_t *value = cria_schema_not(n->c, json_object_iter_value(entry));
        if (keyword == KEY_PROPERTIES)
            offer(n, cria_schema_object_with(n->c, cria_schema_entry_key(entry), value));
        else
            have_member(n, cria_schema_of(n->c, KEY_PATTERN, name_of(entry)), value);
    }
}

static void fail_another_property(negation *n, json_t *others) {
    schema_compiler *c = n->c;
    json_t *properties = get(n, KEY_PROPERTIES), *patterns = get(n, KEY_PATTERN_PROPERTIES), *names = json_array();
    for (void *entry = json_object_iter(properties); entry && names; entry = json_object_iter_next(properties, entry))
        names = cria_schema_append(c, names, name_of(entry));
    json_t *each = cria_schema_append(c, json_array(), cria_schema_of(c, KEY_EXCLUDED, names));
    for (void *entry = json_object_iter(patterns); entry && each; entry = json_object_iter_next(patterns, entry))
        each = cria_schema_append(c, each, cria_schema_of(c, KEY_NO_PATTERN, name_of(entry)));
    have_member(n, cria_schema_of(c, KEY_ALL_OF, each), cria_schema_not(c, others));
}

/* ---- Schemas ---- */

/* For the keywords that can be read alone. */
static void fail_keyword(negation *n, schema_keyword keyword, json_t *value) {
    schema_compiler *c = n->c;
    switch (keyword) {
    case KEY_ALL_OF: fail_one(n, value); break;
    case KEY_DEPENDENCIES:
    case KEY_DEPENDENT_REQUIRED:
    case KEY_DEPENDENT_SCHEMAS:
        fail_one(n, cria_schema_derive_once(c, &n->part, keyword, cria_schema_dependencies));
        break;
    case KEY_NOT: offer(n, json_incref(value)); break;
    case KEY_ANY_OF: fail_all(n, value); break;
    case KEY_ONE_OF:
        fail_all(n, value);
        pass_two(n, value);
        break;
    case KEY_IF: fail_condition(n, value); break;
    case KEY_ENUM: avoid_values(n, json_incref(value)); break;
    case KEY_CONST: avoid_values(n, cria_schema_append(c, json_array(), json_incref(value))); break;
    case KEY_MULTIPLE_OF: offer(n, typed(n, TYPE_NUMBER, KEY_NO_MULTIPLE_OF, json_incref(value))); break;
    case KEY_PATTERN: offer(n, typed(n, TYPE_STRING, KEY_NO_PATTERN, json_incref(value))); break;
    case KEY_FORMAT: break_format(n, value); break;
    case KEY_CONTAINS: offer(n, typed(n, TYPE_ARRAY, KEY_ITEMS, cria_schema_not(c, value))); break;
    case KEY_PROPERTIES:
    case KEY_PATTERN_PROPERTIES: fail_a_described_property(n, keyword); break;
    case KEY_ADDITIONAL_PROPERTIES:
        if (!allows_all(value)) fail_another_property(n, value);
        break;
    case KEY_PROPERTY_NAMES: have_member(n, cria_schema_not(c, value), json_true()); break;
    case KEY_REQUIRED: lack_a_property(n, value); break;
    default: break;
    }
}

static void fail_own_keywords(negation *n) {
    unsigned other_types =
        TYPE_ANY & ~cria_schema_allowed_types(&(schema_conjunction){.parts = &n->part, .n_parts = 1});
    if (other_types) offer(n, cria_schema_of(n->c, KEY_TYPE_BITS, json_integer(other_types)));
    for (schema_keyword keyword = 0; keyword < N_KEYWORDS; keyword++)
        if (get(n, keyword)) fail_keyword(n, keyword, get(n, keyword));
    break_bound(n, 0);
    break_bound(n, 1);
    break_counts(n, TYPE_STRING, KEY_MIN_LENGTH);
    break_counts(n, TYPE_ARRAY, KEY_MIN_ITEMS);
    break_counts(n, TYPE_OBJECT, KEY_MIN_PROPERTIES);
    fail_an_item(n);
}

/* Up to draft 7, what stands beside a $ref does not count, so a value cannot fail by it. */
static bool ref_stands_alone(const schema_compiler *c) {
    const char *draft = json_string_value(json_object_get(c->options.document, "$schema"));
    return draft && strstr(draft, "draft-0");
}

json_t *cria_schema_negation(schema_compiler *c, const schema_part *part, schema_keyword keyword) {
    schema_place place = {.schema = cria_schema_get(part, keyword), .path = cria_schema_path(c, part, keyword)};
    if (json_is_boolean(place.schema)) return cria_schema_not(c, place.schema);
    negation n = {c, cria_schema_read(c, &place), json_array()};
    const char *path;
    json_t *target = get(&n, KEY_REF) ? cria_schema_target(c, &n.part, &path) : NULL;
    if (target) offer(&n, cria_schema_not(c, target));
    if (!target || !ref_stands_alone(c)) fail_own_keywords(&n);
    return cria_schema_of(c, KEY_ANY_OF, n.ways);
}

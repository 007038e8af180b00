/* Gathers the schemas that apply to one value, and reads their keywords. */
#include "text/grammar/schema/compiler.h"

#include "base/json.h"
#include "text/grammar/pointer.h"

#include <math.h>

enum { MAX_PARTS = 256, MAX_HOPS = 128 };

/* ---- Paths and refusals ---- */

static const char *kept_path(schema_compiler *c, const char *path) {
    if (!path) cria_rules_no_memory(c->rules);
    return path && cria_rules_spend(c->rules, strlen(path) / 4) ? path : "";
}

const char *cria_schema_member_path(schema_compiler *c, const char *path, cria_str name) {
    return kept_path(c, cria_arena_printf(&c->arena, "%s.%.*s", path, CRIA_STR_ARG(name)));
}

const char *cria_schema_item_path(schema_compiler *c, const char *path, size_t index) {
    return kept_path(c, cria_arena_printf(&c->arena, "%s[%zu]", path, index));
}

void cria_schema_note(schema_compiler *c, cria_log_level level, const char *path, const char *verdict,
                      const char *reason) {
    cria_str key = {path, strlen(path)};
    if (c->options.is_quiet || !cria_rules_ok(c->rules) || cria_map_get(&c->logged, key) != CRIA_MAP_ABSENT) return;
    cria_log(level, "%.300s %s and is left out: %s", path, verdict, reason);
    if (!cria_map_put(&c->logged, key, 0)) cria_rules_no_memory(c->rules);
}

static void report(schema_compiler *c, cria_status status, const char *path, const char *reason) {
    const char *verdict = status == CRIA_ERR_INVALID ? "is invalid" : "cannot be enforced";
    if (c->options.relaxed)
        cria_schema_note(c, CRIA_LOG_WARNING, path, verdict, reason);
    else
        (void)cria_rules_fail(c->rules, status, "%.300s %s: %s", path, verdict, reason);
}

void cria_schema_refuse(schema_compiler *c, const char *path, const char *reason) {
    report(c, CRIA_ERR_UNSUPPORTED, path, reason);
}

void cria_schema_refuse_keyword(schema_compiler *c, const schema_conjunction *all, schema_keyword keyword,
                                const char *reason) {
    cria_schema_refuse(c, cria_schema_path(c, cria_schema_find(all, KEY_BIT(keyword)), keyword), reason);
}

/* ---- What keywords must look like. Each check gives NULL or a complaint. ---- */

/* 0 unless it is a type's name or a list of them. */
static unsigned types_named(const json_t *value) {
    static const struct {
        const char *name;
        unsigned types;
    } TYPES[] = {{"null", TYPE_NULL},     {"boolean", TYPE_BOOLEAN}, {"integer", TYPE_INTEGER}, {"number", TYPE_NUMBER},
                 {"string", TYPE_STRING}, {"array", TYPE_ARRAY},     {"object", TYPE_OBJECT}};
    unsigned types = 0;
    for (size_t i = 0; i < CRIA_COUNT(TYPES); i++)
        if (cria_str_is(cria_json_str(value), TYPES[i].name)) types = TYPES[i].types;
    if (json_array_size(value) > CRIA_COUNT(TYPES)) return 0; /* It repeats a name, which the standard forbids. */
    for (size_t i = 0; i < json_array_size(value); i++) {
        unsigned more = json_is_string(json_array_get(value, i)) ? types_named(json_array_get(value, i)) : 0;
        if (!more) return 0;
        types |= more;
    }
    return types;
}

typedef enum {
    ANYTHING,
    A_STRING,
    AN_ARRAY,
    AN_OBJECT,
    A_BOOLEAN,
    A_NUMBER,
    A_BOUND,
    A_DIVISOR,
    A_COUNT,
    A_TYPE,
    NAMES
} shape;

static bool is_list_of_strings(const json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!json_is_string(json_array_get(value, i))) return false;
    return json_is_array(value);
}

static const char *complaint(shape wanted, const json_t *value) {
    double number = json_is_number(value) ? json_number_value(value) : NAN;
    switch (wanted) {
    case A_STRING: return json_is_string(value) ? NULL : "it must be a string";
    case AN_ARRAY: return json_is_array(value) ? NULL : "it must be an array";
    case AN_OBJECT: return json_is_object(value) ? NULL : "it must be an object";
    case A_BOOLEAN: return json_is_boolean(value) ? NULL : "it must be true or false";
    case A_NUMBER: return json_is_number(value) ? NULL : "it must be a number";
    case A_BOUND: return json_is_number(value) || json_is_boolean(value) ? NULL : "it must be a number";
    case A_DIVISOR: return number > 0 ? NULL : "it must be a number above 0";
    case A_COUNT: return number >= 0 && number == floor(number) ? NULL : "it must be a whole number, 0 or more";
    case A_TYPE: return types_named(value) ? NULL : "use null, boolean, integer, number, string, array or object";
    case NAMES: return is_list_of_strings(value) ? NULL : "it must be an array of strings";
    default: return NULL;
    }
}

/* No name that was read as JSON has this byte. */
#define OWN "\xFF"

static const struct {
    const char *name;
    shape shape;
} KEYWORDS[N_KEYWORDS] = {
    [KEY_REF] = {"$ref", A_STRING},
    [KEY_ALL_OF] = {"allOf", AN_ARRAY},
    [KEY_DEPENDENCIES] = {"dependencies", AN_OBJECT},
    [KEY_DEPENDENT_REQUIRED] = {"dependentRequired", AN_OBJECT},
    [KEY_DEPENDENT_SCHEMAS] = {"dependentSchemas", AN_OBJECT},
    [KEY_TYPE_BITS] = {OWN "type", ANYTHING},
    [KEY_EXCLUDED] = {OWN "enum", ANYTHING},
    [KEY_NOT] = {"not", ANYTHING},
    [KEY_ANY_OF] = {"anyOf", AN_ARRAY},
    [KEY_ONE_OF] = {"oneOf", AN_ARRAY},
    [KEY_IF] = {"if", ANYTHING},
    [KEY_TYPE] = {"type", A_TYPE},
    [KEY_ENUM] = {"enum", AN_ARRAY},
    [KEY_CONST] = {"const", ANYTHING},
    [KEY_MINIMUM] = {"minimum", A_NUMBER},
    [KEY_MAXIMUM] = {"maximum", A_NUMBER},
    [KEY_EXCLUSIVE_MINIMUM] = {"exclusiveMinimum", A_BOUND},
    [KEY_EXCLUSIVE_MAXIMUM] = {"exclusiveMaximum", A_BOUND},
    [KEY_NO_MULTIPLE_OF] = {OWN "multipleOf", ANYTHING},
    [KEY_MULTIPLE_OF] = {"multipleOf", A_DIVISOR},
    [KEY_MIN_LENGTH] = {"minLength", A_COUNT},
    [KEY_MAX_LENGTH] = {"maxLength", A_COUNT},
    [KEY_NO_PATTERN] = {OWN "pattern", ANYTHING},
    [KEY_PATTERN] = {"pattern", A_STRING},
    [KEY_FORMAT] = {"format", A_STRING},
    [KEY_ITEMS] = {"items", ANYTHING},
    [KEY_PREFIX_ITEMS] = {"prefixItems", AN_ARRAY},
    [KEY_ADDITIONAL_ITEMS] = {"additionalItems", ANYTHING},
    [KEY_MIN_ITEMS] = {"minItems", A_COUNT},
    [KEY_MAX_ITEMS] = {"maxItems", A_COUNT},
    [KEY_CONTAINS] = {"contains", ANYTHING},
    [KEY_CONTAINS_FROM] = {OWN "from", ANYTHING},
    [KEY_UNIQUE_ITEMS] = {"uniqueItems", A_BOOLEAN},
    [KEY_PROPERTIES] = {"properties", AN_OBJECT},
    [KEY_PATTERN_PROPERTIES] = {"patternProperties", AN_OBJECT},
    [KEY_ADDITIONAL_PROPERTIES] = {"additionalProperties", ANYTHING},
    [KEY_PROPERTY_NAMES] = {"propertyNames", ANYTHING},
    [KEY_REQUIRED] = {"required", NAMES},
    [KEY_SOME_MEMBER] = {OWN "member", ANYTHING},
    [KEY_SOME_UNNAMED] = {OWN "unnamed", ANYTHING},
    [KEY_MIN_PROPERTIES] = {"minProperties", A_COUNT},
    [KEY_MAX_PROPERTIES] = {"maxProperties", A_COUNT},
};

/* The rest of the standard's constraints. Any other name is an annotation, such as `title`, and constrains nothing. */
static const char *const UNSUPPORTED[] = {"minContains",   "maxContains",      "$dynamicRef",
                                          "$recursiveRef", "unevaluatedItems", "unevaluatedProperties"};

/* 0 for a name that is not an enforced keyword. */
static schema_keywords read_keyword(schema_compiler *c, const char *path, const char *name, const json_t *value) {
    for (schema_keyword keyword = 0; keyword < N_KEYWORDS; keyword++) {
        if (strcmp(name, KEYWORDS[keyword].name) != 0) continue;
        /* References can lead to one schema any number of times. */
        if (!cria_rules_spend(c->rules,
                              2 * json_string_length(value) + (keyword == KEY_REQUIRED ? json_array_size(value) : 0)))
            return 0;
        const char *problem = complaint(KEYWORDS[keyword].shape, value);
        if (problem) report(c, CRIA_ERR_INVALID, cria_schema_member_path(c, path, cria_str_of(name)), problem);
        return problem || (keyword == KEY_UNIQUE_ITEMS && json_is_false(value)) ? 0 : KEY_BIT(keyword);
    }
    for (size_t i = 0; i < CRIA_COUNT(UNSUPPORTED); i++)
        if (strcmp(name, UNSUPPORTED[i]) == 0)
            cria_schema_refuse(c, cria_schema_member_path(c, path, cria_str_of(name)), "the keyword is not supported");
    return 0;
}

/* ---- Reading ---- */

schema_part cria_schema_read(schema_compiler *c, const schema_place *place) {
    schema_part part = {.place = place};
    if (!json_is_object(place->schema))
        report(c, CRIA_ERR_INVALID, place->path, "a schema must be an object, true or false");
    const char *name;
    json_t *value;
    json_object_foreach(place->schema, name, value) part.keywords |= read_keyword(c, place->path, name, value);
    return part;
}

const char *cria_schema_keyword_name(schema_keyword keyword) {
    return KEYWORDS[keyword].name;
}

json_t *cria_schema_get(const schema_part *part, schema_keyword keyword) {
    return part->keywords & KEY_BIT(keyword) ? json_object_get(part->place->schema, KEYWORDS[keyword].name) : NULL;
}

const char *cria_schema_path(schema_compiler *c, const schema_part *part, schema_keyword keyword) {
    if (part->place->is_test) return part->place->path; /* The rest may not be as it was written. */
    return cria_schema_member_path(c, part->place->path, cria_str_of(KEYWORDS[keyword].name));
}

const schema_part *cria_schema_find(const schema_conjunction *all, schema_keywords keywords) {
    for (size_t i = 0; i < all->n_parts; i++)
        if (all->parts[i].keywords & keywords) return &all->parts[i];
    return NULL;
}

void cria_schema_counts(const schema_conjunction *all, schema_keyword min_keyword, uint32_t *min, uint32_t *max) {
    *min = 0;
    *max = CRIA_UNLIMITED;
    for (size_t i = 0; i < all->n_parts; i++) {
        json_t *low = cria_schema_get(&all->parts[i], min_keyword);
        json_t *high = cria_schema_get(&all->parts[i], min_keyword + 1);
        if (low) *min = fmin(fmax(*min, json_number_value(low)), CRIA_UNLIMITED - 1);
        if (high) *max = fmin(*max, json_number_value(high));
    }
}

unsigned cria_schema_allowed_types(const schema_conjunction *all) {
    unsigned types = all->is_false ? 0 : all->is_key ? TYPE_STRING : TYPE_ANY;
    for (size_t i = 0; i < all->n_parts; i++) {
        const schema_part *part = &all->parts[i];
        json_t *named = cria_schema_get(part, KEY_TYPE), *bits = cria_schema_get(part, KEY_TYPE_BITS);
        bool is_nullable = named && json_is_true(json_object_get(part->place->schema, "nullable"));
        if (named) types &= types_named(named) | (is_nullable ? TYPE_NULL : 0);
        if (bits) types &= json_integer_value(bits);
    }
    return types;
}

bool cria_schema_hints(const schema_compiler *c, const schema_part *part) {
    return !c->is_permissive && !part->place->is_test;
}

unsigned cria_schema_generated_types(const schema_compiler *c, const schema_conjunction *all) {
    schema_keywords keys = 0;
    for (size_t i = 0; i < all->n_parts; i++)
        if (cria_schema_hints(c, &all->parts[i])) keys |= all->parts[i].keywords;
    unsigned suggested = (keys & NUMBER_KEYS ? TYPE_NUMBER : 0) | (keys & STRING_KEYS ? TYPE_STRING : 0) |
                         (keys & ARRAY_KEYS ? TYPE_ARRAY : 0) | (keys & OBJECT_KEYS ? TYPE_OBJECT : 0);
    bool is_told = all->is_key || keys & KEY_RANGE(KEY_ANY_OF, KEY_CONST);
    return cria_schema_allowed_types(all) & (is_told || !suggested ? TYPE_ANY : suggested);
}

/* ---- Gathering ---- */

/* Gives `all` a list of its own, with room for one more. NULL after a failure. */
static schema_part *copy_parts(schema_compiler *c, schema_conjunction *all) {
    if (!cria_rules_spend(c->rules, 4 * (all->n_parts + 1))) return NULL;
    schema_part *parts = cria_arena_alloc(&c->arena, all->n_parts + 1, sizeof *parts);
    if (!parts) cria_rules_no_memory(c->rules);
    for (size_t i = 0; parts && i < all->n_parts; i++) parts[i] = all->parts[i];
    if (parts) all->parts = parts;
    return parts;
}

schema_conjunction cria_schema_without(schema_compiler *c, const schema_conjunction *all, const schema_part *part,
                                       schema_keyword keyword) {
    schema_conjunction rest = *all;
    schema_part *parts = copy_parts(c, &rest);
    if (!parts) return (schema_conjunction){.is_false = true};
    parts[part - all->parts].keywords &= ~KEY_BIT(keyword);
    rest.n_parts = rest.keywords = rest.follows_ref = 0;
    for (size_t i = 0; i < all->n_parts; i++) {
        rest.keywords |= parts[i].keywords;
        if (parts[i].keywords) parts[rest.n_parts++] = parts[i];
    }
    return rest;
}

typedef struct {
    schema_compiler *c;
    const char *path;
} route;

static void extend_route(void *user, cria_str name) {
    route *r = user;
    r->path = cria_schema_member_path(r->c, r->path, name);
}

json_t *cria_schema_target(schema_compiler *c, const schema_part *part, const char **path) {
    route taken = {c, c->options.name};
    json_t *target = cria_pointer_follow(cria_json_str(cria_schema_get(part, KEY_REF)), (json_t *)c->options.document,
                                         (cria_pointer_trail){extend_route, &taken});
    const schema_place *earlier = part->place;
    while (earlier->via && earlier->schema != target) earlier = earlier->via;
    if (!target || earlier->schema == target) {
        report(c, CRIA_ERR_INVALID, cria_schema_path(c, part, KEY_REF),
               target ? "it leads back to itself without entering an array or an object"
                      : "it must point into this schema, as \"#/$defs/Name\" does, by names of up to 4096 bytes");
        return NULL;
    }
    *path = taken.path;
    return target;
}

static void add_referenced(schema_compiler *c, schema_conjunction *all, const schema_part *part) {
    const char *path;
    json_t *target = cria_schema_target(c, part, &path);
    if (!target) return;
    all->follows_ref = true;
    cria_schema_add(c, all, target, path, part->place);
}

static void add_each(schema_compiler *c, schema_conjunction *all, const schema_part *part, schema_keyword keyword) {
    if (!(part->keywords & KEY_BIT(keyword))) return;
    json_t *list = keyword == KEY_ALL_OF ? cria_schema_get(part, keyword)
                                         : cria_schema_derive_once(c, part, keyword, cria_schema_dependencies);
    const char *path = cria_schema_path(c, part, keyword);
    for (size_t i = 0; i < json_array_size(list) && cria_rules_ok(c->rules); i++)
        cria_schema_add(c, all, json_array_get(list, i),
                        part->place->is_test ? path : cria_schema_item_path(c, path, i), part->place);
}

static void add_part(schema_compiler *c, schema_conjunction *all, schema_part part) {
    part.keywords &= ~KEY_RANGE(KEY_REF, KEY_DEPENDENT_SCHEMAS);
    for (size_t i = 0; i < all->n_parts; i++)
        if (all->parts[i].place->schema == part.place->schema && all->parts[i].keywords == part.keywords) return;
    schema_part *parts = part.keywords ? copy_parts(c, all) : NULL;
    if (!parts) return;
    parts[all->n_parts++] = part;
    all->keywords |= part.keywords;
}

/* Zod writes a type that has no values as {"not": {}}. */
static bool is_false_schema(const json_t *schema) {
    json_t *negated = json_object_get(schema, "not");
    return json_is_false(schema) || json_is_true(negated) || (json_is_object(negated) && !json_object_size(negated));
}

static void add(schema_compiler *c, schema_conjunction *all, schema_place here) {
    all->is_false |= is_false_schema(here.schema);
    if (all->is_false || json_is_true(here.schema) ||
        !cria_rules_spend(c->rules, 8 + 8 * json_object_size(here.schema)))
        return;
    here.n_hops = here.via ? here.via->n_hops + 1 : 0;
    if (here.n_hops > MAX_HOPS || all->n_parts >= MAX_PARTS)
        (void)cria_rules_fail(c->rules, CRIA_ERR_LIMIT, "%.300s: too many schemas apply to one value", here.path);
    const schema_place *place = cria_arena_copy(&c->arena, &here, 1, sizeof here);
    if (!place) cria_rules_no_memory(c->rules);
    if (!place || !cria_rules_ok(c->rules)) return;

    schema_part part = cria_schema_read(c, place);
    if (part.keywords & KEY_BIT(KEY_REF)) add_referenced(c, all, &part);
    for (schema_keyword keyword = KEY_ALL_OF; keyword <= KEY_DEPENDENT_SCHEMAS; keyword++)
        add_each(c, all, &part, keyword);
    add_part(c, all, part);
}

void cria_schema_add(schema_compiler *c, schema_conjunction *all, json_t *schema, const char *path,
                     const schema_place *via) {
    add(c, all, (schema_place){schema, path, via, .is_test = via && via->is_test});
}

void cria_schema_add_test(schema_compiler *c, schema_conjunction *all, json_t *schema, const char *path,
                          const schema_place *via) {
    add(c, all, (schema_place){schema, path, via, .is_test = true});
}

void cria_schema_add_inner(schema_compiler *c, schema_conjunction *all, json_t *schema, const char *path,
                           const schema_part *part) {
    add(c, all, (schema_place){schema, path, .is_test = part->place->is_test});
}

#include "text/chat/schema_types.h"

#include "base/span.h"
#include "text/chat/edit.h"
#include "text/grammar/pointer.h"

/* References may form cycles, so a walk visits only so many schemas. */
enum { MAX_VISITS = 256, ANY_TYPE = 0xFF };

/* NULL if the schema has none, or it points at nothing. */
static json_t *follow_reference(const json_t *schema, json_t *document) {
    return cria_pointer_follow(cria_json_text_at(schema, "$ref"), document, (cria_pointer_trail){0});
}

json_t *cria_schema_resolve(json_t *schema, json_t *document) {
    for (size_t n_visits = 0; n_visits < MAX_VISITS; n_visits++) {
        if (!json_object_get(schema, "$ref")) return schema;
        schema = follow_reference(schema, document);
    }
    return NULL;
}

static unsigned named_types(const json_t *type) {
    static const struct {
        const char *name;
        unsigned types;
    } names[] = {
        {"string", CRIA_TYPE_BIT(JSON_STRING)},
        {"object", CRIA_TYPE_BIT(JSON_OBJECT)},
        {"array", CRIA_TYPE_BIT(JSON_ARRAY)},
        {"integer", CRIA_TYPE_BIT(JSON_INTEGER)},
        {"number", CRIA_TYPE_BIT(JSON_INTEGER) | CRIA_TYPE_BIT(JSON_REAL)},
        {"boolean", CRIA_TYPE_BIT(JSON_TRUE) | CRIA_TYPE_BIT(JSON_FALSE)},
        {"null", CRIA_TYPE_BIT(JSON_NULL)},
    };
    unsigned types = 0;
    for (size_t i = 0; i < json_array_size(type); i++)
        types |= json_is_string(json_array_get(type, i)) ? named_types(json_array_get(type, i)) : ANY_TYPE;
    for (size_t i = 0; i < CRIA_COUNT(names); i++)
        if (cria_str_is(cria_json_str(type), names[i].name)) types = names[i].types;
    return types ? types : ANY_TYPE;
}

static unsigned listed_types(const json_t *schema) {
    const json_t *constant = json_object_get(schema, "const"), *values = json_object_get(schema, "enum");
    if (constant) return CRIA_TYPE_BIT(json_typeof(constant));
    unsigned types = 0;
    for (size_t i = 0; i < json_array_size(values); i++) types |= CRIA_TYPE_BIT(json_typeof(json_array_get(values, i)));
    return types ? types : ANY_TYPE;
}

static unsigned possible_types(json_t *schema, json_t *document, size_t *n_visits, size_t *n_steps) {
    if (json_is_false(schema)) return 0;
    if (!json_is_object(schema) || ++*n_visits > MAX_VISITS) return ANY_TYPE;
    static const char *const lists[] = {"type", "enum", "allOf", "anyOf", "oneOf"};
    for (size_t i = 0; i < CRIA_COUNT(lists); i++)
        *n_steps += 1 + 4 * json_array_size(json_object_get(schema, lists[i]));
    *n_steps += cria_json_text_at(schema, "$ref").len;
    unsigned types = named_types(json_object_get(schema, "type")), listed = listed_types(schema);
    if (json_is_true(json_object_get(schema, "nullable"))) types |= CRIA_TYPE_BIT(JSON_NULL);
    if (types & listed) types &= listed; /* Values that contradict the type are left out, as in the grammar. */
    types &= possible_types(follow_reference(schema, document), document, n_visits, n_steps);
    const json_t *all = json_object_get(schema, "allOf"), *any = json_object_get(schema, "anyOf");
    for (size_t i = 0; i < json_array_size(all); i++)
        types &= possible_types(json_array_get(all, i), document, n_visits, n_steps);
    if (!any) any = json_object_get(schema, "oneOf");
    unsigned either = json_array_size(any) ? 0 : ANY_TYPE;
    for (size_t i = 0; i < json_array_size(any); i++)
        either |= possible_types(json_array_get(any, i), document, n_visits, n_steps);
    return types & either;
}

unsigned cria_schema_types(json_t *schema, json_t *document, size_t *n_steps) {
    size_t n_visits = 0, uncounted = 0;
    return possible_types(schema, document, &n_visits, n_steps ? n_steps : &uncounted);
}

static const char *const COMBINERS[] = {"allOf", "anyOf", "oneOf"};

/* 0 if the schema does not declare the member, itself or in any of its parts. */
static unsigned member_types(json_t *schema, json_t *document, cria_str key, size_t *n_visits) {
    schema = cria_schema_resolve(schema, document);
    if (!json_is_object(schema) || ++*n_visits > MAX_VISITS) return 0;
    json_t *own = json_object_getn(json_object_get(schema, "properties"), key.data, key.len);
    unsigned types = own ? cria_schema_types(own, document, NULL) : 0;
    for (size_t l = 0; l < CRIA_COUNT(COMBINERS); l++) {
        const json_t *parts = json_object_get(schema, COMBINERS[l]);
        unsigned of_parts = 0;
        for (size_t i = 0; i < json_array_size(parts); i++)
            of_parts |= member_types(json_array_get(parts, i), document, key, n_visits);
        if (!types) types = of_parts;
    }
    return types;
}

unsigned cria_schema_member_types(json_t *schema, json_t *document, cria_str key) {
    size_t n_visits = 0;
    unsigned declared = member_types(schema, document, key, &n_visits);
    json_t *extra = cria_schema_part(schema, document, &key);
    return declared ? declared : cria_schema_types(extra, document, NULL);
}

static json_t *find_part(json_t *schema, json_t *document, const cria_str *key, size_t *n_visits) {
    schema = cria_schema_resolve(schema, document);
    if (!json_is_object(schema) || ++*n_visits > MAX_VISITS) return NULL;
    json_t *part = key ? json_object_getn(json_object_get(schema, "properties"), key->data, key->len)
                       : json_object_get(schema, "items");
    for (size_t l = 0; l < CRIA_COUNT(COMBINERS); l++) {
        const json_t *branches = json_object_get(schema, COMBINERS[l]);
        for (size_t i = 0; i < json_array_size(branches) && !part; i++)
            part = find_part(json_array_get(branches, i), document, key, n_visits);
    }
    if (!part && key) part = json_object_get(schema, "additionalProperties");
    return json_is_object(part) ? part : NULL;
}

json_t *cria_schema_part(json_t *schema, json_t *document, const cria_str *key) {
    size_t n_visits = 0;
    return find_part(schema, document, key, &n_visits);
}

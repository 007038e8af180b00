/* Schemas that the compiler writes, to say with simple keywords what a harder one means. */
#include "text/grammar/schema/compiler.h"

enum { STEPS_PER_VALUE = 32 }; /* They also bound the memory. */

/* Gives the container back, or releases it after any failure. */
static json_t *checked(schema_compiler *c, json_t *container, int result) {
    if (result != 0) cria_rules_no_memory(c->rules);
    if (cria_rules_spend(c->rules, STEPS_PER_VALUE)) return container;
    json_decref(container);
    return NULL;
}

static json_t *put(schema_compiler *c, json_t *object, cria_str name, json_t *value) {
    cria_rules_spend(c->rules, name.len / 4);
    return checked(c, object, json_object_setn_new_nocheck(object, name.data, name.len, value));
}

json_t *cria_schema_with(schema_compiler *c, json_t *schema, schema_keyword keyword, json_t *value) {
    return put(c, schema, cria_str_of(cria_schema_keyword_name(keyword)), value);
}

json_t *cria_schema_of(schema_compiler *c, schema_keyword keyword, json_t *value) {
    return cria_schema_with(c, json_object(), keyword, value);
}

json_t *cria_schema_append(schema_compiler *c, json_t *list, json_t *item) {
    return checked(c, list, json_array_append_new(list, item));
}

json_t *cria_schema_not(schema_compiler *c, json_t *schema) {
    if (json_is_boolean(schema)) return json_boolean(json_is_false(schema));
    return cria_schema_of(c, KEY_NOT, json_incref(schema));
}

json_t *cria_schema_object_with(schema_compiler *c, cria_str name, json_t *value) {
    json_t *schema = cria_schema_of(c, KEY_PROPERTIES, put(c, json_object(), name, value));
    json_t *names = cria_schema_append(c, json_array(), json_stringn_nocheck(name.data, name.len));
    return cria_schema_with(c, cria_schema_with(c, schema, KEY_REQUIRED, names), KEY_TYPE_BITS,
                            json_integer(TYPE_OBJECT));
}

json_t *cria_schema_lacking(schema_compiler *c, cria_str name) {
    return cria_schema_of(c, KEY_PROPERTIES, put(c, json_object(), name, json_false()));
}

static json_t *exact_array(schema_compiler *c, json_t *array) {
    json_t *items = json_array();
    size_t len = json_array_size(array);
    for (size_t i = 0; i < len && items; i++)
        items = cria_schema_append(c, items, cria_schema_of(c, KEY_CONST, json_incref(json_array_get(array, i))));
    json_t *schema = cria_schema_with(c, cria_schema_of(c, KEY_PREFIX_ITEMS, items), KEY_TYPE, json_string("array"));
    schema = cria_schema_with(c, schema, KEY_MIN_ITEMS, json_integer((json_int_t)len));
    return cria_schema_with(c, schema, KEY_MAX_ITEMS, json_integer((json_int_t)len));
}

static json_t *exact_object(schema_compiler *c, json_t *object) {
    json_t *properties = json_object(), *names = json_array();
    for (void *entry = json_object_iter(object); entry && names; entry = json_object_iter_next(object, entry)) {
        cria_str name = cria_schema_entry_key(entry);
        properties = put(c, properties, name, cria_schema_of(c, KEY_CONST, json_incref(json_object_iter_value(entry))));
        names = cria_schema_append(c, names, json_stringn_nocheck(name.data, name.len));
    }
    json_t *schema = cria_schema_with(c, cria_schema_of(c, KEY_PROPERTIES, properties), KEY_REQUIRED, names);
    schema = cria_schema_with(c, schema, KEY_TYPE, json_string("object"));
    return cria_schema_with(c, schema, KEY_ADDITIONAL_PROPERTIES, json_false());
}

json_t *cria_schema_exactly(schema_compiler *c, json_t *container) {
    return json_is_array(container) ? exact_array(c, container) : exact_object(c, container);
}

json_t *cria_schema_dependencies(schema_compiler *c, const schema_part *part, schema_keyword keyword) {
    json_t *entries = cria_schema_get(part, keyword), *list = json_array();
    for (void *entry = json_object_iter(entries); entry && list; entry = json_object_iter_next(entries, entry)) {
        json_t *needed = json_incref(json_object_iter_value(entry));
        if (json_is_string(needed)) needed = cria_schema_append(c, json_array(), needed); /* As draft 3 had it. */
        if (json_is_array(needed)) needed = cria_schema_of(c, KEY_REQUIRED, needed);
        json_t *is_present = cria_schema_object_with(c, cria_schema_entry_key(entry), json_true());
        list = cria_schema_append(c, list, put(c, cria_schema_of(c, KEY_IF, is_present), cria_str_of("then"), needed));
    }
    return list;
}

json_t *cria_schema_keep(schema_compiler *c, json_t *schema) {
    if (!c->derived) c->derived = json_array();
    if (json_array_append_new(c->derived, schema) == 0) return schema;
    cria_rules_no_memory(c->rules);
    return NULL;
}

json_t *cria_schema_derive_once(schema_compiler *c, const schema_part *part, schema_keyword keyword,
                                json_t *(*derive)(schema_compiler *c, const schema_part *part,
                                                  schema_keyword keyword)) {
    uintptr_t source[] = {(uintptr_t)cria_schema_get(part, keyword), keyword};
    uint32_t index = cria_map_get(&c->derived_from, (cria_str){(const char *)source, sizeof source});
    if (index != CRIA_MAP_ABSENT) return json_array_get(c->derived, index);
    json_t *derived = cria_schema_keep(c, derive(c, part, keyword));
    cria_str key = {cria_arena_copy(&c->arena, source, 1, sizeof source), sizeof source};
    if (derived && key.data && cria_map_put(&c->derived_from, key, json_array_size(c->derived) - 1)) return derived;
    cria_rules_no_memory(c->rules);
    return NULL;
}

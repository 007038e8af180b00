/* The grammar of one tool's arguments, in each style. */
#include "text/chat/chat.h"

#include "base/log.h"
#include "base/span.h"
#include "text/chat/edit.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

/* ---- JSON, plain or bare ---- */

static int compare_keys(const void *a, const void *b) {
    return strcasecmp(json_object_iter_key(*(void *const *)a), json_object_iter_key(*(void *const *)b));
}

/* A copy with the members of every object in order. Gemma 4 was trained on sorted keys, and a grammar keeps to the
 * order of its schema. NULL when memory runs out. */
static json_t *sorted_copy(json_t *value) {
    if (!json_is_object(value) && !json_is_array(value)) return json_incref(value);
    json_t *copy = json_is_array(value) ? json_array() : json_object();
    void **members = cria_malloc(json_object_size(value), sizeof *members);
    bool failed = !members;
    size_t n_members = 0;
    for (void *member = json_object_iter(value); member && !failed; member = json_object_iter_next(value, member))
        members[n_members++] = member;
    if (n_members) qsort(members, n_members, sizeof *members, compare_keys);
    for (size_t i = 0; i < n_members; i++)
        cria_json_put(copy, json_object_iter_key(members[i]), sorted_copy(json_object_iter_value(members[i])), &failed);
    for (size_t i = 0; i < json_array_size(value); i++)
        cria_json_push(copy, sorted_copy(json_array_get(value, i)), &failed);
    cria_free(members);
    if (failed) json_decref(copy);
    return failed ? NULL : copy;
}

/* Whether a schema says nothing of an object's members, as those of tools without parameters do. */
static bool names_no_members(const json_t *schema) {
    static const char *const keywords[] = {"additionalProperties",
                                           "patternProperties",
                                           "propertyNames",
                                           "minProperties",
                                           "$ref",
                                           "allOf",
                                           "anyOf",
                                           "oneOf",
                                           "enum",
                                           "const"};
    for (size_t i = 0; i < CRIA_COUNT(keywords); i++)
        if (json_object_get(schema, keywords[i])) return false;
    return json_object_size(json_object_get(schema, "properties")) == 0 &&
           json_array_size(json_object_get(schema, "required")) == 0;
}

static cria_status object_rule(cria_rules *rules, const cria_tool *tool, cria_schema_options options, cria_rule *out,
                               cria_error *err) {
    json_t *schema = options.bare_keys ? sorted_copy(tool->parameters) : json_copy(tool->parameters);
    bool failed = false;
    cria_json_put(schema, "type", json_string("object"), &failed);
    if (names_no_members(schema)) cria_json_put(schema, "additionalProperties", json_false(), &failed);
    if (!failed) *out = cria_rule_schema(rules, schema, options);
    json_decref(schema);
    return failed ? cria_no_memory(err) : CRIA_OK;
}

/* ---- Tags ---- */

typedef CRIA_ARRAY(cria_rule) rule_array;

static cria_rule text_rule(cria_rules *rules, const char *text) {
    return cria_rule_text(rules, cria_str_of(text));
}

/* `schema` is NULL for any value. */
static cria_rule tagged_rule(cria_rules *rules, cria_rule key, json_t *schema, cria_schema_options options) {
    /* The templates write these three as Python prints them. */
    unsigned types = cria_schema_types(schema, (json_t *)options.document);
    cria_rule value = CRIA_CHOICE(rules, cria_rule_schema(rules, schema ? schema : json_true(), options),
                                  types & CRIA_TYPE_BIT(JSON_TRUE) ? text_rule(rules, "True") : CRIA_RULE_NOTHING,
                                  types & CRIA_TYPE_BIT(JSON_FALSE) ? text_rule(rules, "False") : CRIA_RULE_NOTHING,
                                  types & CRIA_TYPE_BIT(JSON_NULL) ? text_rule(rules, "None") : CRIA_RULE_NOTHING);
    return CRIA_SEQUENCE(rules, text_rule(rules, CRIA_TAGGED_KEY_OPEN), key, text_rule(rules, CRIA_TAGGED_KEY_CLOSE),
                         value, text_rule(rules, CRIA_TAGGED_VALUE_CLOSE "\n"));
}

enum { MAX_PERMUTED = 6 }; /* It takes a rule for each subset. */

/* Each of `items` once, in any order, with `filler` before each and `then` at the end. */
static cria_rule any_order(cria_rules *rules, const cria_rule *items, size_t n_items, cria_rule filler,
                           cria_rule then) {
    cria_rule rest[1 << MAX_PERMUTED] = {then}; /* By the set of items still to come. */
    for (size_t set = 1; set < (size_t)1 << n_items; set++) {
        cria_rule ways[MAX_PERMUTED];
        size_t n_ways = 0;
        for (size_t i = 0; i < n_items; i++)
            if (set >> i & 1) ways[n_ways++] = CRIA_SEQUENCE(rules, items[i], rest[set & ~((size_t)1 << i)]);
        rest[set] = CRIA_SEQUENCE(rules, filler, cria_rule_choice(rules, ways, n_ways));
    }
    return rest[((size_t)1 << n_items) - 1];
}

static cria_rule arrange(cria_rules *rules, const rule_array *required, const rule_array *optional, bool is_open) {
    cria_rule any_optional = cria_rule_choice(rules, optional->data, optional->len);
    cria_rule filler = cria_rule_repeat(rules, any_optional, 0, is_open ? CRIA_UNLIMITED : (uint32_t)optional->len);
    cria_rule rule = filler;
    for (size_t group = cria_ceil_div(required->len, MAX_PERMUTED); group-- > 0;) {
        size_t begin = group * MAX_PERMUTED;
        rule = any_order(rules, required->data + begin, cria_min(MAX_PERMUTED, required->len - begin), filler, rule);
    }
    return rule;
}

/* A keyword about the arguments as a whole, which a list of tags cannot honour; or NULL. */
static const char *unenforceable_keyword(const json_t *schema) {
    static const char *const keywords[] = {"allOf",
                                           "anyOf",
                                           "oneOf",
                                           "not",
                                           "if",
                                           "enum",
                                           "const",
                                           "patternProperties",
                                           "propertyNames",
                                           "minProperties",
                                           "maxProperties",
                                           "dependencies",
                                           "dependentRequired",
                                           "dependentSchemas"};
    for (size_t i = 0; i < CRIA_COUNT(keywords); i++)
        if (json_object_get(schema, keywords[i])) return keywords[i];
    return schema ? NULL : "$ref";
}

static cria_status tags_rule(cria_rules *rules, const cria_tool *tool, cria_schema_options options, cria_rule *out,
                             cria_error *err) {
    json_t *schema = cria_schema_resolve(tool->parameters, tool->parameters);
    const char *keyword = unenforceable_keyword(schema);
    if (keyword && tool->is_strict)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                         "%s: \"%s\" cannot be enforced in this model's syntax; drop it or \"strict\"", options.name,
                         keyword);
    if (keyword) cria_log(CRIA_LOG_INFO, "%s: \"%s\" is not enforced in this model's syntax", options.name, keyword);

    json_t *properties = json_object_get(schema, "properties"),
           *extra = json_object_get(schema, "additionalProperties");
    const json_t *required_keys = json_object_get(schema, "required");
    json_t *seen = json_object();
    rule_array required = {0}, optional = {0};
    bool failed = !seen;
    for (size_t i = 0; i < json_array_size(required_keys) && !failed; i++) {
        cria_str key = cria_json_str(json_array_get(required_keys, i));
        if (json_object_get(seen, key.data)) continue;
        cria_json_put(seen, key.data, json_true(), &failed);
        cria_rule rule = tagged_rule(rules, cria_rule_text(rules, key), json_object_get(properties, key.data), options);
        failed |= !cria_array_push(&required, rule);
    }
    for (void *member = json_object_iter(properties); member; member = json_object_iter_next(properties, member)) {
        const char *key = json_object_iter_key(member);
        if (json_object_get(seen, key)) continue;
        cria_rule rule = tagged_rule(rules, text_rule(rules, key), json_object_iter_value(member), options);
        failed |= !cria_array_push(&optional, rule);
    }
    /* A free key could be a declared one and escape its schema, so only tools that declare none get them. */
    bool is_open = json_object_size(properties) == 0 && (keyword || (extra && !json_is_false(extra)));
    if (is_open) {
        cria_rule key = cria_rule_text_without(rules, (cria_str_span){(cria_str[]){CRIA_STR(">"), CRIA_STR("\n")}, 2});
        cria_rule rule = tagged_rule(rules, key, json_is_object(extra) ? extra : NULL, options);
        failed |= !cria_array_push(&optional, rule);
    }
    *out = arrange(rules, &required, &optional, is_open);
    cria_free(required.data);
    cria_free(optional.data);
    json_decref(seen);
    return failed ? cria_no_memory(err) : CRIA_OK;
}

cria_status cria_chat_arguments_rule(cria_rules *rules, cria_argument_style style, const cria_tool *tool,
                                     cria_rule *out, cria_error *err) {
    char name[48];
    snprintf(name, sizeof name, "tools[%zu].function.parameters", tool->index);
    cria_schema_options options = {.name = name, .relaxed = !tool->is_strict};
    if (style == CRIA_ARGUMENTS_TAGGED) {
        options.document = tool->parameters;
        options.raw_string_until = cria_str_of(CRIA_TAGGED_VALUE_CLOSE);
        return tags_rule(rules, tool, options, out, err);
    }
    if (style == CRIA_ARGUMENTS_BARE) {
        options.string_delimiter = cria_str_of(CRIA_BARE_QUOTE);
        options.bare_keys = options.compact = true;
    }
    return object_rule(rules, tool, options, out, err);
}

/* The grammar of one tool's arguments, in each style. */
#include "text/chat/chat.h"

#include "base/log.h"
#include "base/span.h"
#include "text/chat/edit.h"
#include "text/grammar/node.h"

#include <stdio.h>

/* ---- JSON, plain or bare ---- */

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
    json_t *schema = json_object();
    bool failed = json_object_update(schema, tool->parameters) != 0;
    cria_json_put(schema, "type", json_string("object"), &failed);
    if (names_no_members(schema)) cria_json_put(schema, "additionalProperties", json_false(), &failed);
    if (!failed) *out = cria_rule_schema(rules, schema, options);
    json_decref(schema);
    return failed ? cria_no_memory(err) : CRIA_OK;
}

/* ---- Tags ---- */

static cria_rule text_rule(cria_rules *rules, const char *text) {
    return cria_rule_text(rules, cria_str_of(text));
}

static cria_rule tagged_rule(cria_rules *rules, cria_rule key, json_t *schema, cria_schema_options options) {
    if (!cria_rules_ok(rules)) return CRIA_RULE_NOTHING;
    size_t n_steps = 0;
    unsigned types = cria_schema_types(schema, (json_t *)options.document, &n_steps);
    cria_rules_spend(rules, n_steps);
    /* The templates write these three as Python prints them. */
    cria_rule value = CRIA_CHOICE(rules, cria_rule_schema(rules, schema, options),
                                  types & CRIA_TYPE_BIT(JSON_TRUE) ? text_rule(rules, "True") : CRIA_RULE_NOTHING,
                                  types & CRIA_TYPE_BIT(JSON_FALSE) ? text_rule(rules, "False") : CRIA_RULE_NOTHING,
                                  types & CRIA_TYPE_BIT(JSON_NULL) ? text_rule(rules, "None") : CRIA_RULE_NOTHING);
    return CRIA_SEQUENCE(rules, text_rule(rules, CRIA_TAGGED_KEY_OPEN), key, text_rule(rules, CRIA_TAGGED_KEY_CLOSE),
                         value, text_rule(rules, CRIA_TAGGED_VALUE_CLOSE "\n"));
}

/* The declared properties, and any that is only named as required. */
static cria_status members_rule(cria_rules *rules, const json_t *schema, cria_schema_options options, cria_rule *out,
                                cria_error *err) {
    json_t *declared = json_object_get(schema, "properties"), *properties = json_object(), *required = json_object();
    const json_t *required_keys = json_object_get(schema, "required");
    bool failed = json_is_object(declared) && json_object_update(properties, declared) != 0;
    for (size_t i = 0; i < json_array_size(required_keys); i++) {
        const char *key = cria_json_str(json_array_get(required_keys, i)).data;
        cria_json_put(required, key, json_true(), &failed);
        if (!json_object_get(properties, key)) cria_json_put(properties, key, json_true(), &failed);
    }
    CRIA_ARRAY(cria_member) members = {0};
    for (void *entry = json_object_iter(properties); entry; entry = json_object_iter_next(properties, entry)) {
        const char *key = json_object_iter_key(entry);
        cria_rule rule = tagged_rule(rules, text_rule(rules, key), json_object_iter_value(entry), options);
        failed |= !cria_array_push(&members, (cria_member){rule, json_object_get(required, key) != NULL});
    }
    *out = cria_rule_members(rules, members.data, members.len, CRIA_RULE_EMPTY, true);
    if (json_object_size(required) == 0) *out = cria_rule_optional(rules, *out);
    cria_free(members.data);
    json_decref(properties);
    json_decref(required);
    return failed ? cria_no_memory(err) : CRIA_OK;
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

    CRIA_TRY(members_rule(rules, schema, options, out, err));

    /* A free key could be a declared one and escape its schema, so only tools that declare none get them. */
    json_t *extra = json_object_get(schema, "additionalProperties");
    if (json_object_size(json_object_get(schema, "properties")) || json_is_false(extra) || (!extra && !keyword))
        return CRIA_OK;
    cria_rule key = cria_rule_text_without(rules, (cria_str_span){(cria_str[]){CRIA_STR(">"), CRIA_STR("\n")}, 2});
    cria_rule free_member = tagged_rule(rules, key, extra ? extra : json_true(), options);
    *out = CRIA_SEQUENCE(rules, *out, cria_rule_repeat(rules, free_member, 0, CRIA_UNLIMITED));
    return CRIA_OK;
}

cria_status cria_chat_arguments_rule(cria_rules *rules, cria_argument_style style, const cria_tool *tool,
                                     cria_rule *out, cria_error *err) {
    char name[48];
    snprintf(name, sizeof name, "tools[%zu].function.parameters", tool->index);
    cria_schema_options options = {.name = name, .relaxed = !tool->is_strict, .any_order = true};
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

/* The grammar of one tool's arguments, in each style. */
#include "text/chat/chat.h"

#include "base/log.h"
#include "base/span.h"
#include "text/chat/edit.h"
#include "text/chat/schema_types.h"
#include "text/grammar/chars.h"
#include "text/grammar/derive.h"
#include "text/grammar/pointer.h"
#include "text/grammar/settle.h"

#include <stdio.h>

/* ---- JSON, plain or bare ---- */

/* Whether a schema says nothing of an object's members. */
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

/* Such a schema allows any members. But an empty `required`, or `strict`, is how clients say that there are none. */
static bool takes_any_members(const cria_tool *tool) {
    return names_no_members(tool->parameters) && !tool->takes_nothing && !tool->is_strict &&
           !json_object_get(tool->parameters, "required");
}

static cria_status object_rule(cria_rules *rules, const cria_tool *tool, cria_schema_options options, cria_rule *out,
                               cria_error *err) {
    json_t *schema = json_object();
    bool failed = json_object_update(schema, tool->parameters) != 0;
    cria_json_put(schema, "type", json_string("object"), &failed);
    if (names_no_members(schema))
        cria_json_put(schema, "additionalProperties", json_boolean(takes_any_members(tool)), &failed);
    if (!failed) *out = cria_rule_schema(rules, schema, options);
    json_decref(schema);
    return failed ? cria_no_memory(err) : CRIA_OK;
}

/* ---- One argument at a time: between tags, or as in Python ---- */

typedef struct {
    cria_rules *rules;
    const cria_argument_syntax *syntax;
    const cria_tool *tool;
    cria_schema_options options;
    cria_arena arena;
    const char *unenforced; /* A keyword that the rule does not honour. */
    cria_rule free_key;     /* Once it is needed. */
    size_t n_visits, depth, n_elements;
    bool failed; /* Memory ran out. */
} lister;

static cria_rule markup(const lister *l, const char *pattern) {
    return cria_pattern_rule(l->rules, pattern, cria_str_of(""));
}

static cria_str spelled(cria_arena *arena, const char *pattern, bool *failed) {
    const char *text = cria_pattern_spell(arena, pattern, cria_str_of(""));
    *failed |= !text;
    return cria_str_of(text);
}

static bool is_any_string(const json_t *schema) {
    static const char harmless[] = "type description title default examples";
    size_t n_harmless = 0;
    for (void *entry = json_object_iter((json_t *)schema); entry;
         entry = json_object_iter_next((json_t *)schema, entry))
        n_harmless += cria_str_is_among(cria_str_of(json_object_iter_key(entry)), harmless);
    return n_harmless == json_object_size(schema);
}

/* A value with its strings in single quotes. The schema is checked against them as they are spelled, so an escape is
 * allowed only where that does no harm. */
static cria_rule single_quoted_rule(lister *l, json_t *schema, cria_schema_options options, unsigned types) {
    static const cria_str free_string = CRIA_STR("root ::= \"'\" ([^'\\\\] | \"\\\\\" [^\\n])* \"'\"");
    options.string_delimiter = cria_str_of("'");
    cria_str escape = cria_str_of(l->tool->is_strict ? "\\" : "\\'");
    cria_rule rule =
        cria_rule_without(l->rules, cria_rule_schema(l->rules, schema, options), (cria_str_span){&escape, 1});
    bool is_free = (types & CRIA_TYPE_BIT(JSON_STRING)) && !options.raw_string_until.len && is_any_string(schema);
    return is_free ? CRIA_CHOICE(l->rules, rule, cria_rule_gbnf(l->rules, free_string)) : rule;
}

/* Many templates write these as Python prints them. */
static const struct {
    json_type type;
    const char *json, *python;
} WORDS[] = {{JSON_TRUE, "true", "True"}, {JSON_FALSE, "false", "False"}, {JSON_NULL, "null", "None"}};

/* Those of the types in WORDS whose one value the rule matches as JSON. */
static unsigned matched_words(cria_rules *rules, cria_rule json) {
    if (!cria_rules_spend(rules, rules->nodes.len / 256) || cria_rules_settle(rules, json)) return 0;
    unsigned types = 0;
    for (size_t i = 0; i < CRIA_COUNT(WORDS); i++)
        if (cria_rule_can_end(rules, cria_rule_derive_text(rules, json, cria_str_of(WORDS[i].json))))
            types |= CRIA_TYPE_BIT(WORDS[i].type);
    return types;
}

/* Adds Python's spelling of the words that the schema allows. */
static cria_rule with_words(lister *l, cria_rule rule, json_t *schema, unsigned types) {
    if (!(types & (CRIA_TYPE_BIT(JSON_TRUE) | CRIA_TYPE_BIT(JSON_FALSE) | CRIA_TYPE_BIT(JSON_NULL)))) return rule;
    bool may_be_raw = l->syntax->has_raw_strings && types & CRIA_TYPE_BIT(JSON_STRING);
    unsigned matched = matched_words(l->rules, may_be_raw ? cria_rule_schema(l->rules, schema, l->options) : rule);
    for (size_t i = 0; i < CRIA_COUNT(WORDS); i++)
        if (types & matched & CRIA_TYPE_BIT(WORDS[i].type))
            rule = CRIA_CHOICE(l->rules, rule, markup(l, WORDS[i].python));
    return rule;
}

static cria_rule value_rule(lister *l, json_t *schema, unsigned types) {
    cria_schema_options options = l->options;
    if (l->syntax->has_raw_strings) options.raw_string_until = spelled(&l->arena, l->syntax->value_close, &l->failed);
    bool has_parts = types & (CRIA_TYPE_BIT(JSON_ARRAY) | CRIA_TYPE_BIT(JSON_OBJECT));
    bool may_quote_singly = l->syntax->style == CRIA_ARGUMENTS_PYTHON || (l->syntax->has_python_values && has_parts);
    return CRIA_CHOICE(l->rules, with_words(l, cria_rule_schema(l->rules, schema, options), schema, types),
                       may_quote_singly ? single_quoted_rule(l, schema, options, types) : CRIA_RULE_NOTHING);
}

/* A value between the tags that only a string has. */
static cria_rule marked_string_rule(lister *l, json_t *schema, unsigned types) {
    if (!l->syntax->string_open || !(types & CRIA_TYPE_BIT(JSON_STRING))) return CRIA_RULE_NOTHING;
    cria_schema_options options = l->options;
    options.raw_string_until = spelled(&l->arena, l->syntax->string_close, &l->failed);
    json_t *narrowed = types == CRIA_TYPE_BIT(JSON_STRING)
                           ? json_incref(schema)
                           : json_pack("{s:s, s:[O]}", "type", "string", "allOf", schema);
    l->failed |= !narrowed;
    cria_rule string = narrowed ? cria_rule_schema(l->rules, narrowed, options) : CRIA_RULE_NOTHING;
    json_decref(narrowed);
    return CRIA_SEQUENCE(l->rules, markup(l, l->syntax->string_open), string, markup(l, l->syntax->string_close));
}

static cria_rule element_rule(lister *l, cria_rule key, json_t *schema, unsigned types);

static cria_rule argument_rule(lister *l, cria_rule key, json_t *schema) {
    if (!cria_rules_ok(l->rules)) return CRIA_RULE_NOTHING;
    const cria_argument_syntax *syntax = l->syntax;
    size_t n_steps = 0;
    unsigned types = cria_schema_types(schema, l->tool->parameters, &n_steps);
    cria_rules_spend(l->rules, n_steps);
    if (syntax->style == CRIA_ARGUMENTS_NESTED) return element_rule(l, key, schema, types);
    if (syntax->style == CRIA_ARGUMENTS_PYTHON)
        return CRIA_SEQUENCE(l->rules, key, markup(l, "="), value_rule(l, schema, types));

    cria_rule string = marked_string_rule(l, schema, types), other = CRIA_RULE_NOTHING;
    if (string == CRIA_RULE_NOTHING || syntax->has_raw_strings || types != CRIA_TYPE_BIT(JSON_STRING))
        other = CRIA_SEQUENCE(l->rules, markup(l, syntax->value_open), value_rule(l, schema, types));
    if (string != CRIA_RULE_NOTHING && syntax->has_raw_strings) { /* Or it would be taken for the other form. */
        cria_str opener = spelled(&l->arena, syntax->string_open, &l->failed);
        other = cria_rule_without(l->rules, other, (cria_str_span){&opener, !l->failed});
    }
    other = CRIA_SEQUENCE(l->rules, other, markup(l, syntax->value_close));
    return CRIA_SEQUENCE(l->rules, markup(l, syntax->key_open), key, CRIA_CHOICE(l->rules, string, other));
}

static cria_rule separator_rule(const lister *l) {
    return markup(l, l->syntax->style == CRIA_ARGUMENTS_PYTHON ? ",~" : l->syntax->separator);
}

/* ---- All of them ---- */

enum { MAX_PARTS = 256 }; /* References may form cycles. */

/* What the parts of a schema say of its members, both by key. */
typedef struct {
    json_t *properties, *required;
} shape;

/* A keyword about the arguments as a whole, which a list of them cannot honour; or NULL. */
static const char *unenforceable_keyword(const json_t *schema, bool may_branch) {
    static const char *const keywords[] = {"oneOf",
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
    return !schema ? "$ref" : !may_branch && json_object_get(schema, "anyOf") ? "anyOf" : NULL;
}

/* Adds what the schema and the parts of its allOf say. */
static void gather(lister *l, json_t *schema, bool may_branch, shape *out) {
    schema = ++l->n_visits > MAX_PARTS ? NULL : cria_schema_resolve(schema, l->tool->parameters);
    if (!l->unenforced) l->unenforced = unenforceable_keyword(schema, may_branch);
    json_t *declared = json_object_get(schema, "properties");
    const json_t *required = json_object_get(schema, "required"), *parts = json_object_get(schema, "allOf");
    if (!cria_rules_spend(l->rules, json_object_size(declared) + json_array_size(required))) return;
    for (void *entry = json_object_iter(declared); entry; entry = json_object_iter_next(declared, entry)) {
        const char *key = json_object_iter_key(entry);
        json_t *value = json_object_iter_value(entry), *earlier = json_object_get(out->properties, key);
        cria_json_put(out->properties, key,
                      earlier ? json_pack("{s:[OO]}", "allOf", earlier, value) : json_incref(value), &l->failed);
    }
    for (size_t i = 0; i < json_array_size(required); i++)
        cria_json_put(out->required, cria_json_str(json_array_get(required, i)).data, json_true(), &l->failed);
    for (size_t i = 0; i < json_array_size(parts) && l->n_visits <= MAX_PARTS; i++)
        gather(l, json_array_get(parts, i), false, out);
}

/* The declared properties, and any that is only named as required. */
static cria_rule members_rule(lister *l, shape s) {
    for (void *entry = json_object_iter(s.required); entry; entry = json_object_iter_next(s.required, entry))
        if (!json_object_get(s.properties, json_object_iter_key(entry)))
            cria_json_put(s.properties, json_object_iter_key(entry), json_true(), &l->failed);
    const char *outer_path = l->options.name;
    CRIA_ARRAY(cria_member) members = {0};
    for (void *entry = json_object_iter(s.properties); entry; entry = json_object_iter_next(s.properties, entry)) {
        const char *key = json_object_iter_key(entry);
        const char *path = cria_arena_printf(&l->arena, "%s.properties.%.64s", outer_path, key);
        l->failed |= !path;
        l->options.name = path ? path : outer_path;
        cria_rule rule = argument_rule(l, cria_rule_text(l->rules, cria_str_of(key)), json_object_iter_value(entry));
        l->options.name = outer_path;
        l->failed |= !cria_array_push(&members, (cria_member){rule, json_object_get(s.required, key) != NULL});
    }
    cria_rule rule = cria_rule_members(l->rules, members.data, members.len, separator_rule(l), true);
    cria_free(members.data);
    return json_object_size(s.required) ? rule : cria_rule_optional(l->rules, rule);
}

/* Any number of arguments with any keys, after `declared`. */
static cria_rule free_members_rule(lister *l, cria_rule declared, json_t *schema) {
    static const cria_str key = CRIA_STR("root ::= [^\\x00-\\x20/\"'<>=(),[\\]] [^\\x00-\\x1F\"'<>=(),[\\]]*");
    if (!l->free_key) l->free_key = cria_rule_gbnf(l->rules, key);
    cria_rule member = argument_rule(l, l->free_key, schema);
    cria_rule more = cria_rule_repeat(l->rules, CRIA_SEQUENCE(l->rules, separator_rule(l), member), 0, CRIA_UNLIMITED);
    if (!cria_rule_can_end(l->rules, declared)) return CRIA_SEQUENCE(l->rules, declared, more);
    return cria_rule_optional(l->rules, CRIA_SEQUENCE(l->rules, member, more));
}

/* The members that fit a schema and, unless it is NULL, one branch of its anyOf or oneOf. */
static cria_rule branch_rule(lister *l, json_t *root, json_t *branch) {
    shape s = {json_object(), json_object()};
    l->failed |= !s.properties || !s.required;
    l->n_visits = 0;
    gather(l, root, true, &s);
    if (branch) gather(l, branch, false, &s);
    /* A free key could be a declared one and escape its schema, so only tools that declare none get them. */
    json_t *extra = json_object_get(root, "additionalProperties");
    bool is_open = !json_object_size(s.properties) && !json_is_false(extra) &&
                   (extra || l->unenforced || l->depth || takes_any_members(l->tool));
    cria_rule rule = members_rule(l, s);
    json_decref(s.properties);
    json_decref(s.required);
    return is_open ? free_members_rule(l, rule, extra ? extra : json_true()) : rule;
}

static cria_rule all_members_rule(lister *l, json_t *schema) {
    json_t *root = cria_schema_resolve(schema, l->tool->parameters);
    const json_t *branches = json_object_get(root, json_object_get(root, "anyOf") ? "anyOf" : "oneOf");
    cria_rule rule = json_array_size(branches) ? CRIA_RULE_NOTHING : branch_rule(l, root, NULL);
    for (size_t i = 0; i < json_array_size(branches) && cria_rules_ok(l->rules); i++) {
        json_t *branch = json_array_get(branches, i);
        if (cria_schema_types(branch, l->tool->parameters, NULL) & CRIA_TYPE_BIT(JSON_OBJECT))
            rule = CRIA_CHOICE(l->rules, rule, branch_rule(l, root, branch));
    }
    return rule;
}

/* ---- Elements, whose lists and objects are elements too ---- */

static void note_unenforced(lister *l, const json_t *schema, const char *keywords) {
    for (void *entry = json_object_iter((json_t *)schema); entry;
         entry = json_object_iter_next((json_t *)schema, entry))
        if (cria_str_is_among(cria_str_of(json_object_iter_key(entry)), keywords))
            l->unenforced = json_object_iter_key(entry);
}

/* A list of elements honours one `items`, and the counts of the schema `counted`. Notes whatever else the schema and
 * its parts ask of a list, and gives the number of `items` that would all have to hold. */
static size_t check_list(lister *l, json_t *schema, const json_t *counted, size_t *n_visits) {
    size_t n_steps = json_object_size(schema);
    if (!schema || !(cria_schema_types(schema, l->tool->parameters, &n_steps) & CRIA_TYPE_BIT(JSON_ARRAY))) return 0;
    if (++*n_visits > MAX_PARTS) l->unenforced = "$ref";
    if (*n_visits > MAX_PARTS || !cria_rules_spend(l->rules, n_steps)) return 0;
    note_unenforced(l, schema, "prefixItems uniqueItems contains enum const not if");
    if (schema != counted) note_unenforced(l, schema, "minItems maxItems");

    json_t *target =
        cria_pointer_follow(cria_json_text_at(schema, "$ref"), l->tool->parameters, (cria_pointer_trail){0});
    size_t n_items = (json_object_get(schema, "items") != NULL) + check_list(l, target, counted, n_visits);
    static const char *const combiners[] = {"allOf", "oneOf", "anyOf"};
    for (size_t k = 0; k < CRIA_COUNT(combiners); k++) {
        const json_t *parts = json_object_get(schema, combiners[k]);
        bool one_is_enough = strcmp(combiners[k], "anyOf") == 0;
        size_t of_parts = 0;
        for (size_t i = 0; i < json_array_size(parts) && cria_rules_spend(l->rules, 1); i++) {
            size_t of_part = check_list(l, json_array_get(parts, i), counted, n_visits);
            of_parts = one_is_enough ? cria_max(of_parts, of_part) : of_parts + of_part;
        }
        n_items += of_parts;
    }
    return n_items;
}

static cria_rule items_rule(lister *l, json_t *given) {
    json_t *items = cria_schema_part(given, l->tool->parameters, NULL);
    json_t *schema = cria_schema_resolve(given, l->tool->parameters);
    if (check_list(l, given, schema, &(size_t){0}) > 1) l->unenforced = "items";
    const json_t *most = json_object_get(schema, "maxItems");
    size_t max = json_is_integer(most) ? cria_min((size_t)json_integer_value(most), CRIA_UNLIMITED) : CRIA_UNLIMITED;
    size_t min = cria_min((size_t)json_integer_value(json_object_get(schema, "minItems")), max);
    cria_rule key = cria_rule_text(l->rules, cria_str_of(l->syntax->item_key));
    return cria_rule_repeat(l->rules, argument_rule(l, key, items ? items : json_true()), (uint32_t)min, (uint32_t)max);
}

static cria_rule element_rule(lister *l, cria_rule key, json_t *schema, unsigned types) {
    /* A schema may be recursive, and each level is spelled out. Deeper values can only be scalars. */
    enum { MAX_DEPTH = 6, MAX_ELEMENTS = 4096 };
    unsigned containers = CRIA_TYPE_BIT(JSON_ARRAY) | CRIA_TYPE_BIT(JSON_OBJECT);
    cria_rule value = !types || (types & ~containers) ? value_rule(l, schema, types & ~containers) : CRIA_RULE_NOTHING;
    if (l->depth == 0) l->n_elements = 0;
    if (++l->depth <= MAX_DEPTH && ++l->n_elements <= MAX_ELEMENTS) {
        if (types & CRIA_TYPE_BIT(JSON_ARRAY)) value = CRIA_CHOICE(l->rules, value, items_rule(l, schema));
        if (types & CRIA_TYPE_BIT(JSON_OBJECT)) value = CRIA_CHOICE(l->rules, value, all_members_rule(l, schema));
    }
    l->depth--;
    cria_rule tag_end = markup(l, l->syntax->value_open);
    return CRIA_SEQUENCE(l->rules, markup(l, l->syntax->key_open), key, tag_end, value,
                         markup(l, l->syntax->value_close), key, tag_end);
}

/* ---- A tool's arguments ---- */

static cria_status list_rule(lister *l, cria_rule *out, cria_error *err) {
    *out = all_members_rule(l, l->tool->parameters);
    if (l->syntax->style == CRIA_ARGUMENTS_PYTHON)
        *out = CRIA_SEQUENCE(l->rules, markup(l, "\\("), *out, markup(l, "\\)"));
    if (l->failed) return cria_no_memory(err);
    if (l->unenforced && l->tool->is_strict)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                         "%s: \"%s\" cannot be enforced in this model's syntax; drop it or \"strict\"", l->options.name,
                         l->unenforced);
    if (l->unenforced)
        cria_log(CRIA_LOG_INFO, "%s: \"%s\" is not fully enforced in this model's syntax", l->options.name,
                 l->unenforced);
    return CRIA_OK;
}

cria_status cria_chat_arguments_rule(cria_rules *rules, const cria_argument_syntax *syntax, const cria_tool *tool,
                                     cria_rule *out, cria_error *err) {
    char name[48];
    snprintf(name, sizeof name, "tools[%zu].function.parameters", tool->index);
    lister l = {.rules = rules,
                .syntax = syntax,
                .tool = tool,
                .options = {.name = name, .relaxed = !tool->is_strict, .any_order = true}};
    bool is_list = syntax->style != CRIA_ARGUMENTS_JSON && syntax->style != CRIA_ARGUMENTS_BARE;
    if (is_list) l.options.document = tool->parameters;
    if (syntax->style == CRIA_ARGUMENTS_BARE) {
        l.options.string_delimiter = spelled(&l.arena, syntax->quote, &l.failed);
        l.options.bare_keys = l.options.compact = true;
    }
    cria_status status = l.failed  ? cria_no_memory(err)
                         : is_list ? list_rule(&l, out, err)
                                   : object_rule(rules, tool, l.options, out, err);
    cria_arena_deinit(&l.arena);
    if (status != CRIA_OK || !cria_rule_has_no_match(rules, *out)) return status;
    if (tool->is_strict) return cria_fail(err, CRIA_ERR_INVALID, "%s is unsatisfiable: no call can match it", name);
    cria_log(CRIA_LOG_WARNING, "%s is unsatisfiable, so the tool cannot be called", name);
    return CRIA_OK;
}

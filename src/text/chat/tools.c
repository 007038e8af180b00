#include "text/chat/tools.h"

#include "base/alloc.h"
#include "base/span.h"
#include "text/chat/edit.h"
#include "text/grammar/pointer.h"

/* ---- Reading ---- */

/* Every syntax writes a name without escapes, between quotes or in a tag. */
static bool is_writable_name(cria_str name) {
    for (size_t i = 0; i < name.len; i++)
        if ((uint8_t)name.data[i] < ' ' || strchr("\"\\<>[]{}", name.data[i])) return false;
    return name.len > 0 && name.len <= CRIA_MAX_TOOL_NAME_BYTES;
}

static bool is_absent(const json_t *value) {
    return !value || json_is_null(value);
}

static cria_status read_tool(json_t *entry, cria_tool *tool, cria_error *err) {
    json_t *function = json_object_get(entry, "function");
    cria_str type = cria_json_text_at(entry, "type");
    if (type.len && !cria_str_is(type, "function"))
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "its type is \"%.*s\", and only functions can be called",
                         CRIA_STR_ARG(type));
    tool->name = cria_json_text_at(function, "name");
    if (!is_writable_name(tool->name))
        return cria_fail(err, tool->name.len > CRIA_MAX_TOOL_NAME_BYTES ? CRIA_ERR_LIMIT : CRIA_ERR_INVALID,
                         "function.name is \"%.*s\"; it needs 1 to %d bytes, without quotes, backslashes or brackets",
                         CRIA_STR_ARG(tool->name), CRIA_MAX_TOOL_NAME_BYTES);

    /* Templates take these for granted. */
    bool failed = false;
    if (!type.len) cria_json_put(entry, "type", json_string("function"), &failed);
    if (is_absent(json_object_get(function, "description")))
        cria_json_put(function, "description", json_string(""), &failed);
    tool->takes_nothing = is_absent(json_object_get(function, "parameters"));
    if (tool->takes_nothing)
        cria_json_put(function, "parameters", json_pack("{s:s, s:{}}", "type", "object", "properties"), &failed);
    if (failed) return cria_no_memory(err);

    tool->parameters = json_object_get(function, "parameters");
    tool->is_strict = json_is_true(json_object_get(function, "strict"));
    if (!json_is_object(tool->parameters) ||
        !(cria_schema_types(tool->parameters, tool->parameters, NULL) & CRIA_TYPE_BIT(JSON_OBJECT)))
        return cria_fail(err, CRIA_ERR_INVALID, "function.parameters must be the JSON Schema of an object");
    return CRIA_OK;
}

static bool has_tool(cria_tool_span tools, cria_str name) {
    for (size_t i = 0; i < tools.len; i++)
        if (cria_str_equal(tools.data[i].name, name)) return true;
    return false;
}

static cria_status read_tools(cria_tools *tools, cria_tool *list, cria_error *err) {
    for (size_t i = 0; i < json_array_size(tools->declared); i++, tools->callable.len++) {
        list[i].index = i;
        cria_status status = read_tool(json_array_get(tools->declared, i), &list[i], err);
        if (status == CRIA_OK && has_tool(tools->callable, list[i].name))
            status =
                cria_fail(err, CRIA_ERR_INVALID, "an earlier tool is named \"%.*s\" too", CRIA_STR_ARG(list[i].name));
        if (status == CRIA_OK) continue;
        cria_error_prefix(err, "tools[%zu]", i);
        return status;
    }
    return CRIA_OK;
}

static cria_status keep_allowed(cria_tools *tools, cria_tool *list, cria_str_span allowed, cria_error *err) {
    for (size_t i = 0; i < allowed.len; i++)
        if (!has_tool(tools->callable, allowed.data[i]))
            return cria_fail(err, CRIA_ERR_INVALID, "tool_choice names \"%.*s\", which is not among the tools",
                             CRIA_STR_ARG(allowed.data[i]));
    size_t n_kept = 0;
    for (size_t i = 0; i < tools->callable.len; i++) {
        bool is_allowed = allowed.len == 0;
        for (size_t j = 0; j < allowed.len && !is_allowed; j++)
            is_allowed = cria_str_equal(allowed.data[j], list[i].name);
        if (is_allowed) list[n_kept++] = list[i];
    }
    tools->callable.len = n_kept;
    return CRIA_OK;
}

cria_status cria_tools_init(cria_tools *tools, const cria_chat_options *options, cria_error *err) {
    *tools = (cria_tools){0};
    CRIA_TRY(cria_json_parse_option("tools", options->tools, JSON_ARRAY, &tools->declared, err));
    size_t n_tools = json_array_size(tools->declared);
    if (n_tools > CRIA_MAX_TOOLS || options->allowed_tools.len > CRIA_MAX_TOOLS)
        return cria_fail(err, CRIA_ERR_LIMIT, "there are %zu tools, and the limit is %d",
                         cria_max(n_tools, options->allowed_tools.len), CRIA_MAX_TOOLS);
    if (n_tools == 0) {
        cria_tools_deinit(tools);
        if (options->tool_choice == CRIA_TOOL_CHOICE_REQUIRED)
            return cria_fail(err, CRIA_ERR_INVALID, "tool_choice requires a call, but there are no tools");
    }
    cria_tool *list = cria_calloc(n_tools, sizeof *list);
    if (!list) return cria_no_memory(err);
    tools->callable.data = list;
    CRIA_TRY(read_tools(tools, list, err));
    return keep_allowed(tools, list, options->allowed_tools, err);
}

void cria_tools_deinit(cria_tools *tools) {
    json_decref(tools->declared);
    cria_free(tools->callable.data);
    *tools = (cria_tools){0};
}

/* ---- Schemas ---- */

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

#include "text/chat/tools.h"

#include "base/alloc.h"
#include "base/span.h"
#include "text/chat/edit.h"
#include "text/chat/schema_types.h"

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

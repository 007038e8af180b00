/* The tools of OpenAI's Responses as a chat's functions. */
#include "server/dialects/responses.h"
#include "server/dialects/translation.h"
#include "server/lark.h"
#include "server/origins.h"
#include "server/output.h"

#include <stdio.h>

enum { MOST_TOOLS = 1024 }; /* The library's limit, which it would check only after every grammar had been read. */

/* ---- Names ---- */

static json_t *joined_name(cria_str space, cria_str name) {
    const char *joint = space.len == 0 || cria_str_ends_with(space, cria_str_of("_")) ? "" : "__";
    return json_sprintf("%s%s%s", space.data, joint, name.data);
}

json_t *function_name_of(fields tool) {
    return joined_name(field_text(tool, "namespace"), field_text(tool, "name"));
}

/* ---- Custom tools ---- */

json_t *custom_arguments_json(cria_str input) {
    json_t *arguments = OBJECT(PAIR("input", input));
    json_t *string = dumped_json(arguments);
    json_decref(arguments);
    return string;
}

/* Drops the arguments' last bytes until a quote and a brace complete them. */
json_t *custom_input_json(cria_str arguments) {
    enum { MAX_DROPPED = 80 }; /* Covers half an escape, or the quote, the blanks and the brace of whole arguments. */
    cria_buffer text = {0};
    json_t *parsed = NULL;
    cria_status status = CRIA_ERR_INVALID;
    cria_buffer_append(&text, arguments);
    for (size_t n = 0; n <= cria_min(MAX_DROPPED, arguments.len) && status == CRIA_ERR_INVALID; n++) {
        cria_buffer_truncate(&text, arguments.len - n);
        cria_buffer_append(&text, cria_str_of("\"}"));
        status = text.failed ? CRIA_ERR_NO_MEMORY : cria_json_parse(cria_buffer_view(&text), &parsed, NULL);
    }
    json_t *input = status == CRIA_ERR_NO_MEMORY ? NULL : text_json(cria_json_str(json_object_get(parsed, "input")));
    json_decref(parsed);
    cria_buffer_deinit(&text);
    return input;
}

static json_t *pattern_json(fields tool, fields format, size_t *lark_work) {
    cria_str syntax = field_text(format, "syntax"), definition = field_text(format, "definition");
    cria_buffer pattern = {0};
    bool is_narrowed = false;
    cria_error error = {0};
    cria_buffer_append(&pattern, cria_str_of("^("));
    if (cria_str_is(syntax, "regex"))
        lark_terminal_to_regex(definition, &pattern, &error);
    else if (cria_str_is(syntax, "lark"))
        lark_to_regex(definition, lark_work, &pattern, &is_narrowed, &error);
    else
        field_fail(format, "syntax", "must be lark or regex");
    if (error.status == CRIA_ERR_NO_MEMORY)
        (void)cria_no_memory(format.err);
    else if (error.status != CRIA_OK)
        field_fail(format, "definition", "cannot be enforced: %s", error.message);
    if (is_narrowed) note_ignored("deep recursion in the grammar of the tool", field_text(tool, "name"));
    cria_buffer_append(&pattern, cria_str_of(")$"));
    json_t *string = buffer_json(pattern);
    cria_buffer_deinit(&pattern);
    return string;
}

static json_t *input_schema_json(fields tool, size_t *lark_work) {
    char path[96];
    snprintf(path, sizeof path, "%sformat.", tool.path);
    fields format = fields_within(tool, field_any(tool, "format"), path);
    cria_str type = field_text(format, "type");
    if (!cria_str_is(type, "grammar")) {
        if (type.len && !cria_str_is(type, "text")) field_fail(format, "type", "must be text or grammar");
        return OBJECT(PAIR("type", "string"));
    }
    json_t *description = json_sprintf("Text in this %s grammar:\n%s", field_text(format, "syntax").data,
                                       field_text(format, "definition").data);
    return OBJECT(PAIR("type", "string"), PAIR("description", description),
                  PAIR("pattern", pattern_json(tool, format, lark_work)));
}

/* It is strict, so that a grammar is enforced or refused. */
static json_t *custom_function(fields tool, size_t *lark_work) {
    json_t *parameters =
        OBJECT(PAIR("type", "object"), PAIR("properties", OBJECT(PAIR("input", input_schema_json(tool, lark_work)))),
               PAIR("required", array_of(json_string("input"))));
    json_t *function =
        OBJECT(PAIR("name", field_text(tool, "name")), PAIR("description", field_text(tool, "description")),
               PAIR("parameters", parameters), PAIR("strict", json_true()));
    json_t *made = OBJECT(PAIR("type", "function"), PAIR("function", function));
    mark_origin(tool, "format", made);
    return made;
}

/* ---- The list ---- */

typedef struct {
    json_t *chat, *origins;
    cria_str space, about_space; /* The namespace being read, and its description until a tool has told it. */
    size_t *lark_work;
    bool replaces; /* A name that is taken already gets the new tool. */
} tool_list;

bool brings_tools(const json_t *item) {
    return cria_str_is_among(cria_json_str(json_object_get(item, "type")), "additional_tools tool_search_output");
}

static bool is_callable(cria_str type) {
    return cria_str_is_among(type, "function custom");
}

static size_t count_callable(const json_t *owner) {
    const json_t *tools = json_object_get(owner, "tools");
    size_t n_callable = 0;
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        cria_str type = cria_json_str(json_object_get(tool, "type"));
        n_callable += cria_str_is(type, "namespace") ? count_callable(tool) : is_callable(type);
    }
    return n_callable;
}

static const json_t *name_in(const json_t *entry) {
    return json_object_get(json_object_get(entry, "function"), "name");
}

/* Takes the entry. One that is only repeated keeps its place, and so the prompt stays cached. */
static void list_entry(const tool_list *list, fields tool, json_t *entry) {
    json_t *entries = json_object_get(list->chat, "tools");
    for (size_t i = 0; list->replaces && i < json_array_size(entries); i++) {
        if (!json_equal(name_in(json_array_get(entries, i)), name_in(entry))) continue;
        json_array_set_new(entries, i, entry);
        return;
    }
    add_to_list(tool, list->chat, "tools", entry);
}

static void add_tool(tool_list *list, fields tool) {
    cria_str type = field_text(tool, "type"), name = field_text(tool, "name");
    if (!is_callable(type)) {
        note_ignored("a tool that the vendor would run, of type", type);
        return;
    }
    if (name.len == 0) field_fail(tool, "name", "is required");
    json_t *entry =
        cria_str_is(type, "custom") ? custom_function(tool, list->lark_work) : function_tool(tool, "parameters");
    json_t *function = json_object_get(entry, "function");
    put_member(tool, function, "name", joined_name(list->space, name));
    if (list->about_space.len)
        put_member(tool, function, "description",
                   json_sprintf("%s\n\nAbout all the tools of %s: %s", field_text(tool, "description").data,
                                list->space.data, list->about_space.data));
    list->about_space.len = 0;
    put_member(tool, list->origins, cria_json_str(json_object_get(function, "name")).data,
               OBJECT(PAIR("type", type), PAIR("name", name), PAIR_IF(list->space.len, "namespace", list->space)));
    list_entry(list, tool, entry);
}

static void add_tools(tool_list list, fields owner) {
    const json_t *tools = field_array(owner, "tools");
    for (size_t i = 0; i < json_array_size(tools) && owner.err->status == CRIA_OK; i++) {
        item_path path;
        fields tool = item_at(owner, "tools", i, &path);
        if (!cria_str_is(field_text(tool, "type"), "namespace"))
            add_tool(&list, tool);
        else if (list.space.len)
            field_fail(tool, "type", "cannot be namespace inside a namespace");
        else if (field_text(tool, "name").len == 0)
            field_fail(tool, "name", "is required");
        else
            add_tools((tool_list){list.chat, list.origins, field_text(tool, "name"), field_text(tool, "description"),
                                  list.lark_work, list.replaces},
                      tool);
    }
}

/* The items end with the request's own input, after those of a previous response. */
static void add_brought_tools(tool_list list, fields in, const json_t *items) {
    size_t n_previous = json_array_size(items) - json_array_size(field_any(in, "input"));
    list.replaces = true;
    for (size_t i = 0; i < json_array_size(items) && in.err->status == CRIA_OK; i++) {
        if (!brings_tools(json_array_get(items, i))) continue;
        item_path own;
        const char *path = i < n_previous ? PREVIOUS_ITEM : item_at(in, "input", i - n_previous, &own).path;
        add_tools(list, fields_within(in, json_array_get(items, i), path));
    }
}

/* ---- The choice ---- */

static bool has_text(const json_t *object, const char *key, cria_str text) {
    return cria_str_equal(cria_json_str(json_object_get(object, key)), text);
}

/* A name without a namespace may still mean a tool that is in one. If it means none, the chat refuses it. */
static void allow_tools(fields wanted, json_t *origins, json_t *allowed) {
    json_t *exact = function_name_of(wanted), *origin;
    bool is_space = cria_str_is(field_text(wanted, "type"), "namespace");
    bool searches =
        is_space || (!field_any(wanted, "namespace") && !json_object_get(origins, cria_json_str(exact).data));
    size_t n_before = json_array_size(allowed);
    const char *function_name;
    json_object_foreach(searches ? origins : NULL, function_name, origin) {
        if (has_text(origin, is_space ? "namespace" : "name", field_text(wanted, "name")))
            push_item(wanted, allowed, OBJECT(PAIR("name", function_name)));
    }
    if (json_array_size(allowed) == n_before) push_item(wanted, allowed, OBJECT(PAIR("name", json_incref(exact))));
    json_decref(exact);
}

static json_t *choice_json(fields in, json_t *given, json_t *origins) {
    enum { MAX_NAMED = 4096 }; /* Each is compared with every tool. */
    if (!json_is_object(given)) return json_incref(given);
    fields choice = fields_within(in, given, "tool_choice.");
    bool is_list = cria_str_is(field_text(choice, "type"), "allowed_tools");
    if (is_list && field_object(choice, "allowed_tools")) choice.object = field_object(choice, "allowed_tools");
    const json_t *named = is_list ? field_array(choice, "tools") : NULL;
    json_t *allowed = json_array();
    for (size_t i = 0; i < (is_list ? json_array_size(named) : 1) && in.err->status == CRIA_OK; i++) {
        item_path path;
        fields wanted = is_list ? item_at(choice, "tools", i, &path) : choice;
        if (field_object(wanted, "function")) wanted.object = field_object(wanted, "function");
        if (field_text(wanted, "name").len == 0) field_fail(wanted, "name", "must name a tool");
        allow_tools(wanted, origins, allowed);
        if (json_array_size(allowed) > MAX_NAMED) field_fail(choice, "tools", "names more than %d tools", MAX_NAMED);
    }
    return OBJECT(PAIR("type", "allowed_tools"), PAIR("tools", allowed),
                  PAIR("mode", is_list ? field_text(choice, "mode") : cria_str_of("required")));
}

json_t *translate_tools(fields in, const json_t *items, json_t *chat) {
    size_t n_tools = count_callable(in.object), lark_work = 0;
    for (size_t i = 0; i < json_array_size(items); i++)
        if (brings_tools(json_array_get(items, i))) n_tools += count_callable(json_array_get(items, i));
    if (n_tools > MOST_TOOLS) field_fail(in, "tools", "has %zu tools, and the limit is %d", n_tools, MOST_TOOLS);
    tool_list list = {chat, json_object(), cria_str_of(""), cria_str_of(""), .lark_work = &lark_work};
    add_tools(list, in);
    add_brought_tools(list, in, items);
    json_t *choice = field_any(in, "tool_choice");
    if (choice) put_member(in, chat, "tool_choice", choice_json(in, choice, list.origins));
    return list.origins;
}

#include "text/chat/plain_tools.h"

#include "text/chat/edit.h"
#include "text/chat/tools.h"

/* ---- Rewriting ---- */

/* Templates know these six, and no union of them. */
static const char *plain_type(json_t *schema, json_t *document) {
    static const struct {
        json_type type;
        const char *name;
    } names[] = {{JSON_STRING, "string"}, {JSON_OBJECT, "object"},   {JSON_ARRAY, "array"},
                 {JSON_REAL, "number"},   {JSON_INTEGER, "integer"}, {JSON_TRUE, "boolean"}};
    unsigned types = cria_schema_types(schema, document, NULL);
    for (size_t i = 0; i < CRIA_COUNT(names); i++)
        if (types & CRIA_TYPE_BIT(names[i].type)) return names[i].name;
    return "string";
}

static bool lists_only_strings(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i))) return false;
    return json_is_array(list);
}

static void describe_keywords(json_t *described, const json_t *keywords, bool *failed) {
    if (json_object_size(keywords) == 0) return;
    cria_buffer text = {0};
    cria_buffer_append(&text, cria_json_text_at(described, "description"));
    cria_buffer_append(&text, cria_str_of(text.len ? " Schema: " : "Schema: "));
    cria_json_append(&text, keywords);
    cria_json_put(described, "description", cria_json_take_text(&text), failed);
}

/* Moves a keyword if it has the form that templates expect. If not, `plain` gets the stand-in, which is taken. */
static void keep_if(bool is_usual, const char *key, json_t *rest, json_t *plain, json_t *stand_in, bool *failed) {
    cria_json_put(plain, key, json_incref(is_usual ? json_object_get(rest, key) : stand_in), failed);
    if (is_usual) json_object_del(rest, key);
    json_decref(stand_in);
}

static json_t *plain_schema(json_t *schema, json_t *document, bool *failed);

/* This and the next move what they keep from `rest` to `plain`. */
static void keep_members(json_t *rest, json_t *document, json_t *plain, bool *failed) {
    json_t *given = json_object_get(rest, "properties"), *properties = json_object();
    for (void *member = json_object_iter(given); member; member = json_object_iter_next(given, member))
        cria_json_put(properties, json_object_iter_key(member),
                      plain_schema(json_object_iter_value(member), document, failed), failed);
    cria_json_put(plain, "properties", properties, failed);
    json_object_del(rest, "properties");
    keep_if(lists_only_strings(json_object_get(rest, "required")), "required", rest, plain, json_array(), failed);
}

static void keep_structure(const char *type, json_t *rest, json_t *document, json_t *plain, bool *failed) {
    json_t *items = json_object_get(rest, "items"), *others = json_object_get(rest, "additionalProperties");
    if (strcmp(type, "object") == 0) {
        keep_members(rest, document, plain, failed);
        keep_if(json_is_boolean(others), "additionalProperties", rest, plain, json_true(), failed);
    } else if (strcmp(type, "array") == 0) {
        cria_json_put(plain, "items", plain_schema(items, document, failed), failed);
        if (json_is_object(items)) json_object_del(rest, "items");
    } else if (strcmp(type, "string") == 0 && lists_only_strings(json_object_get(rest, "enum"))) {
        keep_if(true, "enum", rest, plain, NULL, failed);
    }
}

static json_t *plain_schema(json_t *schema, json_t *document, bool *failed) {
    json_t *plain = json_object(), *rest = json_is_object(schema) ? cria_json_copy_object(schema) : json_object();
    *failed |= !rest;
    const char *type = plain_type(schema, document);
    keep_if(cria_str_is(cria_json_text_at(rest, "type"), type), "type", rest, plain, json_string(type), failed);
    keep_if(json_is_string(json_object_get(rest, "description")), "description", rest, plain, json_string(""), failed);
    keep_structure(type, rest, document, plain, failed);
    describe_keywords(plain, rest, failed);
    json_decref(rest);
    return plain;
}

/* Without `keeps_members`, it seems to take nothing, and its description has the whole schema. */
static json_t *plain_tool(const json_t *tool, bool keeps_members, bool *failed) {
    const json_t *given = json_object_get(tool, "function");
    json_t *document = json_object_get(given, "parameters"), *rest = cria_json_copy_object(document);
    json_t *function = json_pack("{sO}", "name", json_object_get(given, "name"));
    json_t *description = json_object_get(given, "description"), *parameters = json_pack("{ss}", "type", "object");
    cria_json_put(function, "description", json_is_string(description) ? json_incref(description) : json_string(""),
                  failed);
    *failed |= !rest;
    json_object_del(rest, "type");
    keep_members(keeps_members ? rest : NULL, document, parameters, failed);
    describe_keywords(function, rest, failed);
    json_decref(rest);
    cria_json_put(function, "parameters", parameters, failed);
    json_t *plain = json_pack("{ss}", "type", "function");
    cria_json_put(plain, "function", function, failed);
    return plain;
}

void cria_tools_spell_out(json_t *tools, bool *failed) {
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *schema = json_object_get(json_object_get(json_array_get(tools, i), "function"), "parameters");
        json_t *properties = json_object_get(schema, "properties");
        if (properties && !json_object_get(schema, "type"))
            cria_json_put(schema, "type", json_string("object"), failed);
        for (void *member = json_object_iter(properties); member; member = json_object_iter_next(properties, member))
            if (json_is_true(json_object_iter_value(member)))
                *failed |= json_object_iter_set_new(properties, member, json_object()) != 0;
    }
}

/* ---- Finding the tools that need it ---- */

typedef struct {
    const cria_chat_format *format;
    size_t n_steps;
    bool failed;
} search;

/* Takes `tools`. False also if there is no time left to find out. */
static bool is_refused(search *s, json_t *tools) {
    json_t *variables =
        json_pack("{s[{ss, ss}], sb}", "messages", "role", "user", "content", "Hello", "add_generation_prompt", true);
    cria_json_put(variables, "tools", tools, &s->failed);
    cria_rendering rendering = {0};
    cria_status status = CRIA_OK;
    if (!s->failed && s->n_steps < CRIA_TEMPLATE_MAX_STEPS)
        status = cria_chat_format_render(s->format, variables, &rendering, NULL);
    s->n_steps += rendering.n_steps;
    s->failed |= status == CRIA_ERR_NO_MEMORY;
    cria_rendering_deinit(&rendering);
    json_decref(variables);
    return status != CRIA_OK;
}

static json_t *writable_tool(search *s, json_t *tool) {
    if (!is_refused(s, json_pack("[O]", tool))) return json_incref(tool);
    json_t *plain = plain_tool(tool, true, &s->failed);
    if (!is_refused(s, json_pack("[O]", plain))) return plain;
    json_decref(plain);
    return plain_tool(tool, false, &s->failed);
}

cria_status cria_tools_make_plain(const cria_chat_format *format, json_t *variables, size_t *n_steps, cria_error *err) {
    search s = {.format = format, .n_steps = *n_steps};
    json_t *given = json_object_get(variables, "tools");
    if (is_refused(&s, json_incref(given))) {
        json_t *tools = json_array();
        for (size_t i = 0; i < json_array_size(given); i++)
            cria_json_push(tools, writable_tool(&s, json_array_get(given, i)), &s.failed);
        cria_json_put(variables, "tools", tools, &s.failed);
    }
    *n_steps = s.n_steps;
    return s.failed ? cria_no_memory(err) : CRIA_OK;
}

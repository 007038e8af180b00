#include "text/chat/plain_tools.h"

#include "text/chat/edit.h"
#include "text/chat/schema_types.h"

typedef struct {
    const cria_chat_format *format;
    json_t *document; /* The whole schema of the tool in hand. */
    size_t n_steps;
    bool failed;
} rewriter;

/* ---- Rewriting ---- */

/* Templates know these six, and no union of them. */
static const char *plain_type(rewriter *r, json_t *schema) {
    static const struct {
        json_type type;
        const char *name;
    } names[] = {{JSON_STRING, "string"}, {JSON_OBJECT, "object"},   {JSON_ARRAY, "array"},
                 {JSON_REAL, "number"},   {JSON_INTEGER, "integer"}, {JSON_TRUE, "boolean"}};
    /* Many references to one long enum would take quadratic time. The description tells the true type anyway. */
    unsigned types = r->n_steps < CRIA_TEMPLATE_MAX_STEPS ? cria_schema_types(schema, r->document, &r->n_steps) : 0;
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

static json_t *plain_schema(rewriter *r, json_t *schema);

/* This and the next move what they keep from `rest` to `plain`. */
static void keep_members(rewriter *r, json_t *rest, json_t *plain) {
    json_t *given = json_object_get(rest, "properties"), *properties = json_object();
    for (void *member = json_object_iter(given); member; member = json_object_iter_next(given, member))
        cria_json_put(properties, json_object_iter_key(member), plain_schema(r, json_object_iter_value(member)),
                      &r->failed);
    cria_json_put(plain, "properties", properties, &r->failed);
    json_object_del(rest, "properties");
    keep_if(lists_only_strings(json_object_get(rest, "required")), "required", rest, plain, json_array(), &r->failed);
}

static void keep_structure(rewriter *r, const char *type, json_t *rest, json_t *plain) {
    json_t *items = json_object_get(rest, "items"), *others = json_object_get(rest, "additionalProperties");
    if (strcmp(type, "object") == 0) {
        keep_members(r, rest, plain);
        keep_if(json_is_boolean(others), "additionalProperties", rest, plain, json_true(), &r->failed);
    } else if (strcmp(type, "array") == 0) {
        cria_json_put(plain, "items", plain_schema(r, items), &r->failed);
        if (json_is_object(items)) json_object_del(rest, "items");
    } else if (strcmp(type, "string") == 0 && lists_only_strings(json_object_get(rest, "enum"))) {
        keep_if(true, "enum", rest, plain, NULL, &r->failed);
    }
}

static json_t *plain_schema(rewriter *r, json_t *schema) {
    json_t *plain = json_object(), *rest = json_is_object(schema) ? cria_json_copy_object(schema) : json_object();
    r->failed |= !rest;
    const char *type = plain_type(r, schema);
    keep_if(cria_str_is(cria_json_text_at(rest, "type"), type), "type", rest, plain, json_string(type), &r->failed);
    keep_if(json_is_string(json_object_get(rest, "description")), "description", rest, plain, json_string(""),
            &r->failed);
    keep_structure(r, type, rest, plain);
    describe_keywords(plain, rest, &r->failed);
    json_decref(rest);
    return plain;
}

/* Without `keeps_members`, it seems to take nothing, and its description has the whole schema. */
static json_t *plain_tool(rewriter *r, const json_t *tool, bool keeps_members) {
    const json_t *given = json_object_get(tool, "function");
    r->document = json_object_get(given, "parameters");
    json_t *rest = cria_json_copy_object(r->document);
    json_t *function = json_pack("{sO}", "name", json_object_get(given, "name"));
    json_t *description = json_object_get(given, "description"), *parameters = json_pack("{ss}", "type", "object");
    cria_json_put(function, "description", json_is_string(description) ? json_incref(description) : json_string(""),
                  &r->failed);
    r->failed |= !rest;
    json_object_del(rest, "type");
    keep_members(r, keeps_members ? rest : NULL, parameters);
    describe_keywords(function, rest, &r->failed);
    json_decref(rest);
    cria_json_put(function, "parameters", parameters, &r->failed);
    json_t *plain = json_pack("{ss}", "type", "function");
    cria_json_put(plain, "function", function, &r->failed);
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

/* Takes `tools`. False also if there is no time left to find out. */
static bool is_refused(rewriter *r, json_t *tools) {
    json_t *variables =
        json_pack("{s[{ss, ss}], sb}", "messages", "role", "user", "content", "Hello", "add_generation_prompt", true);
    cria_json_put(variables, "tools", tools, &r->failed);
    cria_rendering rendering = {0};
    cria_status status = CRIA_OK;
    if (!r->failed && r->n_steps < CRIA_TEMPLATE_MAX_STEPS)
        status = cria_chat_format_render(r->format, variables, &rendering, NULL);
    r->n_steps += rendering.n_steps;
    r->failed |= status == CRIA_ERR_NO_MEMORY;
    cria_rendering_deinit(&rendering);
    json_decref(variables);
    return status != CRIA_OK;
}

static json_t *writable_tool(rewriter *r, json_t *tool) {
    if (!is_refused(r, json_pack("[O]", tool))) return json_incref(tool);
    json_t *plain = plain_tool(r, tool, true);
    if (!is_refused(r, json_pack("[O]", plain))) return plain;
    json_decref(plain);
    return plain_tool(r, tool, false);
}

cria_status cria_tools_make_plain(const cria_chat_format *format, json_t *variables, size_t *n_steps, cria_error *err) {
    rewriter r = {.format = format, .n_steps = *n_steps};
    json_t *given = json_object_get(variables, "tools");
    if (is_refused(&r, json_incref(given))) {
        json_t *tools = json_array();
        for (size_t i = 0; i < json_array_size(given); i++)
            cria_json_push(tools, writable_tool(&r, json_array_get(given, i)), &r.failed);
        cria_json_put(variables, "tools", tools, &r.failed);
    }
    *n_steps = r.n_steps;
    return r.failed ? cria_no_memory(err) : CRIA_OK;
}

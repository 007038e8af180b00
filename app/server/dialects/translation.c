#include "server/dialects/translation.h"

#include "server/output.h"

json_t *add_message(json_t *messages, const char *role, json_t *content) {
    json_t *message = json_pack("{s:s, s:o}", "role", role, "content", content);
    return json_array_append_new(messages, message) == 0 ? message : NULL;
}

void add_to_list(json_t *message, const char *key, json_t *item) {
    if (!json_object_get(message, key)) json_object_set_new(message, key, json_array());
    json_array_append_new(json_object_get(message, key), item);
}

void add_reasoning(json_t *message, cria_str text) {
    cria_str before = cria_json_str(json_object_get(message, "reasoning_content"));
    json_object_set_new(message, "reasoning_content", json_pack("s%+%", before.data, before.len, text.data, text.len));
}

void add_tool_call(json_t *message, cria_str id, cria_str name, json_t *arguments) {
    add_to_list(message, "tool_calls",
                json_pack("{s:o, s:s, s:{s:o, s:o}}", "id", text_json(id), "type", "function", "function", "name",
                          text_json(name), "arguments", arguments));
}

json_t *content_part(fields block) {
    cria_str type = field_text(block, "type");
    bool is_text = cria_str_is(type, "text") || cria_str_is(type, "input_text") || cria_str_is(type, "output_text");
    return json_pack("{s:o, s:o}", "type", text_json(is_text ? cria_str_of("text") : type), "text",
                     text_json(field_text(block, "text")));
}

json_t *content_of(fields f, const char *key) {
    const json_t *content = field_any(f, key);
    if (!json_is_array(content)) return text_json(field_text(f, key));
    json_t *parts = json_array();
    for (size_t i = 0; i < json_array_size(content); i++)
        json_array_append_new(parts, content_part(fields_within(f, json_array_get(content, i), "content[].")));
    return parts;
}

json_t *function_tool(fields tool, const char *schema_key) {
    return json_pack("{s:s, s:{s:O*, s:O*, s:O*, s:O*}}", "type", "function", "function", "name",
                     field_any(tool, "name"), "description", field_any(tool, "description"), "parameters",
                     field_any(tool, schema_key), "strict", field_any(tool, "strict"));
}

cria_status continue_as_chat(exchange *x, json_t *translated) {
    json_object_update_missing(translated, x->in.unread);
    /* These replies have room for one choice. */
    json_object_del(translated, "n");
    json_object_del(translated, "n_cmpl");
    return exchange_replace_body(x, translated);
}

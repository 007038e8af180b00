#include "server/dialects/translation.h"

#include "server/origins.h"
#include "server/output.h"

#include <stdio.h>

fields item_at(fields outer, const char *key, size_t index, item_path *path) {
    snprintf(path->text, sizeof path->text, "%s%s[%zu].", outer.path, key, index);
    return fields_within(outer, json_array_get(json_object_get(outer.object, key), index), path->text);
}

void translate_field(fields from, const char *key, json_t *chat, const char *as) {
    if (!field_any(from, key)) return;
    put_member(from, chat, as, json_incref(field_any(from, key)));
    mark_renamed_field(from, key, chat, as);
}

void set_if_given(fields f, json_t *object, const char *key, json_t *value) {
    if (value) put_member(f, object, key, json_incref(value));
}

json_t *add_message(fields f, json_t *messages, cria_str role, json_t *content) {
    json_t *message = OBJECT(PAIR("role", role), PAIR("content", content));
    mark_origin(f, NULL, message);
    if (json_array_append_new(messages, message) == 0) return message;
    (void)cria_no_memory(f.err);
    return NULL;
}

/* Reasoning and calls may also have come in the dialect's own form, so those are added and do not replace. */
static void pass_on(fields given, const char *key, json_t *message) {
    if (strcmp(key, "reasoning_content") == 0) {
        add_reasoning(given, message, field_text(given, key));
    } else if (strcmp(key, "tool_calls") == 0) {
        const json_t *calls = field_array(given, key);
        for (size_t i = 0; i < json_array_size(calls); i++)
            add_to_list(given, message, key, json_incref(json_array_get(calls, i)));
    } else {
        set_if_given(given, message, key, field_any(given, key));
    }
}

void pass_on_others(fields given, const char *keys, json_t *message) {
    const char *key;
    json_t *value;
    json_object_foreach(given.object, key, value) {
        if (!json_is_null(value) && !cria_str_is_among(cria_str_of(key), keys)) pass_on(given, key, message);
    }
}

void add_to_list(fields f, json_t *message, const char *key, json_t *item) {
    if (!json_object_get(message, key)) put_member(f, message, key, json_array());
    push_item(f, json_object_get(message, key), item);
}

/* The pieces are joined at the end, since joining each at once would copy all those before it. */
void add_reasoning(fields f, json_t *message, cria_str text) {
    add_to_list(f, message, "reasoning_content", text_json(text));
}

static void join_reasoning(exchange *x, json_t *message) {
    const json_t *pieces = json_object_get(message, "reasoning_content");
    if (!pieces) return;
    cria_buffer text = {0};
    for (size_t i = 0; i < json_array_size(pieces); i++)
        cria_buffer_append(&text, cria_json_str(json_array_get(pieces, i)));
    put_member(x->in, message, "reasoning_content", buffer_json(text));
    cria_buffer_deinit(&text);
}

void add_tool_call(fields f, json_t *message, cria_str id, cria_str name, json_t *arguments) {
    if (name.len == 0) field_fail(f, "name", "must name a tool");
    json_t *function = OBJECT(PAIR("name", name), PAIR("arguments", arguments));
    add_to_list(f, message, "tool_calls", OBJECT(PAIR("id", id), PAIR("type", "function"), PAIR("function", function)));
}

json_t *content_part(fields block) {
    cria_str type = field_text(block, "type");
    bool is_text = type.len == 0 || cria_str_is_among(type, "text input_text output_text");
    if (is_text && !json_is_string(field_any(block, "text")))
        field_fail(block, "text", "must be a string in a block of type \"%s\"", type.len ? type.data : "text");
    if (is_text || !json_is_object(block.object)) return json_incref(block.object);
    json_t *part = cria_json_copy_object(block.object); /* A response that is stored keeps the block itself. */
    mark_origin(block, NULL, part);
    return part;
}

json_t *content_of(fields f, const char *key) {
    const json_t *content = field_any(f, key);
    if (!json_is_array(content)) return text_json(field_text(f, key));
    json_t *parts = json_array();
    item_path path;
    for (size_t i = 0; i < json_array_size(content); i++) add_item(&parts, content_part(item_at(f, key, i, &path)));
    return parts;
}

json_t *function_tool(fields tool, const char *schema_key) {
    json_t *function = json_object();
    set_if_given(tool, function, "name", field_any(tool, "name"));
    set_if_given(tool, function, "description", field_any(tool, "description"));
    set_if_given(tool, function, "parameters", field_any(tool, schema_key));
    set_if_given(tool, function, "strict", field_any(tool, "strict"));
    json_t *made = OBJECT(PAIR("type", "function"), PAIR("function", function));
    mark_origin(tool, schema_key, made);
    return made;
}

cria_status continue_as_chat(exchange *x, json_t *translated) {
    uint32_t n_choices = 1;
    field_count(x->in, "n", &n_choices);
    field_count(x->in, "n_cmpl", &n_choices);
    if (n_choices != 1) field_fail(x->in, "n", "must be 1, since this route's reply has room for one choice");
    const json_t *messages = json_object_get(translated, "messages");
    for (size_t i = 0; i < json_array_size(messages); i++) join_reasoning(x, json_array_get(messages, i));
    /* A mistake found so far has the client's own path already. */
    if (x->error.status == CRIA_OK) x->origins = take_origins(x->in, translated);
    const char *key;
    json_t *value;
    json_object_foreach(x->in.unread, key, value) {
        if (!json_object_get(translated, key))
            put_member(x->in, translated, key, json_incref(value));
        else if (!json_is_null(value))
            note_ignored("a field for which the route has its own,", cria_str_of(key));
    }
    return exchange_replace_body(x, translated);
}

/* Reads and checks messages. */
#include "text/chat/messages.h"

#include "base/span.h"
#include "text/chat/edit.h"

/* Clients send null for what they mean to leave out, and templates would print it. */
static void drop_nulls(json_t *message) {
    const char *key;
    size_t key_len;
    json_t *value;
    void *next;
    json_object_keylen_foreach_safe(message, next, key, key_len, value) {
        if (json_is_null(value)) json_object_deln(message, key, key_len);
    }
}

static cria_status join_parts(const json_t *parts, cria_buffer *text, cria_error *err) {
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        cria_str type = cria_json_text_at(part, "type");
        if (type.len && !cria_str_is(type, "text"))
            return cria_fail(err, CRIA_ERR_UNSUPPORTED, "content[%zu] has the type \"%.*s\", and cria reads only text",
                             i, CRIA_STR_ARG(type));
        if (!json_is_string(json_object_get(part, "text")))
            return cria_fail(err, CRIA_ERR_INVALID, "content[%zu] must be an object whose \"text\" is a string", i);
        if (i > 0) cria_buffer_append_byte(text, '\n');
        cria_buffer_append(text, cria_json_text_at(part, "text"));
    }
    return CRIA_OK;
}

static cria_status read_content(json_t *message, bool *failed, cria_error *err) {
    const json_t *content = json_object_get(message, "content");
    if (json_is_string(content)) return CRIA_OK;
    if (content && !json_is_array(content))
        return cria_fail(err, CRIA_ERR_INVALID, "content must be a string, null or an array of parts");
    cria_buffer text = {0};
    cria_status status = join_parts(content, &text, err);
    cria_json_put(message, "content", cria_json_take_text(&text), failed);
    return status;
}

/* Clients and templates have three names for it. As `transformers` does, fill the two that templates read. */
static cria_status read_reasoning(json_t *message, bool *failed, cria_error *err) {
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    for (size_t i = 0; i < CRIA_COUNT(names); i++) {
        json_t *reasoning = json_object_get(message, names[i]);
        if (!reasoning) continue;
        if (!json_is_string(reasoning)) return cria_fail(err, CRIA_ERR_INVALID, "%s must be a string", names[i]);
        cria_json_put(message, "reasoning_content", json_incref(reasoning), failed);
        cria_json_put(message, "thinking", json_incref(reasoning), failed);
        break;
    }
    return CRIA_OK;
}

/* Templates need an object. Text that is none, as after a reply that was cut short, becomes a member of one: to refuse
 * it would end an agent's conversation for good. */
static void read_arguments(json_t *function, bool *failed) {
    json_t *arguments = json_object_get(function, "arguments"), *parsed;
    if (json_is_object(arguments)) return;
    cria_str text = cria_json_str(arguments);
    cria_status status = cria_json_parse_option("arguments", text, JSON_OBJECT, &parsed, NULL);
    if (!parsed && status != CRIA_ERR_NO_MEMORY)
        parsed = status == CRIA_OK ? json_object() : json_pack("{sO}", "invalid_json", arguments);
    cria_json_put(function, "arguments", parsed, failed);
}

static cria_status read_calls(json_t *message, bool *failed, cria_error *err) {
    json_t *calls = json_object_get(message, "tool_calls");
    if (calls && !json_is_array(calls)) return cria_fail(err, CRIA_ERR_INVALID, "tool_calls must be an array");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i), *function = json_object_get(call, "function");
        if (cria_json_text_at(function, "name").len == 0)
            return cria_fail(err, CRIA_ERR_INVALID, "tool_calls[%zu].function.name must be a string", i);
        const json_t *arguments = json_object_get(function, "arguments");
        if (arguments && !json_is_null(arguments) && !json_is_string(arguments) && !json_is_object(arguments))
            return cria_fail(err, CRIA_ERR_INVALID, "tool_calls[%zu].function.arguments must be a string or an object",
                             i);
        if (!json_object_get(call, "type")) cria_json_put(call, "type", json_string("function"), failed);
        read_arguments(function, failed);
    }
    if (json_array_size(calls) == 0) json_object_del(message, "tool_calls");
    return CRIA_OK;
}

static cria_status read_message(json_t *message, cria_error *err) {
    cria_str role = cria_json_text_at(message, "role");
    if (role.len == 0) return cria_fail(err, CRIA_ERR_INVALID, "it must be an object with a role, such as \"user\"");
    bool failed = false;
    if (cria_str_is(role, "developer")) cria_json_put(message, "role", json_string("system"), &failed);
    drop_nulls(message);
    CRIA_TRY(read_content(message, &failed, err));
    CRIA_TRY(read_reasoning(message, &failed, err));
    CRIA_TRY(read_calls(message, &failed, err));
    return failed ? cria_no_memory(err) : CRIA_OK;
}

cria_status cria_messages_read(cria_str text, json_t **out, cria_error *err) {
    CRIA_TRY(cria_json_parse_option("messages", text, JSON_ARRAY, out, err));
    if (json_array_size(*out) == 0) return cria_fail(err, CRIA_ERR_INVALID, "messages must hold at least one message");
    for (size_t i = 0; i < json_array_size(*out); i++) {
        cria_status status = read_message(json_array_get(*out, i), err);
        if (status == CRIA_OK) continue;
        cria_error_prefix(err, "messages[%zu]", i);
        return status;
    }
    return CRIA_OK;
}

/* Reads and checks messages. */
#include "text/chat/messages.h"

#include "base/span.h"
#include "text/chat/edit.h"
#include "text/chat/parts.h"

#include <stdio.h>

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

static cria_status read_content(json_t *message, cria_parts_options options, bool *failed, cria_error *err) {
    const json_t *content = json_object_get(message, "content");
    if (json_is_string(content)) return CRIA_OK;
    if (content && !json_is_array(content))
        return cria_fail(err, CRIA_ERR_INVALID, "content must be a string, null or an array of parts");
    cria_buffer text = {0};
    cria_status status = cria_parts_read(content, options, &text, err);
    cria_json_put(message, "content", cria_json_take_text(&text), failed);
    return status;
}

/* No template reads Anthropic's flag, and a result such as "exit 1" does not say by itself that the call failed. */
static void read_error_flag(json_t *message, bool *failed) {
    if (!json_is_true(json_object_get(message, "is_error"))) return;
    json_object_del(message, "is_error");
    cria_str content = cria_json_text_at(message, "content");
    if (cria_str_starts_with(content, cria_str_of("Error"))) return;
    cria_buffer text = {0};
    cria_buffer_append(&text, cria_str_of(content.len ? "Error: " : "Error"));
    cria_buffer_append(&text, content);
    cria_json_put(message, "content", cria_json_take_text(&text), failed);
}

/* Members of OpenAI's for which templates have other names, or none. */
static void rename_members(json_t *message, bool *failed) {
    if (cria_message_has_role(message, "developer")) cria_json_put(message, "role", json_string("system"), failed);
    if (cria_message_has_role(message, "function")) cria_json_put(message, "role", json_string("tool"), failed);
    json_t *function = json_object_get(message, "function_call");
    if (json_object_size(function) && json_array_size(json_object_get(message, "tool_calls")) == 0) {
        cria_json_put(message, "tool_calls", json_pack("[{sO}]", "function", function), failed);
        json_object_del(message, "function_call");
    }
    if (cria_message_has_role(message, "assistant") && json_is_object(json_object_get(message, "audio"))) {
        if (!json_object_get(message, "content"))
            cria_json_put(message, "content", json_pack("[{ss}]", "type", "audio"), failed);
        json_object_del(message, "audio");
    }
}

static bool is_filled(const json_t *value) {
    return json_string_length(value) || json_array_size(value) || json_object_size(value);
}

/* Some clients give what was said under another name. */
static cria_status read_other_text(json_t *message, bool *failed, cria_error *err) {
    static const char *const names[] = {"text", "refusal"};
    for (size_t i = 0; i < CRIA_COUNT(names); i++) {
        json_t *text = json_object_get(message, names[i]), *content = json_object_get(message, "content");
        if (!is_filled(text) || json_equal(text, content)) continue;
        if (is_filled(content) || !json_is_string(text))
            return cria_fail(err, CRIA_ERR_INVALID, "%s would be lost; put all that was said in content", names[i]);
        cria_json_put(message, "content", json_incref(text), failed);
    }
    return CRIA_OK;
}

/* Clients and templates have three names for it. */
static const char *const REASONING_NAMES[] = {"reasoning_content", "thinking", "reasoning"};

void cria_message_set_reasoning(json_t *message, json_t *reasoning, bool *failed) {
    for (size_t i = 0; i < CRIA_COUNT(REASONING_NAMES); i++)
        cria_json_put(message, REASONING_NAMES[i], json_incref(reasoning), failed);
    json_decref(reasoning);
}

static cria_status read_reasoning(json_t *message, bool *failed, cria_error *err) {
    for (size_t i = 0; i < CRIA_COUNT(REASONING_NAMES); i++) {
        json_t *reasoning = json_object_get(message, REASONING_NAMES[i]);
        if (!reasoning) continue;
        if (!json_is_string(reasoning))
            return cria_fail(err, CRIA_ERR_INVALID, "%s must be a string", REASONING_NAMES[i]);
        cria_message_set_reasoning(message, json_incref(reasoning), failed);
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

/* The call of one of OpenAI's custom tools, whose input is one text. */
static void rename_custom_call(json_t *call, bool *failed) {
    json_t *custom = json_object_get(call, "custom"), *input = json_object_get(custom, "input");
    if (!input || !json_object_get(custom, "name") || json_is_object(json_object_get(call, "function"))) return;
    json_t *function = json_pack("{sOs{sO}}", "name", json_object_get(custom, "name"), "arguments", "input", input);
    cria_json_put(call, "function", function, failed);
    cria_json_put(call, "type", json_string("function"), failed);
    json_object_del(call, "custom");
}

static cria_status read_calls(json_t *message, bool *failed, cria_error *err) {
    json_t *calls = json_object_get(message, "tool_calls");
    if (calls && !json_is_array(calls)) return cria_fail(err, CRIA_ERR_INVALID, "tool_calls must be an array");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i);
        rename_custom_call(call, failed);
        if (*failed) return cria_no_memory(err);
        json_t *function = json_object_get(call, "function");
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

/* As in message.tools or message['tools']. */
static bool is_read_by(cria_str template_source, cria_str key) {
    for (const char *before = ".'\""; *before; before++) {
        char access[64];
        snprintf(access, sizeof access, "%c%s", *before, key.data);
        if (cria_str_find(template_source, cria_str_of(access)) != SIZE_MAX) return true;
    }
    return false;
}

/* Beside content, a member that nobody reads is a client's own note. In place of content, it is what was said. */
static cria_status refuse_what_would_be_lost(json_t *message, bool says_nothing, cria_str template_source,
                                             cria_error *err) {
    bool is_empty = !says_nothing && !is_filled(json_object_get(message, "content")) &&
                    !json_object_get(message, "tool_calls") &&
                    !is_filled(json_object_get(message, "reasoning_content"));
    for (void *member = json_object_iter(message); member; member = json_object_iter_next(message, member)) {
        cria_str key = cria_str_of(json_object_iter_key(member));
        if (!is_filled(json_object_iter_value(member))) continue;
        if (cria_str_is_among(key, "images image image_url audio audios video videos files attachments"))
            return cria_fail(err, CRIA_ERR_UNSUPPORTED, "it has %s, and cria reads only text and parts in content",
                             key.data);
        if (is_empty && !cria_str_is_among(key, "role name id type status tool_call_id tool_name cache_control") &&
            !is_read_by(template_source, key))
            return cria_fail(err, CRIA_ERR_INVALID,
                             "it has no content, and \"%.*s\" is not read; put the text in content", CRIA_STR_ARG(key));
    }
    return CRIA_OK;
}

static cria_status read_message(json_t *message, cria_parts_options options, cria_str template_source,
                                cria_error *err) {
    cria_str role = cria_json_text_at(message, "role");
    if (role.len == 0) return cria_fail(err, CRIA_ERR_INVALID, "it must be an object with a role, such as \"user\"");
    /* A model or a tool may well have answered with an empty string. */
    bool says_nothing = json_is_string(json_object_get(message, "content")) && !cria_str_is(role, "user");
    bool failed = false;
    drop_nulls(message);
    rename_members(message, &failed);
    CRIA_TRY(read_content(message, options, &failed, err));
    read_error_flag(message, &failed);
    CRIA_TRY(read_other_text(message, &failed, err));
    CRIA_TRY(read_reasoning(message, &failed, err));
    CRIA_TRY(read_calls(message, &failed, err));
    return failed ? cria_no_memory(err) : refuse_what_would_be_lost(message, says_nothing, template_source, err);
}

/* The user's last message, unless tools have been run since. SIZE_MAX if there is none. */
static size_t newest_question(const json_t *messages) {
    for (size_t i = json_array_size(messages); i-- > 0;) {
        cria_str role = cria_json_text_at(json_array_get(messages, i), "role");
        if (cria_str_is(role, "user")) return i;
        if (cria_str_is_among(role, "tool function")) break;
    }
    return SIZE_MAX;
}

static void name_message(size_t index, cria_error *err) {
    if (!err) return;
    const cria_error cause = *err;
    bool is_of_part = cria_str_starts_with(cria_str_of(cause.message), cria_str_of("content["));
    cria_error_set(err, cause.status, "messages[%zu]%s%s", index, is_of_part ? "." : ": ", cause.message);
}

cria_status cria_messages_read(cria_str text, cria_str template_source, cria_chat_images *images, json_t **out,
                               cria_error *err) {
    CRIA_TRY(cria_json_parse_option("messages", text, JSON_ARRAY, out, err));
    size_t len = json_array_size(*out), question = newest_question(*out);
    if (len == 0) return cria_fail(err, CRIA_ERR_INVALID, "messages must hold at least one message");
    cria_chat_images_rewind(images);
    for (size_t i = 0; i < len; i++) {
        /* Clients send the whole history each time, so a part is logged or refused only while it is new. */
        cria_parts_options options = {images, .logs_notes = i + 1 == len, .must_be_seen = i == question};
        cria_status status = read_message(json_array_get(*out, i), options, template_source, err);
        if (status == CRIA_OK) continue;
        name_message(i, err);
        return status;
    }
    return CRIA_OK;
}

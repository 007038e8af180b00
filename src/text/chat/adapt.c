/* Rewrites the messages that a template would drop or refuse. */
#include "text/chat/messages.h"

#include "base/span.h"
#include "text/chat/edit.h"
#include "text/chat/pattern.h"
#include "text/chat/trial.h"

#include <stdio.h>
#include <xxhash.h>

typedef struct {
    const cria_chat_format *format;
    const cria_call_syntax *syntax; /* NULL if calls and results become text. */
    bool keeps_system;              /* The template would show a system message that opens this conversation. */
    bool follows_calls;             /* Only results have come since the latest calls. */
    json_t *out;
    /* Text that waits to become one message. Merging keeps user and assistant in turn, as some templates demand. */
    cria_buffer text;
    const char *role; /* NULL if none waits. */
    bool failed;
} adapter;

static void flush(adapter *a) {
    if (!a->role) return;
    json_t *message = json_object();
    cria_json_put(message, "role", json_string(a->role), &a->failed);
    cria_json_put(message, "content", cria_json_take_text(&a->text), &a->failed);
    cria_json_push(a->out, message, &a->failed);
    a->role = NULL;
}

/* Where the next paragraph of a message with this role goes. */
static cria_buffer *paragraph(adapter *a, const char *role) {
    if (a->role && strcmp(a->role, role) != 0) flush(a);
    size_t n_done = json_array_size(a->out);
    const json_t *last = json_array_get(a->out, n_done - 1);
    if (!a->role && cria_message_has_role(last, role)) {
        cria_buffer_append(&a->text, cria_json_text_at(last, "content"));
        json_array_remove(a->out, n_done - 1);
    }
    a->role = role;
    if (a->text.len) cria_buffer_append(&a->text, cria_str_of("\n\n"));
    return &a->text;
}

static const char *role_for_first_system(const adapter *a) {
    return a->keeps_system ? "system" : "user";
}

/* ---- Tools for a template that has none, in cria_fallback_call_syntax ---- */

static void describe_tools(adapter *a, const json_t *tools) {
    cria_buffer *text = paragraph(a, role_for_first_system(a));
    cria_buffer_append(text, cria_str_of("You can call these tools:\n"));
    for (size_t i = 0; i < json_array_size(tools); i++) {
        cria_json_append(text, json_object_get(json_array_get(tools, i), "function"));
        cria_buffer_append_byte(text, '\n');
    }
    cria_buffer_append(text, cria_str_of("\nTo call one, write this and end your turn:\n"
                                         "<tool_call>\n{\"name\": \"NAME\", \"arguments\": {...}}\n</tool_call>\n"
                                         "You will then be told its result. "
                                         "If you need no tool, answer as usual."));
}

static void write_calls_as_content(adapter *a, json_t *message) {
    const json_t *calls = json_object_get(message, "tool_calls");
    cria_buffer text = {0};
    cria_buffer_append(&text, cria_json_text_at(message, "content"));
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *function = json_object_get(json_array_get(calls, i), "function");
        cria_buffer_printf(&text, "%s<tool_call>\n{\"name\": ", text.len ? "\n" : "");
        cria_json_append(&text, json_object_get(function, "name"));
        cria_buffer_append(&text, cria_str_of(", \"arguments\": "));
        cria_json_append(&text, json_object_get(function, "arguments"));
        cria_buffer_append(&text, cria_str_of("}\n</tool_call>"));
    }
    cria_json_put(message, "content", cria_json_take_text(&text), &a->failed);
    json_object_del(message, "tool_calls");
}

/* A small model echoes a result that stands in tags, and repeats its call unless it is asked for an answer. */
static void write_result_as_user(adapter *a, cria_str result) {
    static const cria_str request = CRIA_STR("\n\nIf that is enough, answer in plain words.");
    if (cria_str_ends_with(cria_buffer_view(&a->text), request)) /* It follows only the last of several results. */
        cria_buffer_truncate(&a->text, a->text.len - request.len);
    cria_buffer *text = paragraph(a, "user");
    cria_buffer_append(text, cria_str_of("The tool returned:\n"));
    cria_buffer_append(text, result);
    cria_buffer_append(text, request);
}

/* ---- Calls for a template that has them ---- */

/* A hash, so that a call and its result still agree, and the next turn's prompt begins as this one does. */
static void shorten_id(adapter *a, json_t *object, const char *key) {
    cria_str id = cria_json_text_at(object, key);
    if (cria_pattern_match("#", (cria_match_input){.text = id, .is_whole = true}).len == id.len && id.len) return;
    char digits[17];
    snprintf(digits, sizeof digits, "%016llx", (unsigned long long)XXH3_64bits(id.data, id.len));
    cria_json_put(object, key, json_stringn(digits, CRIA_CALL_ID_LEN), &a->failed);
}

/* gpt-oss's template refuses a call that has both, and writes either as reasoning. */
static void move_content_to_reasoning(adapter *a, json_t *message) {
    if (cria_json_text_at(message, "thinking").len == 0) return;
    cria_json_add_paragraph(message, "thinking", cria_json_text_at(message, "content"), &a->failed);
    cria_json_put(message, "content", json_string(""), &a->failed);
}

static void adapt_native_calls(adapter *a, json_t *message) {
    const cria_call_syntax *syntax = a->syntax;
    const json_t *calls = json_object_get(message, "tool_calls");
    if (strchr(syntax->head, '#') || (syntax->tail && strchr(syntax->tail, '#'))) {
        for (size_t i = 0; i < json_array_size(calls); i++) shorten_id(a, json_array_get(calls, i), "id");
        if (cria_message_has_role(message, "tool")) shorten_id(a, message, "tool_call_id");
    }
    if (calls && a->format->reasoning && a->format->reasoning->answer) move_content_to_reasoning(a, message);
}

/* A template of one call a turn would drop the others, so each gets a turn of its own, followed by its result. */
static size_t split_calls(adapter *a, const json_t *messages, size_t index) {
    json_t *message = json_array_get(messages, index), *calls = json_object_get(message, "tool_calls");
    json_t *results = json_object(); /* By id. */
    size_t end = index + 1;
    for (json_t *result; cria_message_has_role(result = json_array_get(messages, end), "tool"); end++) {
        const char *id = cria_json_text_at(result, "tool_call_id").data;
        if (json_object_get(results, id)) break;
        cria_json_put(results, id, json_incref(result), &a->failed);
    }
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i);
        json_t *turn =
            i == 0 ? cria_json_copy_object(message) : json_pack("{s:s, s:s}", "role", "assistant", "content", "");
        cria_json_put(turn, "tool_calls", json_pack("[O]", call), &a->failed);
        cria_json_push(a->out, turn, &a->failed);
        const char *id = cria_json_text_at(call, "id").data;
        if (json_object_get(results, id)) cria_json_push(a->out, json_incref(json_object_get(results, id)), &a->failed);
        json_object_del(results, id);
    }
    for (void *rest = json_object_iter(results); rest; rest = json_object_iter_next(results, rest))
        cria_json_push(a->out, json_incref(json_object_iter_value(rest)), &a->failed);
    json_decref(results);
    return end;
}

/* ---- The whole conversation ---- */

/* For a message after the opening system messages. Returns the index of the next. */
static size_t adapt_message(adapter *a, const json_t *messages, size_t index) {
    json_t *message = json_array_get(messages, index);
    const cria_call_syntax *syntax = a->syntax;
    cria_str content = cria_json_text_at(message, "content");
    size_t n_calls = json_array_size(json_object_get(message, "tool_calls"));
    bool user_waits = a->role && strcmp(a->role, "user") == 0;
    bool is_result = cria_message_has_role(message, "tool");
    if (!is_result) a->follows_calls = n_calls > 0;
    if (cria_message_has_role(message, "system") ? !a->format->shows_later_system
                                                 : cria_message_has_role(message, "user") && user_waits) {
        cria_buffer_append(paragraph(a, "user"), content);
    } else if (is_result && !(syntax && a->follows_calls)) {
        write_result_as_user(a, content);
    } else {
        flush(a);
        if (syntax) adapt_native_calls(a, message);
        if (!syntax && n_calls) write_calls_as_content(a, message);
        if (syntax && !syntax->next_head && n_calls > 1) return split_calls(a, messages, index);
        cria_json_push(a->out, json_incref(message), &a->failed);
    }
    return index + 1;
}

/* Mistral Nemo's template shows the system message only if a user has the last word, and so not after a result. */
static bool keeps_system(const cria_chat_format *format, const json_t *messages, bool *failed) {
    static const char ANSWERED_TRIAL[] =
        "{\"add_generation_prompt\": true, \"messages\": [{\"role\": \"system\", \"content\": \"trial-text\"},"
        "{\"role\": \"user\", \"content\": \"Hello\"}, {\"role\": \"assistant\", \"content\": \"Hello\"}]}";
    if (!format->shows_first_system) return false;
    if (cria_message_has_role(json_array_get(messages, json_array_size(messages) - 1), "user")) return true;
    cria_trials trials = {.format = format};
    bool is_shown = cria_trial_shows(&trials, ANSWERED_TRIAL, "trial-text");
    *failed |= trials.out_of_memory;
    cria_trials_deinit(&trials);
    return is_shown;
}

cria_status cria_messages_adapt(json_t **messages, const json_t *tools, const cria_chat_format *format,
                                bool calls_as_text, cria_error *err) {
    adapter a = {.format = format, .syntax = calls_as_text ? NULL : format->calls, .out = json_array()};
    a.keeps_system = keeps_system(format, *messages, &a.failed);
    size_t index = 0;
    for (json_t *message; cria_message_has_role(message = json_array_get(*messages, index), "system"); index++) {
        if (a.keeps_system && (index == 0 || format->shows_later_system))
            cria_json_push(a.out, json_incref(message), &a.failed);
        else
            cria_buffer_append(paragraph(&a, role_for_first_system(&a)), cria_json_text_at(message, "content"));
    }
    if (tools && !format->calls) describe_tools(&a, tools);
    while (index < json_array_size(*messages)) index = adapt_message(&a, *messages, index);
    flush(&a);
    json_decref(*messages);
    *messages = a.out;
    return a.failed ? cria_no_memory(err) : CRIA_OK;
}

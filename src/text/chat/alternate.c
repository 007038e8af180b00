/* Puts messages in the order that the strictest templates demand, by joining some and filling the gaps. */
#include "text/chat/messages.h"

#include "text/chat/edit.h"

/* What fills a gap says as little as it can. */
static const char NO_WORDS[] = "...", NO_RESULT[] = "[no result]", NO_ANSWER[] = "OK.";

typedef struct {
    const json_t *in;
    size_t next; /* The first message of `in` that has not been taken. */
    json_t *out;
    bool failed;
} history;

static json_t *next_with_role(const history *h, const char *role) {
    json_t *message = json_array_get(h->in, h->next);
    return cria_message_has_role(message, role) ? message : NULL;
}

static json_t *last_written(const history *h) {
    return json_array_get(h->out, json_array_size(h->out) - 1);
}

static json_t *filler(const char *role, const char *content) {
    return json_pack("{ss, ss}", "role", role, "content", content);
}

/* gpt-oss's template refuses a message that quotes this tag, although a quoted tag is only text here. */
static json_t *take_without_tags(cria_buffer *text) {
    cria_str rest = cria_buffer_view(text), tag = CRIA_STR("<|channel|>");
    cria_buffer plain = {.failed = text->failed};
    for (size_t at; (at = cria_str_find(rest, tag)) != SIZE_MAX; rest = cria_str_slice(rest, at + tag.len, rest.len)) {
        cria_buffer_append(&plain, cria_str_slice(rest, 0, at));
        cria_buffer_append(&plain, cria_str_of("<channel>"));
    }
    cria_buffer_append(&plain, rest);
    cria_buffer_deinit(text);
    return cria_json_take_text(&plain);
}

/* Takes the next messages of one role, up to one with calls, and returns the last of them with the text of all. */
static json_t *join_run(history *h, const char *role) {
    cria_buffer content = {0}, reasoning = {0};
    json_t *last = NULL;
    for (; next_with_role(h, role) && !json_object_get(last, "tool_calls"); h->next++) {
        last = next_with_role(h, role);
        cria_add_paragraph(&content, cria_json_text_at(last, "content"));
        cria_add_paragraph(&reasoning, cria_json_text_at(last, "thinking"));
    }
    bool has_calls = json_object_get(last, "tool_calls");
    if (has_calls && reasoning.len && cria_json_text_at(last, "content").len == 0) { /* gpt-oss takes only one. */
        cria_add_paragraph(&reasoning, cria_buffer_view(&content));
        cria_buffer_truncate(&content, 0);
    }
    if (content.len == 0 && !has_calls) cria_buffer_append(&content, cria_str_of(NO_WORDS));
    bool is_assistant = strcmp(role, "assistant") == 0;
    cria_json_put(last, "content", is_assistant ? take_without_tags(&content) : cria_json_take_text(&content),
                  &h->failed);
    if (reasoning.len || reasoning.failed) cria_message_set_reasoning(last, take_without_tags(&reasoning), &h->failed);
    cria_buffer_deinit(&reasoning);
    return json_incref(last);
}

/* Gives each call an id, and each result its call's id and name. A result that names no call takes the first that has
 * none, and calls that are left get a filler. */
static void take_results(history *h, json_t *calls) {
    json_t *unanswered = json_object(); /* Calls, by id. */
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i);
        if (cria_json_text_at(call, "id").len == 0) cria_json_put(call, "id", json_sprintf("call%05zu", i), &h->failed);
        cria_json_put(unanswered, cria_json_text_at(call, "id").data, json_incref(call), &h->failed);
    }
    while (!h->failed && (next_with_role(h, "tool") || json_object_size(unanswered))) {
        bool is_given = next_with_role(h, "tool");
        json_t *result = is_given ? json_incref(json_array_get(h->in, h->next++)) : filler("tool", NO_RESULT);
        json_t *call = json_object_get(unanswered, cria_json_text_at(result, "tool_call_id").data);
        if (!call) call = json_object_iter_value(json_object_iter(unanswered));
        if (!call) call = json_array_get(calls, json_array_size(calls) - 1);
        json_t *name = json_object_get(json_object_get(call, "function"), "name");
        cria_json_put(result, "tool_call_id", json_incref(json_object_get(call, "id")), &h->failed);
        cria_json_put(result, "name", json_incref(name), &h->failed);
        cria_json_push(h->out, result, &h->failed);
        json_object_del(unanswered, cria_json_text_at(call, "id").data);
    }
    json_decref(unanswered);
}

static void take_user(history *h) {
    if (cria_message_has_role(last_written(h), "tool"))
        cria_json_push(h->out, filler("assistant", NO_ANSWER), &h->failed);
    cria_json_push(h->out, join_run(h, "user"), &h->failed);
}

static void take_assistant(history *h) {
    cria_json_push(h->out, join_run(h, "assistant"), &h->failed);
    json_t *calls = json_object_get(last_written(h), "tool_calls");
    if (calls) take_results(h, calls);
}

static void take_as_it_is(history *h) {
    cria_json_push(h->out, json_incref(json_array_get(h->in, h->next++)), &h->failed);
}

cria_status cria_messages_alternate(json_t **messages, cria_error *err) {
    history h = {.in = *messages, .out = json_array()};
    while (next_with_role(&h, "system")) take_as_it_is(&h);
    if (!next_with_role(&h, "user")) cria_json_push(h.out, filler("user", NO_WORDS), &h.failed);
    while (h.next < json_array_size(h.in) && !h.failed) {
        if (next_with_role(&h, "user"))
            take_user(&h);
        else if (next_with_role(&h, "assistant"))
            take_assistant(&h);
        else
            take_as_it_is(&h);
    }
    json_decref(*messages);
    *messages = h.out;
    return h.failed ? cria_no_memory(err) : CRIA_OK;
}

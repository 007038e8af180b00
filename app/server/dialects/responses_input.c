/* The input of OpenAI's Responses as a chat's messages. */
#include "server/dialects/responses.h"
#include "server/dialects/translation.h"
#include "server/output.h"
#include "server/roles.h"
#include "server/store.h"

/* Reasoning, text and calls come as separate items, and make one turn. */
static json_t *assistant_turn(fields item, json_t *messages) {
    json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    return has_role(last, "assistant") ? last : add_message(item, messages, cria_str_of("assistant"), json_array());
}

static void add_assistant_text(fields item, json_t *message, json_t *content) {
    if (json_is_string(content))
        add_to_list(item, message, "content", OBJECT(PAIR("type", "text"), PAIR("text", json_incref(content))));
    else if (json_array_extend(json_object_get(message, "content"), content) != 0)
        (void)cria_no_memory(item.err);
    json_decref(content);
}

static void translate_call(fields item, json_t *arguments, json_t *messages) {
    json_t *name = function_name_of(item);
    if (!name) (void)cria_no_memory(item.err);
    add_tool_call(item, assistant_turn(item, messages), field_text(item, "call_id"), cria_json_str(name), arguments);
    json_decref(name);
}

/* Clients keep adding kinds of item, and send them again with each turn, so to refuse one would end a conversation for
 * good. One with content, such as a message from another of Codex's agents, is read. Any other, such as the work of a
 * tool that OpenAI ran, becomes a note. */
static void translate_foreign_item(fields item, cria_str type, json_t *messages) {
    cria_str role = field_text(item, "role");
    if (cria_str_is_among(type, "configuration_update compaction_trigger")) {
        field_fail(item, "type", "\"%.*s\" is not supported", CRIA_STR_ARG(type));
    } else if (cria_str_is_among(type, "text input_text output_text input_image input_file input_audio")) {
        field_fail(item, "type", "\"%.*s\" is that of a part; put it in a message's content", CRIA_STR_ARG(type));
    } else if (field_any(item, "content")) {
        add_message(item, messages, role.len ? role : cria_str_of("user"), content_of(item, "content"));
    } else if (!brings_tools(item.object)) {
        note_ignored("what is inside an item of type", type);
        add_to_list(item, assistant_turn(item, messages), "content", OBJECT(PAIR("type", type)));
    }
}

static void translate_item(fields item, json_t *messages) {
    static const char MESSAGE_FIELDS[] = "type id status phase role content";
    cria_str type = field_text(item, "type"), role = field_text(item, "role");
    if (cria_str_is(type, "function_call")) {
        translate_call(item, text_json(field_text(item, "arguments")), messages);
    } else if (cria_str_is(type, "custom_tool_call")) {
        translate_call(item, custom_arguments_json(field_text(item, "input")), messages);
    } else if (cria_str_is_among(type, "function_call_output custom_tool_call_output")) {
        json_t *result = add_message(item, messages, cria_str_of("tool"), content_of(item, "output"));
        put_member(item, result, "tool_call_id", text_json(field_text(item, "call_id")));
        if (!field_any(item, "output")) field_fail(item, "output", "is required");
    } else if (cria_str_is(type, "reasoning")) {
        const json_t *parts = field_array(item, "content");
        for (size_t i = 0; i < json_array_size(parts); i++)
            add_reasoning(item, assistant_turn(item, messages),
                          cria_json_str(json_object_get(json_array_get(parts, i), "text")));
    } else if (type.len && !cria_str_is(type, "message")) {
        translate_foreign_item(item, type, messages);
    } else if (cria_str_is(role, "assistant")) {
        json_t *message = assistant_turn(item, messages);
        add_assistant_text(item, message, content_of(item, "content"));
        pass_on_others(item, MESSAGE_FIELDS, message);
    } else {
        pass_on_others(item, MESSAGE_FIELDS, add_message(item, messages, role, content_of(item, "content")));
    }
}

/* A response is kept as an array of all the items up to its end, and an item as an object. */
static json_t *recall(exchange *x, fields f, const char *key, json_type type) {
    cria_str id = field_text(f, key);
    json_t *kept = store_get(x, id);
    if (kept && json_typeof(kept) == type) return kept;
    json_decref(kept);
    field_fail(f, key,
               "\"%.*s\" was not found: the server keeps only recent responses, until it stops, and none with "
               "store: false; send the whole conversation as input",
               CRIA_STR_ARG(id));
    return NULL;
}

static bool is_reference(fields item) {
    if (field_any(item, "type")) return cria_str_is(field_text(item, "type"), "item_reference");
    return field_any(item, "id") && !field_any(item, "role");
}

/* Takes the item's object. */
static void add_input_item(fields item, json_t *items, json_t *messages) {
    if (item.err->status == CRIA_OK) translate_item(item, messages);
    if (item.object) push_item(item, items, item.object);
}

static void add_previous_items(exchange *x, json_t *items, json_t *messages) {
    if (field_text(x->in, "previous_response_id").len == 0) return;
    json_t *previous = recall(x, x->in, "previous_response_id", JSON_ARRAY);
    for (size_t i = 0; i < json_array_size(previous); i++)
        add_input_item(fields_within(x->in, json_incref(json_array_get(previous, i)), PREVIOUS_ITEM), items, messages);
    json_decref(previous);
}

json_t *translate_input(exchange *x, json_t *messages) {
    fields in = x->in;
    json_t *items = json_array();
    if (field_text(in, "instructions").len)
        add_message(in, messages, cria_str_of("system"), content_of(in, "instructions"));
    add_previous_items(x, items, messages);
    const json_t *input = field_any(in, "input");
    if (!input && json_array_size(items) == 0) field_fail(in, "input", "is required");
    if (input && !json_is_array(input)) {
        json_t *message = OBJECT(PAIR("role", "user"), PAIR("content", content_of(in, "input")));
        if (!message) (void)cria_no_memory(in.err);
        add_input_item(fields_within(in, message, "input."), items, messages);
    }
    for (size_t i = 0; i < json_array_size(input) && x->error.status == CRIA_OK; i++) {
        item_path path;
        fields item = item_at(in, "input", i, &path);
        item.object = is_reference(item) ? recall(x, item, "id", JSON_OBJECT) : json_incref(item.object);
        add_input_item(item, items, messages);
    }
    return items;
}

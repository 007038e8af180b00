/* OpenAI's Responses, without stored state. */
#include "server/dialects/translation.h"
#include "server/reports.h"
#include "server/request_fields.h"
#include "server/routes.h"

/* ---- Requests ---- */

/* Reasoning, text and calls come as separate items, and make one turn. */
static json_t *assistant_turn(json_t *messages) {
    json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    return cria_str_is(cria_json_str(json_object_get(last, "role")), "assistant")
               ? last
               : add_message(messages, "assistant", json_array());
}

static void add_assistant_text(json_t *message, json_t *content) {
    if (json_is_string(content))
        add_to_list(message, "content", json_pack("{s:s, s:O}", "type", "text", "text", content));
    else
        json_array_extend(json_object_get(message, "content"), content);
    json_decref(content);
}

static void translate_item(fields item, json_t *messages) {
    cria_str type = field_text(item, "type"), role = field_text(item, "role");
    if (cria_str_is(type, "function_call")) {
        add_tool_call(assistant_turn(messages), field_text(item, "call_id"), field_text(item, "name"),
                      text_json(field_text(item, "arguments")));
    } else if (cria_str_is(type, "function_call_output")) {
        json_object_set_new(add_message(messages, "tool", content_of(item, "output")), "tool_call_id",
                            text_json(field_text(item, "call_id")));
    } else if (cria_str_is(type, "reasoning")) {
        const json_t *parts = field_array(item, "content");
        for (size_t i = 0; i < json_array_size(parts); i++)
            add_reasoning(assistant_turn(messages), cria_json_str(json_object_get(json_array_get(parts, i), "text")));
    } else if (type.len && !cria_str_is(type, "message")) {
        field_fail(item, "type",
                   "\"%.*s\" is not supported: use message, reasoning, function_call or function_call_output",
                   CRIA_STR_ARG(type));
    } else if (cria_str_is(role, "assistant")) {
        add_assistant_text(assistant_turn(messages), content_of(item, "content"));
    } else {
        add_message(messages, role.data, content_of(item, "content"));
    }
}

static cria_status translate(exchange *x) {
    fields in = x->in, text = fields_within(in, field_any(in, "text"), "text."),
           reasoning = fields_within(in, field_any(in, "reasoning"), "reasoning.");
    json_t *messages = json_array();
    json_t *chat = json_pack("{s:o, s:b, s:O*, s:O*, s:O*}", "messages", messages, "continue_final_message", false,
                             "max_tokens", field_any(in, "max_output_tokens"), "response_format",
                             field_any(text, "format"), "reasoning_effort", field_any(reasoning, "effort"));
    if (!chat) return cria_no_memory(&x->error);
    if (field_text(in, "instructions").len) add_message(messages, "system", content_of(in, "instructions"));
    const json_t *input = field_any(in, "input"), *tools = field_array(in, "tools");
    if (!input) field_fail(in, "input", "is required");
    if (!json_is_array(input)) add_message(messages, "user", content_of(in, "input"));
    for (size_t i = 0; i < json_array_size(input); i++)
        translate_item(fields_within(in, json_array_get(input, i), "input[]."), messages);
    for (size_t i = 0; i < json_array_size(tools); i++) {
        fields tool = fields_within(in, json_array_get(tools, i), "tools[].");
        if (cria_str_is(field_text(tool, "type"), "function"))
            add_to_list(chat, "tools", function_tool(tool, "parameters"));
        else
            note_ignored("a tool that is not a function, of type", field_text(tool, "type"));
    }
    const char *stateful[] = {"previous_response_id", "conversation", "background", "prompt"};
    for (size_t i = 0; i < CRIA_COUNT(stateful); i++)
        field_refuse(in, stateful[i], "the server stores nothing, so send the whole conversation as input");
    if (cria_str_is(field_text(in, "truncation"), "auto"))
        field_fail(in, "truncation", "must be disabled: cria never drops input");
    fields_skip(in, "include");
    return continue_as_chat(x, chat);
}

/* ---- Replies ---- */

static bool is_cut_short(const choice_state *c) {
    return c->finish == CRIA_FINISH_LENGTH || c->finish == CRIA_FINISH_CONTEXT;
}

static json_t *text_part_json(const reply_part *part, cria_str text) {
    if (part->kind == CRIA_DELTA_REASONING)
        return json_pack("{s:s, s:o}", "type", "reasoning_text", "text", text_json(text));
    return json_pack("{s:s, s:o, s:[], s:[]}", "type", "output_text", "text", text_json(text), "annotations",
                     "logprobs");
}

/* An item as it opens, or with all its text. */
static json_t *item_json(const choice_state *c, size_t index, bool is_whole) {
    const reply_part *part = &c->parts.data[index];
    const char *status = !is_whole                                      ? "in_progress"
                         : index + 1 == c->parts.len && is_cut_short(c) ? "incomplete"
                                                                        : "completed";
    cria_str text = is_whole ? cria_buffer_view(&part->text) : cria_str_of("");
    if (part->kind == CRIA_DELTA_TOOL_CALL)
        return json_pack("{s:s, s:s, s:s, s:s, s:o, s:o}", "type", "function_call", "id", part->id.text, "status",
                         status, "call_id", part->id.text, "name", text_json(cria_buffer_view(&part->name)),
                         "arguments", text_json(text));
    json_t *content = is_whole ? json_pack("[o]", text_part_json(part, text)) : json_array();
    if (part->kind == CRIA_DELTA_REASONING)
        return json_pack("{s:s, s:s, s:s, s:[], s:o}", "type", "reasoning", "id", part->id.text, "status", status,
                         "summary", "content", content);
    return json_pack("{s:s, s:s, s:s, s:s, s:o}", "type", "message", "id", part->id.text, "status", status, "role",
                     "assistant", "content", content);
}

static json_t *responses_usage_json(const generation *g) {
    usage sum = generation_usage(g);
    return json_pack("{s:i, s:{s:i}, s:i, s:{s:i}, s:i}", "input_tokens", sum.n_prompt, "input_tokens_details",
                     "cached_tokens", sum.n_cached, "output_tokens", sum.n_generated, "output_tokens_details",
                     "reasoning_tokens", sum.n_reasoning, "total_tokens", sum.n_prompt + sum.n_generated);
}

static json_t *whole(const generation *g) {
    const choice_state *c = g->choices;
    json_t *output = json_array(), *tool_choice = json_object_get(g->x->in.object, "tool_choice");
    for (size_t i = 0; i < c->parts.len; i++) json_array_append_new(output, item_json(c, i, true));
    bool has_finished = c->finish != CRIA_FINISH_NONE;
    return json_pack(
        "{s:s, s:s, s:I, s:o, s:s, s:n, s:o?, s:o, s:o?, s:[], s:o, s:b}", "id", g->id.text, "object", "response",
        "created_at", (json_int_t)g->created, "model", text_json(cria_str_of(g->x->server->model_name)), "status",
        !has_finished     ? "in_progress"
        : is_cut_short(c) ? "incomplete"
                          : "completed",
        "error", "incomplete_details", is_cut_short(c) ? json_pack("{s:s}", "reason", "max_output_tokens") : NULL,
        "output", output, "usage", has_finished ? responses_usage_json(g) : NULL, "tools", "tool_choice",
        tool_choice ? json_incref(tool_choice) : json_string("auto"), "parallel_tool_calls",
        !json_is_false(json_object_get(g->x->in.object, "parallel_tool_calls")));
}

/* Sends the event "response.<subject>.<verb>", or "response.<verb>". Takes its other fields. */
static void send_numbered(generation *g, const char *subject, const char *verb, json_t *event) {
    json_object_update_new(event, json_pack("{s:s+++, s:i}", "type", "response.", subject, *subject ? "." : "", verb,
                                            "sequence_number", g->n_events++));
    send_typed_event(g->x, event);
}

/* The same, for an event about the text of an item. */
static void send_about(generation *g, size_t index, const char *subject, const char *verb, json_t *event) {
    json_object_update_new(event, json_pack("{s:s, s:i, s:i}", "item_id", g->choices->parts.data[index].id.text,
                                            "output_index", (int)index, "content_index", 0));
    send_numbered(g, subject, verb, event);
}

static const char *subject_of(const reply_part *part) {
    return part->kind == CRIA_DELTA_TOOL_CALL   ? "function_call_arguments"
           : part->kind == CRIA_DELTA_REASONING ? "reasoning_text"
                                                : "output_text";
}

static void open_item(generation *g, size_t index) {
    const reply_part *part = &g->choices->parts.data[index];
    send_numbered(g, "output_item", "added",
                  json_pack("{s:i, s:o}", "output_index", (int)index, "item", item_json(g->choices, index, false)));
    if (part->kind != CRIA_DELTA_TOOL_CALL)
        send_about(g, index, "content_part", "added",
                   json_pack("{s:o}", "part", text_part_json(part, cria_str_of(""))));
}

static void close_item(generation *g, size_t index) {
    const reply_part *part = &g->choices->parts.data[index];
    cria_str text = cria_buffer_view(&part->text);
    if (part->kind == CRIA_DELTA_TOOL_CALL) {
        send_about(
            g, index, subject_of(part), "done",
            json_pack("{s:o, s:o}", "name", text_json(cria_buffer_view(&part->name)), "arguments", text_json(text)));
    } else {
        send_about(g, index, subject_of(part), "done", json_pack("{s:o, s:[]}", "text", text_json(text), "logprobs"));
        send_about(g, index, "content_part", "done", json_pack("{s:o}", "part", text_part_json(part, text)));
    }
    send_numbered(g, "output_item", "done",
                  json_pack("{s:i, s:o}", "output_index", (int)index, "item", item_json(g->choices, index, true)));
}

static void begin(generation *g) {
    send_numbered(g, "", "created", json_pack("{s:o}", "response", whole(g)));
    send_numbered(g, "", "in_progress", json_pack("{s:o}", "response", whole(g)));
}

static void send_delta(generation *g, const choice_state *c, const cria_delta *delta, bool begins_part) {
    size_t index = c->parts.len - 1;
    if (begins_part && index > 0) close_item(g, index - 1);
    if (begins_part) open_item(g, index);
    if (delta->kind != CRIA_DELTA_TOOL_CALL)
        send_about(g, index, subject_of(&c->parts.data[index]), "delta",
                   json_pack("{s:o, s:[]}", "delta", text_json(delta->text), "logprobs"));
}

static void end(generation *g) {
    const choice_state *c = g->choices;
    if (c->parts.len) close_item(g, c->parts.len - 1);
    send_numbered(g, "", is_cut_short(c) ? "incomplete" : "completed", json_pack("{s:o}", "response", whole(g)));
}

static void send_error(generation *g, json_t *error) {
    json_t *response = whole(g);
    json_object_update_new(response,
                           json_pack("{s:s, s:{s:s, s:O}}", "status", "failed", "error", "code", "server_error",
                                     "message", json_object_get(json_object_get(error, "error"), "message")));
    send_numbered(g, "", "failed", json_pack("{s:o}", "response", response));
    json_decref(error);
}

static const dialect RESPONSES = {
    whole, begin, .delta = send_delta, .end = end, .error = send_error, .id_prefix = "resp_"};

cria_status handle_responses(exchange *x) {
    CRIA_TRY(translate(x));
    generation *g = generation_create(x, &RESPONSES);
    return g ? run_chat(g) : x->error.status;
}

/* OpenAI's Responses, without stored state. */
#include "server/dialects/handlers.h"
#include "server/dialects/translation.h"
#include "server/generate.h"
#include "server/reports.h"

#include <time.h>

/* ---- Requests ---- */

/* Reasoning, text and calls come as separate items, and make one turn. */
static json_t *assistant_turn(fields item, json_t *messages) {
    json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    return cria_str_is(cria_json_str(json_object_get(last, "role")), "assistant")
               ? last
               : add_message(item, messages, cria_str_of("assistant"), json_array());
}

static void add_assistant_text(fields item, json_t *message, json_t *content) {
    if (json_is_string(content))
        add_to_list(item, message, "content", OBJECT(PAIR("type", "text"), PAIR("text", json_incref(content))));
    else if (json_array_extend(json_object_get(message, "content"), content) != 0)
        (void)cria_no_memory(item.err);
    json_decref(content);
}

static void translate_item(fields item, json_t *messages) {
    static const char MESSAGE_FIELDS[] = "type id status phase role content";
    cria_str type = field_text(item, "type"), role = field_text(item, "role");
    if (cria_str_is(type, "function_call")) {
        add_tool_call(item, assistant_turn(item, messages), field_text(item, "call_id"), field_text(item, "name"),
                      text_json(field_text(item, "arguments")));
    } else if (cria_str_is(type, "function_call_output")) {
        json_t *result = add_message(item, messages, cria_str_of("tool"), content_of(item, "output"));
        put_member(item, result, "tool_call_id", text_json(field_text(item, "call_id")));
        if (!field_any(item, "output")) field_fail(item, "output", "is required");
    } else if (cria_str_is(type, "reasoning")) {
        const json_t *parts = field_array(item, "content");
        for (size_t i = 0; i < json_array_size(parts); i++)
            add_reasoning(item, assistant_turn(item, messages),
                          cria_json_str(json_object_get(json_array_get(parts, i), "text")));
    } else if (type.len && !cria_str_is(type, "message")) {
        field_fail(item, "type",
                   "\"%.*s\" is not supported: use message, reasoning, function_call or function_call_output",
                   CRIA_STR_ARG(type));
    } else if (cria_str_is(role, "assistant")) {
        json_t *message = assistant_turn(item, messages);
        add_assistant_text(item, message, content_of(item, "content"));
        pass_on_others(item, MESSAGE_FIELDS, message);
    } else {
        pass_on_others(item, MESSAGE_FIELDS, add_message(item, messages, role, content_of(item, "content")));
    }
}

static void translate_input(fields in, json_t *messages) {
    if (field_text(in, "instructions").len)
        add_message(in, messages, cria_str_of("system"), content_of(in, "instructions"));
    const json_t *input = field_any(in, "input");
    if (!input) field_fail(in, "input", "is required");
    if (!json_is_array(input)) add_message(in, messages, cria_str_of("user"), content_of(in, "input"));
    for (size_t i = 0; i < json_array_size(input); i++)
        translate_item(fields_within(in, json_array_get(input, i), "input[]."), messages);
}

static void translate_tools(fields in, json_t *chat) {
    const json_t *tools = field_array(in, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        fields tool = fields_within(in, json_array_get(tools, i), "tools[].");
        if (cria_str_is(field_text(tool, "type"), "function"))
            add_to_list(in, chat, "tools", function_tool(tool, "parameters"));
        else
            note_ignored("a tool that is not a function, of type", field_text(tool, "type"));
    }
}

static void translate_include(fields in, json_t *chat) {
    const json_t *names = field_array(in, "include");
    for (size_t i = 0; i < json_array_size(names); i++) {
        cria_str name = cria_json_str(json_array_get(names, i));
        if (cria_str_is(name, "message.output_text.logprobs"))
            put_member(in, chat, "logprobs", json_true());
        else
            note_ignored("the wish to include", name);
    }
}

static cria_status translate(exchange *x) {
    fields in = x->in;
    json_t *messages = json_array();
    json_t *chat = OBJECT(PAIR("messages", messages), PAIR("continue_final_message", json_false()));
    if (!chat) return cria_no_memory(&x->error);
    translate_input(in, messages);
    translate_tools(in, chat);
    fields text = fields_within(in, field_any(in, "text"), "text.");
    fields reasoning = fields_within(in, field_any(in, "reasoning"), "reasoning.");
    set_if_given(in, chat, "max_tokens", field_any(in, "max_output_tokens"));
    set_if_given(in, chat, "response_format", field_any(text, "format"));
    set_if_given(in, chat, "reasoning_effort", field_any(reasoning, "effort"));
    const char *stateful[] = {"previous_response_id", "conversation", "background", "prompt"};
    for (size_t i = 0; i < CRIA_COUNT(stateful); i++)
        field_refuse(in, stateful[i], "the server stores nothing, so send the whole conversation as input");
    if (cria_str_is(field_text(in, "truncation"), "auto"))
        field_fail(in, "truncation", "must be disabled: cria never drops input");
    fields_note_others(text, "format");
    fields_note_others(reasoning, "effort");
    translate_include(in, chat);
    return continue_as_chat(x, chat);
}

/* ---- Replies ---- */

static const char *status_of(const choice_state *c) {
    if (c->finish == CRIA_FINISH_NONE) return "in_progress";
    return is_cut_short(c) ? "incomplete" : "completed";
}

/* Those of its tokens from `first` on. */
static json_t *logprobs_json(const reply_part *part, size_t first) {
    json_t *scores = json_array();
    for (size_t i = first; i < json_array_size(part->scores); i++)
        add_item(&scores, json_incref(json_array_get(part->scores, i)));
    return scores;
}

/* As it opens, or with all its text. */
static json_t *text_part_json(const reply_part *part, bool is_whole) {
    cria_str text = is_whole ? cria_buffer_view(&part->text) : cria_str_of("");
    if (part->kind == CRIA_DELTA_REASONING) return OBJECT(PAIR("type", "reasoning_text"), PAIR("text", text));
    return OBJECT(PAIR("type", "output_text"), PAIR("text", text), PAIR("annotations", json_array()),
                  PAIR("logprobs", is_whole ? logprobs_json(part, 0) : json_array()));
}

/* An item as it opens, or with all its text. */
static json_t *item_json(const choice_state *c, size_t index, bool is_whole) {
    const reply_part *part = &c->parts.data[index];
    const char *final_status = index + 1 == c->parts.len ? status_of(c) : "completed";
    json_t *item = OBJECT(PAIR("id", part->id.text), PAIR("status", is_whole ? final_status : "in_progress"));
    cria_str text = is_whole ? cria_buffer_view(&part->text) : cria_str_of("");
    if (part->kind == CRIA_DELTA_TOOL_CALL)
        return EXTENDED(item, PAIR("type", "function_call"), PAIR("call_id", part->id.text), PAIR("name", part->name),
                        PAIR("arguments", text));
    json_t *content = is_whole ? array_of(text_part_json(part, true)) : json_array();
    if (part->kind == CRIA_DELTA_REASONING)
        return EXTENDED(item, PAIR("type", "reasoning"), PAIR("summary", json_array()), PAIR("content", content));
    return EXTENDED(item, PAIR("type", "message"), PAIR("role", "assistant"), PAIR("content", content));
}

static json_t *usage_json(const generation *g) {
    usage sum = generation_usage(g);
    return OBJECT(PAIR("input_tokens", sum.n_prompt),
                  PAIR("input_tokens_details", OBJECT(PAIR("cached_tokens", sum.n_cached))),
                  PAIR("output_tokens", sum.n_generated),
                  PAIR("output_tokens_details", OBJECT(PAIR("reasoning_tokens", sum.n_reasoning))),
                  PAIR("total_tokens", sum.n_prompt + sum.n_generated));
}

/* Without its output. */
static json_t *envelope_json(const generation *g) {
    const choice_state *c = g->choices;
    json_t *tool_choice = field_any(g->x->in, "tool_choice");
    bool is_serial = json_is_false(field_any(g->x->in, "parallel_tool_calls"));
    return OBJECT(
        PAIR("id", g->id.text), PAIR("object", "response"), PAIR("created_at", g->created),
        PAIR("model", g->x->served->name), PAIR("status", status_of(c)), PAIR("error", json_null()),
        PAIR_IF(c->finish != CRIA_FINISH_NONE, "completed_at", time(NULL)),
        PAIR("incomplete_details", is_cut_short(c) ? OBJECT(PAIR("reason", "max_output_tokens")) : json_null()),
        PAIR("usage", c->finish != CRIA_FINISH_NONE ? usage_json(g) : json_null()), PAIR("tools", json_array()),
        PAIR("tool_choice", tool_choice ? json_incref(tool_choice) : json_string("auto")),
        PAIR("parallel_tool_calls", json_boolean(!is_serial)));
}

static json_t *response_json(const generation *g) {
    json_t *output = json_array();
    for (size_t i = 0; i < g->choices->parts.len; i++) add_item(&output, item_json(g->choices, i, true));
    return EXTENDED(envelope_json(g), PAIR("output", output));
}

static cria_status send_whole(generation *g) {
    return send_json(g->x, response_json(g));
}

/* ---- Streams ---- */

/* Sends the event "response.<subject>.<verb>", or "response.<verb>". Takes its other members. */
static void send_numbered(generation *g, const char *subject, const char *verb, json_t *event) {
    json_t *type = json_sprintf("response.%s%s%s", subject, *subject ? "." : "", verb);
    send_typed_event(g->x, EXTENDED(event, PAIR("type", type), PAIR("sequence_number", g->n_events)));
    g->n_events++;
}

static void send_about_response(generation *g, const char *verb, json_t *response) {
    send_numbered(g, "", verb, OBJECT(PAIR("response", response)));
}

static void send_about_item(generation *g, size_t index, const char *verb, json_t *item) {
    send_numbered(g, "output_item", verb, OBJECT(PAIR("output_index", index), PAIR("item", item)));
}

static void send_about_text(generation *g, size_t index, const char *subject, const char *verb, json_t *event) {
    const char *id = g->choices->parts.data[index].id.text;
    send_numbered(g, subject, verb,
                  EXTENDED(event, PAIR("item_id", id), PAIR("output_index", index), PAIR("content_index", 0)));
}

static const char *subject_of(const reply_part *part) {
    if (part->kind == CRIA_DELTA_TOOL_CALL) return "function_call_arguments";
    return part->kind == CRIA_DELTA_REASONING ? "reasoning_text" : "output_text";
}

static void open_item(generation *g, size_t index) {
    const reply_part *part = &g->choices->parts.data[index];
    send_about_item(g, index, "added", item_json(g->choices, index, false));
    if (part->kind == CRIA_DELTA_TOOL_CALL) return;
    send_about_text(g, index, "content_part", "added", OBJECT(PAIR("part", text_part_json(part, false))));
}

static void close_item(generation *g, size_t index) {
    const reply_part *part = &g->choices->parts.data[index];
    cria_str text = cria_buffer_view(&part->text);
    if (part->kind == CRIA_DELTA_TOOL_CALL) {
        send_about_text(g, index, subject_of(part), "done", OBJECT(PAIR("name", part->name), PAIR("arguments", text)));
    } else {
        send_about_text(g, index, subject_of(part), "done",
                        OBJECT(PAIR("text", text), PAIR("logprobs", logprobs_json(part, 0))));
        send_about_text(g, index, "content_part", "done", OBJECT(PAIR("part", text_part_json(part, true))));
    }
    send_about_item(g, index, "done", item_json(g->choices, index, true));
}

/* Also the keep-alive, since a client whose time-out counts events would not see a comment. */
static void send_in_progress(generation *g) {
    send_about_response(g, "in_progress", EXTENDED(envelope_json(g), PAIR("output", json_array())));
}

static void send_beginning(generation *g) {
    send_about_response(g, "created", response_json(g));
    send_in_progress(g);
}

static void send_delta(generation *g, const choice_state *c, const cria_delta *delta, bool begins_part) {
    size_t index = c->parts.len - 1;
    if (begins_part && index > 0) close_item(g, index - 1);
    if (begins_part) open_item(g, index);
    if (delta->kind == CRIA_DELTA_TOOL_CALL) return;
    const reply_part *part = &c->parts.data[index];
    json_t *event = OBJECT(PAIR("delta", delta->text), PAIR("logprobs", logprobs_json(part, part->n_earlier_scores)));
    send_about_text(g, index, subject_of(part), "delta", event);
}

static void send_end(generation *g) {
    const choice_state *c = g->choices;
    if (c->parts.len) close_item(g, c->parts.len - 1);
    send_numbered(g, "", status_of(c), OBJECT(PAIR("response", response_json(g)), PAIR("timings", timings_json(c))));
}

static void send_error(generation *g) {
    json_t *error = OBJECT(PAIR("code", "server_error"), PAIR("message", g->x->error.message));
    send_about_response(g, "failed", EXTENDED(response_json(g), PAIR("status", "failed"), PAIR("error", error)));
}

static const dialect RESPONSES = {
    .whole = send_whole,
    .begin = send_beginning,
    .delta = send_delta,
    .end = send_end,
    .keep_alive = send_in_progress,
    .error = send_error,
    .id_prefix = "resp_",
    .kept_keys = "tool_choice parallel_tool_calls",
    .scores_content = true,
};

cria_status handle_responses(exchange *x) {
    CRIA_TRY(translate(x));
    return run_chat(x, &RESPONSES);
}

cria_status handle_responses_count(exchange *x) {
    CRIA_TRY(translate(x));
    return handle_chat_count(x);
}

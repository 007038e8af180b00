/* Anthropic's Messages. */
#include "server/dialects/handlers.h"
#include "server/dialects/translation.h"
#include "server/generate.h"
#include "server/reports.h"

/* ---- Requests ---- */

static json_t *arguments_of(fields tool_use) {
    const json_t *input = field_any(tool_use, "input");
    return input ? dumped_json(input) : json_string("{}");
}

/* A user's tool results become messages of their own, before the rest of what the user says. */
static void translate_message(fields given, json_t *messages) {
    cria_str role = field_text(given, "role");
    const json_t *blocks = field_any(given, "content");
    json_t *message = json_is_array(blocks) ? NULL : add_message(given, messages, role, content_of(given, "content"));
    for (size_t i = 0; i < json_array_size(blocks); i++) {
        item_path path;
        fields block = item_at(given, "content", i, &path);
        cria_str type = field_text(block, "type");
        if (cria_str_is(type, "tool_result")) {
            json_t *result = add_message(block, messages, cria_str_of("tool"), content_of(block, "content"));
            put_member(given, result, "tool_call_id", text_json(field_text(block, "tool_use_id")));
            pass_on_others(block, "type role content tool_use_id cache_control", result);
            message = NULL;
            continue;
        }
        if (!message) message = add_message(given, messages, role, json_array());
        if (cria_str_is(type, "tool_use"))
            add_tool_call(block, message, field_text(block, "id"), field_text(block, "name"), arguments_of(block));
        else if (cria_str_is(type, "thinking") || cria_str_is(type, "redacted_thinking"))
            add_reasoning(given, message, field_text(block, "thinking"));
        else
            add_to_list(given, message, "content", content_part(block));
    }
    if (message)
        pass_on_others(given, "role content", message);
    else
        fields_note_others(fields_within(given, given.object, "messages[]."), "role content"); /* Once for all. */
}

static void translate_tools(fields in, json_t *chat) {
    const json_t *tools = field_array(in, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        item_path path;
        fields tool = item_at(in, "tools", i, &path);
        cria_str type = field_text(tool, "type");
        if (type.len == 0 || cria_str_is(type, "custom"))
            add_to_list(in, chat, "tools", function_tool(tool, "input_schema"));
        else
            note_ignored("a tool that Anthropic would define or run, of type", type);
    }
    fields wanted = fields_within(in, field_any(in, "tool_choice"), "tool_choice.");
    cria_str type = field_text(wanted, "type");
    if (cria_str_is(type, "tool"))
        put_member(in, chat, "tool_choice", OBJECT(PAIR("type", "function"), PAIR("name", field_text(wanted, "name"))));
    else if (wanted.object)
        put_member(in, chat, "tool_choice", cria_str_is(type, "any") ? json_string("required") : text_json(type));
    bool is_serial = false;
    field_bool(wanted, "disable_parallel_tool_use", &is_serial);
    if (is_serial) put_member(in, chat, "parallel_tool_calls", json_false());
}

static void translate_output(fields in, json_t *chat) {
    fields thinking = fields_within(in, field_any(in, "thinking"), "thinking.");
    if (cria_str_is(field_text(thinking, "type"), "disabled"))
        put_member(in, chat, "reasoning_budget_tokens", json_integer(0));
    else
        translate_field(thinking, "budget_tokens", chat, "reasoning_budget_tokens");
    fields config = fields_within(in, field_any(in, "output_config"), "output_config.");
    json_t *format = field_any(config, "format"), *older_format = field_any(in, "output_format");
    if (format && older_format && !json_equal(format, older_format))
        field_fail(in, "output_format", "differs from output_config.format; give only one");
    translate_field(in, "output_format", chat, "response_format");
    translate_field(config, "format", chat, "response_format");
    fields_note_others(thinking, "type budget_tokens");
    fields_note_others(config, "format effort");
    translate_field(config, "effort", chat, "reasoning_effort");
    if (field_array(in, "stop_sequences")) translate_field(in, "stop_sequences", chat, "stop");
}

static cria_status translate(exchange *x) {
    fields in = x->in;
    json_t *messages = json_array(), *chat = OBJECT(PAIR("messages", messages));
    if (!chat) return cria_no_memory(&x->error);
    if (field_any(in, "system")) add_message(in, messages, cria_str_of("system"), content_of(in, "system"));
    const json_t *given = field_array(in, "messages");
    if (json_array_size(given) == 0) field_fail(in, "messages", "must hold at least one message");
    item_path path;
    for (size_t i = 0; i < json_array_size(given); i++) translate_message(item_at(in, "messages", i, &path), messages);
    translate_tools(in, chat);
    translate_output(in, chat);
    field_refuse(in, "mcp_servers", "the server has no tools of its own");
    const char *scoring[] = {"logprobs", "top_logprobs", "n_probs"};
    for (size_t i = 0; i < CRIA_COUNT(scoring); i++) field_refuse(in, scoring[i], "use /v1/chat/completions");
    fields_skip(in, "cache_control");
    return continue_as_chat(x, chat);
}

/* ---- Replies ---- */

static json_t *block_json(const reply_part *part, cria_str text) {
    if (part->kind == CRIA_DELTA_CONTENT) return OBJECT(PAIR("type", "text"), PAIR("text", text));
    if (part->kind == CRIA_DELTA_REASONING)
        return OBJECT(PAIR("type", "thinking"), PAIR("thinking", text), PAIR("signature", ""));
    return OBJECT(PAIR("type", "tool_use"), PAIR("id", part->id.text), PAIR("name", part->name));
}

static json_t *usage_json(const generation *g) {
    usage sum = generation_usage(g);
    return OBJECT(PAIR("input_tokens", sum.n_prompt - sum.n_cached), PAIR("cache_read_input_tokens", sum.n_cached),
                  PAIR("cache_creation_input_tokens", 0), PAIR("output_tokens", sum.n_generated));
}

static json_t *stop_json(const choice_state *c) {
    const char *reasons[] = {
        [CRIA_FINISH_END] = c->n_calls ? "tool_use" : "end_turn",
        [CRIA_FINISH_STOP] = "stop_sequence",
        [CRIA_FINISH_LENGTH] = "max_tokens",
        [CRIA_FINISH_CONTEXT] = "model_context_window_exceeded",
        [CRIA_FINISH_CANCELLED] = NULL,
    };
    return OBJECT(PAIR("stop_reason", reasons[c->finish]),
                  PAIR("stop_sequence", c->stop.len ? buffer_json(c->stop) : json_null()));
}

/* Without its content. */
static json_t *message_json(const generation *g) {
    return EXTENDED(stop_json(g->choices), PAIR("id", g->id.text), PAIR("type", "message"), PAIR("role", "assistant"),
                    PAIR("model", exchange_model_name(g->x)), PAIR("usage", usage_json(g)));
}

/* A call's input is the model's own text, since parsing and printing it would round its numbers. One that was cut short
 * is empty, and stop_reason says why. */
static void send_whole_block(exchange *x, const reply_part *part) {
    cria_str text = cria_buffer_view(&part->text);
    send_open_object(x, block_json(part, text));
    if (part->kind == CRIA_DELTA_TOOL_CALL) {
        json_t *parsed = NULL;
        send_text(x, ",\"input\":");
        if (cria_json_parse(text, &parsed, NULL) == CRIA_ERR_NO_MEMORY) x->out.failed = true;
        send_text(x, parsed ? text.data : "{}");
        json_decref(parsed);
    }
    send_text(x, "}");
}

static cria_status send_whole(generation *g) {
    send_open_object(g->x, message_json(g));
    send_text(g->x, ",\"content\":[");
    for (size_t i = 0; i < g->choices->parts.len; i++) {
        if (i > 0) send_text(g->x, ",");
        send_whole_block(g->x, &g->choices->parts.data[i]);
    }
    return send_text(g->x, "]}");
}

/* ---- Streams ---- */

static void send_beginning(generation *g) {
    json_t *message = EXTENDED(message_json(g), PAIR("content", json_array()));
    send_typed_event(g->x, OBJECT(PAIR("type", "message_start"), PAIR("message", message)));
}

static void open_block(generation *g, size_t index) {
    const reply_part *part = &g->choices->parts.data[index];
    json_t *block = EXTENDED(block_json(part, cria_str_of("")),
                             PAIR_IF(part->kind == CRIA_DELTA_TOOL_CALL, "input", json_object()));
    send_typed_event(g->x,
                     OBJECT(PAIR("type", "content_block_start"), PAIR("index", index), PAIR("content_block", block)));
}

static void close_block(generation *g, size_t index) {
    send_typed_event(g->x, OBJECT(PAIR("type", "content_block_stop"), PAIR("index", index)));
}

static json_t *delta_json(const cria_delta *delta) {
    if (delta->kind == CRIA_DELTA_CONTENT) return OBJECT(PAIR("type", "text_delta"), PAIR("text", delta->text));
    if (delta->kind == CRIA_DELTA_REASONING)
        return OBJECT(PAIR("type", "thinking_delta"), PAIR("thinking", delta->text));
    return OBJECT(PAIR("type", "input_json_delta"), PAIR("partial_json", delta->text));
}

static void send_delta(generation *g, const choice_state *c, const cria_delta *delta, bool begins_part) {
    size_t index = c->parts.len - 1;
    if (begins_part && index > 0) close_block(g, index - 1);
    if (begins_part) open_block(g, index);
    if (delta->kind == CRIA_DELTA_TOOL_CALL) return;
    send_typed_event(
        g->x, OBJECT(PAIR("type", "content_block_delta"), PAIR("index", index), PAIR("delta", delta_json(delta))));
}

static void send_end(generation *g) {
    const choice_state *c = g->choices;
    if (c->parts.len) close_block(g, c->parts.len - 1);
    send_typed_event(g->x,
                     OBJECT(PAIR("type", "message_delta"), PAIR("delta", stop_json(c)), PAIR("usage", usage_json(g))));
    send_typed_event(g->x, OBJECT(PAIR("type", "message_stop")));
}

static void send_ping(generation *g) {
    send_typed_event(g->x, OBJECT(PAIR("type", "ping")));
}

static void send_error(generation *g) {
    send_typed_event(g->x, exchange_describe_error(g->x));
}

static const dialect MESSAGES = {
    .whole = send_whole,
    .begin = send_beginning,
    .delta = send_delta,
    .end = send_end,
    .keep_alive = send_ping,
    .error = send_error,
    .id_prefix = "msg_",
};

cria_status handle_messages(exchange *x) {
    CRIA_TRY(translate(x));
    return run_chat(x, &MESSAGES);
}

cria_status handle_messages_count(exchange *x) {
    CRIA_TRY(translate(x));
    return handle_chat_count(x);
}

/* Anthropic's Messages. */
#include "server/dialects/translation.h"
#include "server/reports.h"
#include "server/request_fields.h"
#include "server/routes.h"

/* ---- Requests ---- */

static json_t *arguments_of(fields tool_use) {
    cria_buffer text = {0};
    json_t *arguments =
        text_json(field_any(tool_use, "input") ? dump_json(field_any(tool_use, "input"), &text) : cria_str_of("{}"));
    cria_buffer_deinit(&text);
    return arguments;
}

/* A user's tool results become messages of their own, before the rest of what the user says. */
static void translate_message(fields given, json_t *messages) {
    const char *role = field_text(given, "role").data;
    const json_t *blocks = field_any(given, "content");
    if (!json_is_array(blocks)) add_message(messages, role, content_of(given, "content"));
    json_t *message = NULL;
    for (size_t i = 0; i < json_array_size(blocks); i++) {
        fields block = fields_within(given, json_array_get(blocks, i), "messages[].content[].");
        cria_str type = field_text(block, "type");
        if (cria_str_is(type, "tool_result")) {
            json_object_set_new(add_message(messages, "tool", content_of(block, "content")), "tool_call_id",
                                text_json(field_text(block, "tool_use_id")));
            message = NULL;
            continue;
        }
        if (!message) message = add_message(messages, role, json_array());
        if (cria_str_is(type, "tool_use"))
            add_tool_call(message, field_text(block, "id"), field_text(block, "name"), arguments_of(block));
        else if (cria_str_is(type, "thinking") || cria_str_is(type, "redacted_thinking"))
            add_reasoning(message, field_text(block, "thinking"));
        else
            add_to_list(message, "content", content_part(block));
    }
}

static void translate_tools(fields in, json_t *chat) {
    const json_t *tools = field_array(in, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        fields tool = fields_within(in, json_array_get(tools, i), "tools[].");
        cria_str type = field_text(tool, "type");
        if (type.len == 0 || cria_str_is(type, "custom"))
            add_to_list(chat, "tools", function_tool(tool, "input_schema"));
        else
            note_ignored("a tool that Anthropic would define or run, of type", type);
    }
    fields wanted = fields_within(in, field_any(in, "tool_choice"), "tool_choice.");
    cria_str type = field_text(wanted, "type");
    if (cria_str_is(type, "tool"))
        json_object_set_new(chat, "tool_choice",
                            json_pack("{s:s, s:o}", "type", "function", "name", text_json(field_text(wanted, "name"))));
    else if (wanted.object)
        json_object_set_new(chat, "tool_choice", cria_str_is(type, "any") ? json_string("required") : text_json(type));
    bool is_serial = false;
    field_bool(wanted, "disable_parallel_tool_use", &is_serial);
    if (is_serial) json_object_set_new(chat, "parallel_tool_calls", json_false());
}

static void translate_output(fields in, json_t *chat) {
    fields thinking = fields_within(in, field_any(in, "thinking"), "thinking.");
    if (cria_str_is(field_text(thinking, "type"), "disabled"))
        json_object_set_new(chat, "reasoning_budget_tokens", json_integer(0));
    else if (field_any(thinking, "budget_tokens"))
        json_object_set(chat, "reasoning_budget_tokens", field_any(thinking, "budget_tokens"));
    fields config = fields_within(in, field_any(in, "output_config"), "output_config.");
    json_t *format = field_any(in, "output_format");
    json_object_update_new(chat, json_pack("{s:O*, s:O*, s:O*}", "response_format",
                                           format ? format : field_any(config, "format"), "reasoning_effort",
                                           field_any(config, "effort"), "stop", field_array(in, "stop_sequences")));
}

static cria_status translate(exchange *x) {
    fields in = x->in;
    json_t *messages = json_array(), *chat = json_pack("{s:o}", "messages", messages);
    if (!chat) return cria_no_memory(&x->error);
    if (field_any(in, "system")) add_message(messages, "system", content_of(in, "system"));
    const json_t *given = field_array(in, "messages");
    if (json_array_size(given) == 0) field_fail(in, "messages", "must hold at least one message");
    for (size_t i = 0; i < json_array_size(given); i++)
        translate_message(fields_within(in, json_array_get(given, i), "messages[]."), messages);
    translate_tools(in, chat);
    translate_output(in, chat);
    field_refuse(in, "mcp_servers", "the server has no tools of its own");
    fields_skip(in, "cache_control");
    return continue_as_chat(x, chat);
}

/* ---- Replies ---- */

/* A block as it opens, or with all its text. */
static json_t *block_json(const reply_part *part, bool is_whole) {
    cria_str text = is_whole ? cria_buffer_view(&part->text) : cria_str_of("");
    if (part->kind == CRIA_DELTA_CONTENT) return json_pack("{s:s, s:o}", "type", "text", "text", text_json(text));
    if (part->kind == CRIA_DELTA_REASONING)
        return json_pack("{s:s, s:o, s:s}", "type", "thinking", "thinking", text_json(text), "signature", "");
    json_t *input = NULL;
    if (cria_json_parse(text, &input, NULL) != CRIA_OK)
        input = json_object(); /* stop_reason says that it was cut short. */
    return json_pack("{s:s, s:s, s:o, s:o}", "type", "tool_use", "id", part->id.text, "name",
                     text_json(cria_buffer_view(&part->name)), "input", input);
}

static json_t *anthropic_usage_json(const generation *g) {
    usage sum = generation_usage(g);
    return json_pack("{s:i, s:i, s:i, s:i}", "input_tokens", sum.n_prompt - sum.n_cached, "cache_read_input_tokens",
                     sum.n_cached, "cache_creation_input_tokens", 0, "output_tokens", sum.n_generated);
}

static json_t *stop_json(const choice_state *c) {
    const char *reasons[] = {
        [CRIA_FINISH_END] = c->n_calls ? "tool_use" : "end_turn",
        [CRIA_FINISH_STOP] = "stop_sequence",
        [CRIA_FINISH_LENGTH] = "max_tokens",
        [CRIA_FINISH_CONTEXT] = "model_context_window_exceeded",
        [CRIA_FINISH_CANCELLED] = NULL,
    };
    return json_pack("{s:s?, s:o?}", "stop_reason", reasons[c->finish], "stop_sequence",
                     c->stop.len ? text_json(cria_buffer_view(&c->stop)) : NULL);
}

static json_t *whole(const generation *g) {
    const choice_state *c = g->choices;
    json_t *content = json_array();
    for (size_t i = 0; i < c->parts.len; i++) json_array_append_new(content, block_json(&c->parts.data[i], true));
    json_t *message = json_pack("{s:s, s:s, s:s, s:o, s:o, s:o}", "id", g->id.text, "type", "message", "role",
                                "assistant", "model", text_json(cria_str_of(g->x->server->model_name)), "content",
                                content, "usage", anthropic_usage_json(g));
    json_object_update_new(message, stop_json(c));
    return message;
}

static void begin(generation *g) {
    send_typed_event(g->x, json_pack("{s:s, s:o}", "type", "message_start", "message", whole(g)));
}

static void close_block(generation *g, size_t index) {
    send_typed_event(g->x, json_pack("{s:s, s:i}", "type", "content_block_stop", "index", (int)index));
}

static void send_delta(generation *g, const choice_state *c, const cria_delta *delta, bool begins_part) {
    static const char *const NAMES[][2] = {
        [CRIA_DELTA_REASONING] = {"thinking_delta", "thinking"},
        [CRIA_DELTA_CONTENT] = {"text_delta", "text"},
        [CRIA_DELTA_ARGUMENTS] = {"input_json_delta", "partial_json"},
    };
    int index = (int)c->parts.len - 1;
    if (begins_part && index > 0) close_block(g, index - 1);
    if (begins_part)
        send_typed_event(g->x, json_pack("{s:s, s:i, s:o}", "type", "content_block_start", "index", index,
                                         "content_block", block_json(&c->parts.data[index], false)));
    if (delta->kind == CRIA_DELTA_TOOL_CALL) return;
    send_typed_event(g->x, json_pack("{s:s, s:i, s:{s:s, s:o}}", "type", "content_block_delta", "index", index, "delta",
                                     "type", NAMES[delta->kind][0], NAMES[delta->kind][1], text_json(delta->text)));
}

static void end(generation *g) {
    const choice_state *c = g->choices;
    if (c->parts.len) close_block(g, c->parts.len - 1);
    send_typed_event(g->x, json_pack("{s:s, s:o, s:o}", "type", "message_delta", "delta", stop_json(c), "usage",
                                     anthropic_usage_json(g)));
    send_typed_event(g->x, json_pack("{s:s}", "type", "message_stop"));
}

static void send_error(generation *g, json_t *error) {
    send_typed_event(g->x, error);
}

static const dialect MESSAGES = {
    whole, begin, .delta = send_delta, .end = end, .error = send_error, .id_prefix = "msg_"};

cria_status handle_messages(exchange *x) {
    CRIA_TRY(translate(x));
    generation *g = generation_create(x, &MESSAGES);
    return g ? run_chat(g) : x->error.status;
}

cria_status handle_count_tokens(exchange *x) {
    CRIA_TRY(translate(x));
    cria_chat *chat = NULL;
    if (read_chat(x, &chat) == CRIA_OK)
        send_json(x, json_pack("{s:i}", "input_tokens", (int)cria_chat_tokens(chat).len));
    cria_chat_destroy(chat);
    return x->error.status;
}

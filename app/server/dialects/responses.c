/* OpenAI's Responses. */
#include "server/dialects/responses.h"

#include "server/dialects/handlers.h"
#include "server/dialects/translation.h"
#include "server/generate.h"
#include "server/reports.h"
#include "server/store.h"

#include <time.h>

/* ---- Requests ---- */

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

/* The notes, which the caller releases, hold what the reply repeats, the tools' `origins`, and the input's `items` if
 * they are to be kept. Those are text, which takes far less memory while the request waits. */
static cria_status translate(exchange *x, json_t **notes) {
    fields in = x->in;
    json_t *messages = json_array();
    json_t *chat = OBJECT(PAIR("messages", messages), PAIR("continue_final_message", json_false()));
    if (!chat) return cria_no_memory(&x->error);
    bool is_kept = true;
    field_bool(in, "store", &is_kept);
    json_t *items = translate_input(x, messages), *choice = field_any(in, "tool_choice");
    *notes = OBJECT(PAIR("origins", translate_tools(in, items, chat)), PAIR_IF(is_kept, "items", dumped_json(items)),
                    PAIR("tool_choice", choice ? json_incref(choice) : json_string("auto")));
    if (!*notes) (void)cria_no_memory(&x->error);
    set_if_given(in, *notes, "previous_response_id", field_any(in, "previous_response_id"));
    json_decref(items);
    fields text = fields_within(in, field_any(in, "text"), "text.");
    fields reasoning = fields_within(in, field_any(in, "reasoning"), "reasoning.");
    translate_field(in, "max_output_tokens", chat, "max_tokens");
    translate_field(text, "format", chat, "response_format");
    translate_field(reasoning, "effort", chat, "reasoning_effort");
    const char *stateful[] = {"conversation", "background", "prompt"};
    for (size_t i = 0; i < CRIA_COUNT(stateful); i++)
        field_refuse(in, stateful[i], "send the conversation as input, or name previous_response_id");
    if (cria_str_is(field_text(in, "truncation"), "auto"))
        note_ignored("the wish to drop input that does not fit,", cria_str_of("truncation"));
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

/* What the client declared for the function that a part calls. NULL if it is no such call. */
static json_t *origin_of(const generation *g, const reply_part *part) {
    return json_object_get(json_object_get(g->notes, "origins"), cria_buffer_view(&part->name).data);
}

static bool is_custom_call(const generation *g, const reply_part *part) {
    return cria_str_is(cria_json_str(json_object_get(origin_of(g, part), "type")), "custom");
}

static json_t *name_json(const generation *g, const reply_part *call) {
    json_t *declared = json_object_get(origin_of(g, call), "name");
    return declared ? json_incref(declared) : buffer_json(call->name);
}

static json_t *with_call(json_t *item, const generation *g, const reply_part *call, cria_str arguments) {
    json_t *space = json_object_get(origin_of(g, call), "namespace");
    item = EXTENDED(item, PAIR("call_id", call->id.text), PAIR("name", name_json(g, call)),
                    PAIR_IF(space, "namespace", json_incref(space)));
    if (!is_custom_call(g, call)) return EXTENDED(item, PAIR("type", "function_call"), PAIR("arguments", arguments));
    return EXTENDED(item, PAIR("type", "custom_tool_call"), PAIR("input", custom_input_json(arguments)));
}

/* An item as it opens, or with all its text. */
static json_t *item_json(const generation *g, size_t index, bool is_whole) {
    const choice_state *c = g->choices;
    const reply_part *part = &c->parts.data[index];
    const char *final_status = index + 1 == c->parts.len ? status_of(c) : "completed";
    json_t *item = OBJECT(PAIR("id", part->id.text), PAIR("status", is_whole ? final_status : "in_progress"));
    cria_str text = is_whole ? cria_buffer_view(&part->text) : cria_str_of("");
    if (part->kind == CRIA_DELTA_TOOL_CALL) return with_call(item, g, part, text);
    json_t *content = is_whole ? array_of(text_part_json(part, true)) : json_array();
    if (part->kind == CRIA_DELTA_REASONING)
        return EXTENDED(item, PAIR("type", "reasoning"), PAIR("summary", json_array()), PAIR("content", content));
    return EXTENDED(item, PAIR("type", "message"), PAIR("role", "assistant"), PAIR("content", content));
}

static json_t *usage_json(const generation *g) {
    usage sum = generation_usage(g);
    return OBJECT(
        PAIR("input_tokens", sum.n_prompt),
        PAIR("input_tokens_details", OBJECT(PAIR("cached_tokens", sum.n_cached), PAIR("cache_write_tokens", 0))),
        PAIR("output_tokens", sum.n_generated),
        PAIR("output_tokens_details", OBJECT(PAIR("reasoning_tokens", sum.n_reasoning))),
        PAIR("total_tokens", sum.n_prompt + sum.n_generated));
}

/* Without its output. */
static json_t *envelope_json(const generation *g) {
    const choice_state *c = g->choices;
    json_t *previous = json_object_get(g->notes, "previous_response_id");
    bool is_serial = json_is_false(field_any(g->x->in, "parallel_tool_calls"));
    return OBJECT(
        PAIR("id", g->id.text), PAIR("object", "response"), PAIR("created_at", g->created),
        PAIR("model", exchange_model_name(g->x)), PAIR("status", status_of(c)), PAIR("error", json_null()),
        PAIR_IF(c->finish != CRIA_FINISH_NONE, "completed_at", time(NULL)),
        PAIR("incomplete_details", is_cut_short(c) ? OBJECT(PAIR("reason", "max_output_tokens")) : json_null()),
        PAIR("usage", c->finish != CRIA_FINISH_NONE ? usage_json(g) : json_null()), PAIR("tools", json_array()),
        PAIR("tool_choice", json_incref(json_object_get(g->notes, "tool_choice"))),
        PAIR("previous_response_id", previous ? json_incref(previous) : json_null()),
        PAIR("parallel_tool_calls", json_boolean(!is_serial)));
}

static json_t *response_json(const generation *g) {
    json_t *output = json_array();
    for (size_t i = 0; i < g->choices->parts.len; i++) add_item(&output, item_json(g, i, true));
    return EXTENDED(envelope_json(g), PAIR("output", output));
}

/* Before the reply ends, so that the next request finds it. What cannot be kept is refused when it is asked for. */
static void keep_response(const generation *g) {
    cria_str packed = cria_json_str(json_object_get(g->notes, "items"));
    json_t *items;
    if (packed.len == 0 || cria_json_parse(packed, &items, NULL) != CRIA_OK) return;
    for (size_t i = 0; i < g->choices->parts.len; i++) {
        json_t *item = item_json(g, i, true);
        store_put(g->x, g->choices->parts.data[i].id.text, json_incref(item));
        add_item(&items, item);
    }
    store_put(g->x, g->id.text, items);
}

static cria_status send_whole(generation *g) {
    keep_response(g);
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
    send_about_item(g, index, "added", item_json(g, index, false));
    if (part->kind == CRIA_DELTA_TOOL_CALL) return;
    send_about_text(g, index, "content_part", "added", OBJECT(PAIR("part", text_part_json(part, false))));
}

/* A custom tool's input is inside a JSON string until the call ends, so it comes in one delta. */
static void close_custom_call(generation *g, size_t index, cria_str arguments) {
    const char *subject = "custom_tool_call_input";
    json_t *input = custom_input_json(arguments);
    send_about_text(g, index, subject, "delta", OBJECT(PAIR("delta", json_incref(input))));
    send_about_text(g, index, subject, "done", OBJECT(PAIR("input", input)));
}

static void close_item(generation *g, size_t index) {
    const reply_part *part = &g->choices->parts.data[index];
    cria_str text = cria_buffer_view(&part->text);
    if (is_custom_call(g, part)) {
        close_custom_call(g, index, text);
    } else if (part->kind == CRIA_DELTA_TOOL_CALL) {
        send_about_text(g, index, subject_of(part), "done",
                        OBJECT(PAIR("name", name_json(g, part)), PAIR("arguments", text)));
    } else {
        send_about_text(g, index, subject_of(part), "done",
                        OBJECT(PAIR("text", text), PAIR("logprobs", logprobs_json(part, 0))));
        send_about_text(g, index, "content_part", "done", OBJECT(PAIR("part", text_part_json(part, true))));
    }
    send_about_item(g, index, "done", item_json(g, index, true));
}

static json_t *in_progress_json(const generation *g) {
    return OBJECT(PAIR("response", EXTENDED(envelope_json(g), PAIR("output", json_array()))));
}

/* Also the keep-alive, since a client whose time-out counts events would not see a comment. */
static void send_in_progress(generation *g) {
    send_numbered(g, "", "in_progress", in_progress_json(g));
}

static void send_progress(generation *g, CRIA_UNUSED const choice_state *first, cria_request_stats stats) {
    send_numbered(g, "", "in_progress", with_progress(in_progress_json(g), g, stats));
}

static void send_beginning(generation *g) {
    send_about_response(g, "created", response_json(g));
    send_in_progress(g);
}

static void send_delta(generation *g, const choice_state *c, const cria_delta *delta, bool begins_part) {
    size_t index = c->parts.len - 1;
    if (begins_part && index > 0) close_item(g, index - 1);
    if (begins_part) open_item(g, index);
    const reply_part *part = &c->parts.data[index];
    if (delta->kind == CRIA_DELTA_TOOL_CALL || is_custom_call(g, part)) return;
    json_t *event = OBJECT(PAIR("delta", delta->text), PAIR("logprobs", logprobs_json(part, part->n_earlier_scores)),
                           PAIR_IF(g->wants_timings, "timings", timings_json(c)));
    send_about_text(g, index, subject_of(part), "delta", event);
}

static void send_end(generation *g) {
    const choice_state *c = g->choices;
    keep_response(g);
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
    .progress = send_progress,
    .delta = send_delta,
    .end = send_end,
    .keep_alive = send_in_progress,
    .error = send_error,
    .id_prefix = "resp_",
    .kept_keys = "parallel_tool_calls",
    .scores_content = true,
};

cria_status handle_responses(exchange *x) {
    json_t *notes = NULL;
    generation *g = translate(x, &notes) == CRIA_OK ? generation_create(x, &RESPONSES) : NULL;
    if (g) g->notes = json_incref(notes);
    json_decref(notes);
    return g ? generation_run_chat(g) : x->error.status;
}

cria_status handle_responses_count(exchange *x) {
    json_t *notes = NULL;
    cria_status status = translate(x, &notes);
    json_decref(notes);
    return status == CRIA_OK ? handle_chat_count(x) : status;
}

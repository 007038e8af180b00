/* From messages to the text of a prompt. */
#include "text/chat/chat.h"

#include "base/span.h"
#include "text/chat/edit.h"
#include "text/chat/messages.h"
#include "text/chat/plain_tools.h"
#include "text/template/text.h"

/* To leave a message open, this is added to it and the prompt is cut there. If the template trims the final space
 * off, it would have trimmed the message's own. */
static const cria_str CUT_MARK = CRIA_STR("cria-continues-here ");

static cria_status mark_last_message(cria_chat *chat, json_t *messages, cria_error *err) {
    json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    if (!cria_message_has_role(last, "assistant") || json_object_get(last, "tool_calls"))
        return cria_fail(err, CRIA_ERR_INVALID, "only an assistant's message without tool calls can be continued");
    bool in_reasoning = chat->format->reasoning && cria_json_text_at(last, "content").len == 0 &&
                        cria_json_text_at(last, "reasoning_content").len > 0;
    chat->stage = in_reasoning ? CRIA_IN_REASONING : CRIA_IN_CONTENT;

    const char *key = in_reasoning ? "reasoning_content" : "content";
    cria_buffer text = {0};
    cria_buffer_append(&text, cria_json_text_at(last, key));
    cria_buffer_append(&text, CUT_MARK);
    bool failed = false;
    cria_json_put(last, key, cria_json_take_text(&text), &failed);
    if (in_reasoning) cria_message_set_reasoning(last, json_incref(json_object_get(last, key)), &failed);
    return failed ? cria_no_memory(err) : CRIA_OK;
}

static cria_status cut_at_mark(cria_rendering *prompt, cria_error *err) {
    cria_str text = cria_buffer_view(&prompt->text), word = cria_jinja_trim_end(CUT_MARK);
    for (size_t end = text.len; end-- > 0;) {
        cria_str rest = cria_str_slice(text, end, text.len);
        if (!cria_str_starts_with(rest, word)) continue;
        if (!cria_str_starts_with(rest, CUT_MARK)) end = cria_jinja_trim_end(cria_str_slice(text, 0, end)).len;
        cria_buffer_truncate(&prompt->text, end);
        cria_buffer_truncate(&prompt->is_quoted, end);
        return CRIA_OK;
    }
    return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                     "the last message cannot be continued: the chat template leaves it out");
}

/* The tag and any whitespace after it, if the template ends the prompt so; otherwise nothing. */
static cria_str final_tag(const cria_rendering *prompt, const char *tag) {
    cria_str text = cria_buffer_view(&prompt->text), trimmed = cria_jinja_trim_end(text);
    bool is_final = cria_str_ends_with(trimmed, cria_str_of(tag)) && !prompt->is_quoted.data[trimmed.len - 1];
    return cria_str_slice(text, is_final ? trimmed.len - strlen(tag) : text.len, text.len);
}

static void begin_new_turn(cria_chat *chat) {
    const cria_reasoning_syntax *syntax = chat->format->reasoning;
    chat->stage = CRIA_BEFORE_CONTENT;
    if (!syntax || final_tag(&chat->prompt, syntax->close).len) return;
    chat->opening = final_tag(&chat->prompt, syntax->open);
    chat->stage = chat->opening.len ? CRIA_IN_REASONING : CRIA_BEFORE_REASONING;
}

/* Templates written for llama.cpp read these, and Llama 3.1's would otherwise say that it is July 2024. */
static void add_dates(json_t *variables, bool *failed) {
    time_t now = time(NULL);
    struct tm today;
    if (!localtime_r(&now, &today)) return;
    const char *month = &"JanFebMarAprMayJunJulAugSepOctNovDec"[3 * (size_t)today.tm_mon]; /* In any locale. */
    int day = today.tm_mday, year = 1900 + today.tm_year;
    if (!json_object_get(variables, "date_string"))
        cria_json_put(variables, "date_string", json_sprintf("%02d %.3s %d", day, month, year), failed);
    if (!json_object_get(variables, "datetime"))
        cria_json_put(variables, "datetime", json_sprintf("%.3s %02d %d", month, day, year), failed);
}

/* All but the messages. The caller releases *out, also after a failure. */
static cria_status gather_variables(const cria_chat *chat, const cria_chat_options *options, json_t **out,
                                    cria_error *err) {
    static const char *const reserved[] = {"messages", "tools", "add_generation_prompt"};
    CRIA_TRY(cria_json_parse_option("chat_template_kwargs", options->template_kwargs, JSON_OBJECT, out, err));
    if (!*out) *out = json_object();
    for (size_t i = 0; i < CRIA_COUNT(reserved); i++)
        if (json_object_get(*out, reserved[i]))
            return cria_fail(err, CRIA_ERR_INVALID,
                             "chat_template_kwargs cannot set \"%s\"; it has an option of its own", reserved[i]);
    bool failed = false;
    add_dates(*out, &failed);
    cria_tools_spell_out(chat->tools.declared, &failed);
    cria_json_put(*out, "add_generation_prompt", json_boolean(options->ending == CRIA_CHAT_NEW_TURN), &failed);
    if (chat->tools.declared && chat->format->calls)
        cria_json_put(*out, "tools", json_incref(chat->tools.declared), &failed);
    if (options->reasoning_budget == 0) cria_json_put(*out, "enable_thinking", json_false(), &failed);
    return failed ? cria_no_memory(err) : CRIA_OK;
}

/* How far messages are rewritten. Each step is taken only if the template has refused the one before. */
typedef enum { AS_GIVEN, ALTERNATING, CALLS_AS_TEXT } rewriting;

static cria_status set_messages(cria_chat *chat, const cria_chat_options *options, rewriting step, json_t *variables,
                                cria_error *err) {
    json_t *messages = NULL;
    cria_status status = cria_messages_read(options->messages, chat->format->source, &chat->images, &messages, err);
    if (status == CRIA_OK && options->ending == CRIA_CHAT_CONTINUE) status = mark_last_message(chat, messages, err);
    if (status == CRIA_OK)
        status = cria_messages_adapt(&messages, chat->tools.declared, chat->format, step == CALLS_AS_TEXT, err);
    if (status == CRIA_OK && step != AS_GIVEN) status = cria_messages_alternate(&messages, err);
    if (status == CRIA_OK) status = cria_chat_images_make_parts(&chat->images, messages, chat->format, err);
    if (status == CRIA_OK && json_object_set(variables, "messages", messages) != 0) status = cria_no_memory(err);
    json_decref(messages);
    return status;
}

/* Attempts share one limit on work, so that a template that never ends is not waited for again. */
static bool may_retry(const cria_chat *chat, cria_status status) {
    return status != CRIA_OK && status != CRIA_ERR_NO_MEMORY && chat->prompt.n_steps < CRIA_TEMPLATE_MAX_STEPS / 2;
}

static cria_status render(cria_chat *chat, const cria_chat_options *options, json_t *variables, cria_error *err) {
    const cria_chat_format *format = chat->format;
    cria_error refusal = {0};
    CRIA_TRY(set_messages(chat, options, AS_GIVEN, variables, err));
    cria_status status = cria_chat_format_render(format, variables, &chat->prompt, &refusal);
    if (may_retry(chat, status) && json_array_size(json_object_get(variables, "tools"))) {
        CRIA_TRY(cria_tools_make_plain(format, variables, &chat->prompt.n_steps, err));
        status = cria_chat_format_render(format, variables, &chat->prompt, &refusal);
    }
    for (rewriting step = ALTERNATING; step <= CALLS_AS_TEXT && may_retry(chat, status); step++) {
        CRIA_TRY(set_messages(chat, options, step, variables, err));
        status = cria_chat_format_render(format, variables, &chat->prompt, &refusal);
    }
    return status == CRIA_OK ? CRIA_OK : cria_fail(err, status, "the chat template failed: %.480s", refusal.message);
}

cria_status cria_chat_write_prompt(cria_chat *chat, const cria_chat_options *options, cria_error *err) {
    json_t *variables = NULL;
    cria_status status = gather_variables(chat, options, &variables, err);
    if (status == CRIA_OK) status = render(chat, options, variables, err);
    json_decref(variables);
    CRIA_TRY(status);
    CRIA_TRY(cria_chat_images_place(&chat->images, &chat->prompt, err));
    if (options->ending == CRIA_CHAT_CONTINUE) return cut_at_mark(&chat->prompt, err);
    begin_new_turn(chat);
    return CRIA_OK;
}

/* Rendering a format's template with the variables that every template gets. */
#include "text/chat/format.h"

#include "base/span.h"
#include "base/utf8.h"
#include "text/chat/edit.h"

/* Templates build control tokens from roles, as in '<|' + role + '|>', so the usual roles count as their own text. */
static void own_the_roles(json_t *messages, json_t *own_strings, bool *failed) {
    static const char *const roles[] = {"system", "user", "assistant", "tool"};
    for (size_t r = 0; r < CRIA_COUNT(roles); r++) {
        json_t *role = json_string(roles[r]);
        for (size_t i = 0; i < json_array_size(messages); i++) {
            json_t *message = json_array_get(messages, i);
            if (json_equal(json_object_get(message, "role"), role))
                cria_json_put(message, "role", json_incref(role), failed);
        }
        cria_json_push(own_strings, role, failed);
    }
}

static void add_special_tokens(const cria_tokenizer *tokenizer, json_t *variables, json_t *own_strings, bool *failed) {
    static const struct {
        const char *name;
        cria_special role;
    } specials[] = {
        {"bos_token", CRIA_SPECIAL_BOS},       {"eos_token", CRIA_SPECIAL_EOS},     {"unk_token", CRIA_SPECIAL_UNKNOWN},
        {"sep_token", CRIA_SPECIAL_SEPARATOR}, {"pad_token", CRIA_SPECIAL_PADDING}, {"mask_token", CRIA_SPECIAL_MASK},
    };
    for (size_t i = 0; i < CRIA_COUNT(specials); i++) {
        cria_token token = cria_tokenizer_special(tokenizer, specials[i].role);
        if (token == CRIA_NO_TOKEN || json_object_get(variables, specials[i].name)) continue;
        cria_buffer spelling = {0};
        cria_utf8_repair(cria_tokenizer_bytes(tokenizer, token), false, &spelling);
        json_t *string = cria_json_take_text(&spelling);
        cria_json_push(own_strings, json_incref(string), failed);
        cria_json_put(variables, specials[i].name, string, failed);
    }
}

static json_t *with_content_as_parts(const json_t *messages, bool *failed) {
    json_t *copies = json_array();
    for (size_t i = 0; i < json_array_size(messages); i++) {
        json_t *copy = cria_json_copy_object(json_array_get(messages, i)), *content = json_object_get(copy, "content");
        if (json_is_string(content))
            cria_json_put(copy, "content", json_pack("[{ss, sO}]", "type", "text", "text", content), failed);
        cria_json_push(copies, copy, failed);
    }
    return copies;
}

cria_status cria_chat_format_render(const cria_chat_format *format, json_t *given, cria_rendering *out,
                                    cria_error *err) {
    /* A copy, or the next rendering would take the special tokens for the request's own text. */
    json_t *variables = json_object();
    bool failed = json_object_update(variables, given) != 0;
    cria_template_input input = {.variables = variables, .own_strings = json_array(), .now = time(NULL)};
    if (format->needs_parts)
        cria_json_put(variables, "messages", with_content_as_parts(json_object_get(given, "messages"), &failed),
                      &failed);
    own_the_roles(json_object_get(variables, "messages"), input.own_strings, &failed);
    add_special_tokens(format->tokenizer, variables, input.own_strings, &failed);
    if (!json_object_get(variables, "tools"))
        cria_json_put(variables, "tools", format->needs_tool_list ? json_array() : json_null(), &failed);
    if (!json_object_get(variables, "documents")) cria_json_put(variables, "documents", json_null(), &failed);
    cria_status status = failed ? cria_no_memory(err) : cria_template_render(format->template, input, out, err);
    json_decref(input.own_strings);
    json_decref(variables);
    return status;
}

#include "text/chat/format.h"

#include "base/span.h"
#include "base/utf8.h"
#include "text/chat/edit.h"
#include "text/chat/learn.h"
#include "text/chat/preambles.h"

/* ---- Rendering ---- */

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

cria_status cria_chat_format_render(const cria_chat_format *format, json_t *variables, cria_rendering *out,
                                    cria_error *err) {
    bool failed = false;
    cria_template_input input = {.variables = variables, .own_strings = json_array(), .now = time(NULL)};
    own_the_roles(json_object_get(variables, "messages"), input.own_strings, &failed);
    add_special_tokens(format->tokenizer, variables, input.own_strings, &failed);
    if (!json_object_get(variables, "tools"))
        cria_json_put(variables, "tools", format->needs_tool_list ? json_array() : json_null(), &failed);
    if (!json_object_get(variables, "documents")) cria_json_put(variables, "documents", json_null(), &failed);
    cria_status status = failed ? cria_no_memory(err) : cria_template_render(format->template, input, out, err);
    json_decref(input.own_strings);
    return status;
}

/* ---- Trials ---- */

#define MESSAGE(role, content) "{\"role\": \"" role "\", \"content\": \"" content "\"}"
#define CHAT(messages) "\"add_generation_prompt\": true, \"messages\": [" messages "]"
#define USER MESSAGE("user", "Hello")
#define SOUGHT "trial-text"

// clang-format off
static const char PLAIN_TRIAL[] = "{" CHAT(MESSAGE("user", SOUGHT)) "}";
static const char LIST_TRIAL[] = "{\"tools\": [], " CHAT(MESSAGE("user", SOUGHT)) "}";
static const char FIRST_SYSTEM_TRIAL[] = "{" CHAT(MESSAGE("system", SOUGHT) "," USER) "}";
/* Some templates keep only the last system message, so the sought one has others on both sides. */
static const char LATER_SYSTEM_TRIAL[] =
    "{" CHAT(MESSAGE("system", "First") "," USER "," MESSAGE("assistant", "Hello") ","
             MESSAGE("system", SOUGHT) "," MESSAGE("system", "Last") "," USER) "}";
// clang-format on

/* Puts the preamble before the template, if that makes it write calls and, where `must_list` is set, list tools. */
static void try_preamble(cria_chat_format *format, cria_trials *trials, const cria_buffer *preamble, bool must_list,
                         cria_lesson *lesson) {
    cria_buffer source = {.failed = preamble->failed};
    cria_buffer_append(&source, cria_buffer_view(preamble));
    cria_buffer_append(&source, cria_str_of("{{ '' }}")); /* A block's end would swallow a first newline. */
    cria_buffer_append(&source, format->source);
    cria_template *before = format->template, *extended = NULL;
    trials->out_of_memory |=
        source.failed || cria_template_create(cria_buffer_view(&source), &extended, NULL) == CRIA_ERR_NO_MEMORY;
    cria_buffer_deinit(&source);
    if (!extended) return;
    format->template = extended;
    cria_lesson outcome = cria_learn(trials, &format->arena);
    bool is_better = outcome.calls && (outcome.lists_tools || !must_list);
    if (is_better) *lesson = outcome;
    format->template = is_better ? extended : before;
    cria_template_destroy(is_better ? before : extended);
}

static void learn_syntaxes(cria_chat_format *format, cria_trials *trials) {
    cria_lesson lesson = cria_learn(trials, &format->arena);
    cria_buffer preamble = {0};
    const char *for_calls = lesson.calls ? NULL : cria_preamble_for_calls(format->source);
    if (for_calls) {
        cria_buffer_append(&preamble, cria_str_of(for_calls));
        try_preamble(format, trials, &preamble, false, &lesson);
    }
    if (lesson.calls && !lesson.lists_tools) {
        cria_preamble_list_tools(lesson.example, &preamble);
        try_preamble(format, trials, &preamble, true, &lesson);
    }
    cria_buffer_deinit(&preamble);
    format->reasoning = lesson.reasoning;
    format->content = lesson.content;
    format->calls = lesson.lists_tools ? lesson.calls : NULL;
}

cria_status cria_chat_format_init(cria_chat_format *format, cria_str source, const cria_tokenizer *tokenizer,
                                  cria_error *err) {
    *format = (cria_chat_format){.tokenizer = tokenizer, .source = source};
    if (cria_template_create(source, &format->template, &format->problem) == CRIA_ERR_NO_MEMORY)
        return cria_no_memory(err);
    if (!format->template) return CRIA_OK;

    cria_trials t = {.format = format};
    bool shows_user = cria_trial_shows(&t, PLAIN_TRIAL, SOUGHT);
    if (t.past_limit) { /* With one short message, so every chat would wait for the same failure. */
        format->problem = t.error;
        cria_template_destroy(format->template);
        format->template = NULL;
    } else {
        learn_syntaxes(format, &t);
    }
    format->needs_tool_list = !shows_user && cria_trial_shows(&t, LIST_TRIAL, SOUGHT);
    format->shows_first_system = cria_trial_shows(&t, FIRST_SYSTEM_TRIAL, SOUGHT);
    format->shows_later_system = cria_trial_shows(&t, LATER_SYSTEM_TRIAL, SOUGHT);
    cria_trials_deinit(&t);
    return t.out_of_memory ? cria_no_memory(err) : CRIA_OK;
}

void cria_chat_format_deinit(cria_chat_format *format) {
    cria_template_destroy(format->template);
    cria_arena_deinit(&format->arena);
}

#include "text/chat/format.h"

#include "base/span.h"
#include "text/chat/learn.h"
#include "text/chat/preambles.h"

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
    if (!shows_user) {
        format->needs_parts = true;
        format->needs_parts = shows_user = cria_trial_shows(&t, PLAIN_TRIAL, SOUGHT);
    }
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

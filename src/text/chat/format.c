#include "text/chat/format.h"

#include "base/span.h"
#include "base/utf8.h"
#include "text/chat/edit.h"
#include "text/chat/pattern.h"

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
#define TOOL_NAME "trial_tool"

// clang-format off
static const char PLAIN_TRIAL[] = "{" CHAT(MESSAGE("user", SOUGHT)) "}";
static const char LIST_TRIAL[] = "{\"tools\": [], " CHAT(MESSAGE("user", SOUGHT)) "}";
static const char FIRST_SYSTEM_TRIAL[] = "{" CHAT(MESSAGE("system", SOUGHT) "," USER) "}";
/* Some templates keep only the last system message, so the sought one has others on both sides. */
static const char LATER_SYSTEM_TRIAL[] =
    "{" CHAT(MESSAGE("system", "First") "," USER "," MESSAGE("assistant", "Hello") ","
             MESSAGE("system", SOUGHT) "," MESSAGE("system", "Last") "," USER) "}";
static const char TOOL_TRIAL[] =
    "{\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"" TOOL_NAME "\", \"description\": \"" SOUGHT "\","
    "    \"parameters\": {\"type\": \"object\", \"required\": [\"key\"],"
    "                     \"properties\": {\"key\": {\"type\": \"string\", \"description\": \"A key\"}}}}}],"
    CHAT(USER ","
         "{\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"id\": \"123456789\", \"type\": \"function\","
         "    \"function\": {\"name\": \"" TOOL_NAME "\", \"arguments\": {\"key\": \"value\"}}}]},"
         "{\"role\": \"tool\", \"tool_call_id\": \"123456789\", \"name\": \"" TOOL_NAME "\", \"content\": \"Done\"}") "}";
// clang-format on

typedef struct {
    const cria_chat_format *format;
    cria_rendering latest;
    cria_error error; /* The latest. */
    bool out_of_memory, past_limit;
} trials;

/* Whether the template renders these variables, with the sought text in the result. */
static bool shows_sought_text(trials *t, const char *variables_text) {
    cria_rendering_deinit(&t->latest);
    if (t->past_limit) return false; /* Reaching a limit takes a second, and once is enough. */
    json_t *variables = NULL;
    cria_status status = cria_json_parse(cria_str_of(variables_text), &variables, NULL);
    if (status == CRIA_OK) status = cria_chat_format_render(t->format, variables, &t->latest, &t->error);
    json_decref(variables);
    t->out_of_memory |= status == CRIA_ERR_NO_MEMORY;
    t->past_limit = status == CRIA_ERR_LIMIT;
    return status == CRIA_OK && cria_str_find(cria_buffer_view(&t->latest.text), cria_str_of(SOUGHT)) != SIZE_MAX;
}

/* The syntax in which `text` calls the trial's tool, or NULL. */
static const cria_call_syntax *find_call_syntax(cria_str text) {
    enum { MAX_SEARCHED_BYTES = 1 << 16 }; /* The call is near the end. */
    static const char *const first_keys[] = {
        [CRIA_ARGUMENTS_JSON] = "{~\"key\":",
        [CRIA_ARGUMENTS_TAGGED] = (CRIA_TAGGED_KEY_OPEN "key" CRIA_TAGGED_KEY_CLOSE),
        [CRIA_ARGUMENTS_BARE] = ("{key:" CRIA_BARE_QUOTE),
    };
    cria_tool tool = {.name = CRIA_STR(TOOL_NAME)};
    for (const cria_call_syntax *syntax = cria_call_syntaxes; syntax->head; syntax++) {
        for (size_t at = text.len - cria_min(text.len, MAX_SEARCHED_BYTES); at < text.len; at++) {
            cria_match_input input = {
                cria_str_slice(text, at, text.len), true, {&tool, 1}, first_keys[syntax->arguments]};
            if (cria_pattern_match(syntax->head, input).outcome == CRIA_MATCH_YES) return syntax;
        }
    }
    return NULL;
}

static const cria_reasoning_syntax *find_reasoning_syntax(cria_str source) {
    for (const cria_reasoning_syntax *syntax = cria_reasoning_syntaxes; syntax->clue; syntax++)
        if (cria_str_find(source, cria_str_of(syntax->clue)) != SIZE_MAX) return syntax;
    return NULL;
}

cria_status cria_chat_format_init(cria_chat_format *format, cria_str source, const cria_tokenizer *tokenizer,
                                  cria_error *err) {
    *format = (cria_chat_format){.tokenizer = tokenizer, .source = source};
    if (cria_template_create(source, &format->template, &format->problem) == CRIA_ERR_NO_MEMORY)
        return cria_no_memory(err);
    if (!format->template) return CRIA_OK;

    trials t = {.format = format};
    format->reasoning = find_reasoning_syntax(source);
    bool shows_user = shows_sought_text(&t, PLAIN_TRIAL);
    if (t.past_limit) { /* With one short message, so every chat would wait for the same failure. */
        format->problem = t.error;
        cria_template_destroy(format->template);
        format->template = NULL;
    }
    format->needs_tool_list = !shows_user && shows_sought_text(&t, LIST_TRIAL);
    format->shows_first_system = shows_sought_text(&t, FIRST_SYSTEM_TRIAL);
    format->shows_later_system = shows_sought_text(&t, LATER_SYSTEM_TRIAL);
    if (shows_sought_text(&t, TOOL_TRIAL)) format->calls = find_call_syntax(cria_buffer_view(&t.latest.text));
    cria_rendering_deinit(&t.latest);
    return t.out_of_memory ? cria_no_memory(err) : CRIA_OK;
}

void cria_chat_format_deinit(cria_chat_format *format) {
    cria_template_destroy(format->template);
}

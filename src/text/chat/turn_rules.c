/* The grammar of a whole turn: free reasoning, then content or calls as the request allows. */
#include "text/chat/chat.h"

#include "base/span.h"
#include "text/chat/edit.h"
#include "text/grammar/settle.h"

typedef struct {
    const cria_chat *chat;
    cria_rules *rules;
    cria_arena arena;
    bool failed; /* Memory ran out. */
} composer;

static cria_rule markup(const composer *c, const char *pattern) {
    return cria_pattern_rule(c->rules, pattern, cria_str_of(""));
}

static cria_rule optional(const composer *c, const char *pattern) {
    return cria_rule_optional(c->rules, markup(c, pattern));
}

/* What templates put between the parts of a turn. */
static cria_rule gap(const composer *c) {
    return markup(c, "(\n\n;\n; ;)");
}

/* ---- Calls ---- */

static cria_status calls_rule(composer *c, bool is_parallel, cria_rule *out, cria_error *err) {
    const cria_call_syntax *syntax = &c->chat->calls;
    cria_tool_span tools = c->chat->tools.callable;
    is_parallel &= syntax->next_head != NULL;
    cria_rule *firsts = cria_arena_alloc(&c->arena, 2 * tools.len, sizeof *firsts);
    if (!firsts) return cria_no_memory(err);
    cria_rule *nexts = firsts + tools.len;
    for (size_t i = 0; i < tools.len; i++) {
        cria_str name = tools.data[i].name;
        cria_rule arguments;
        CRIA_TRY(cria_chat_arguments_rule(c->rules, &syntax->arguments, &tools.data[i], &arguments, err));
        firsts[i] = CRIA_SEQUENCE(c->rules, cria_pattern_rule(c->rules, syntax->head, name), arguments);
        if (is_parallel)
            nexts[i] = CRIA_SEQUENCE(c->rules, cria_pattern_rule(c->rules, syntax->next_head, name), arguments);
    }
    cria_rule tail = markup(c, syntax->tail), more = CRIA_RULE_EMPTY;
    if (is_parallel)
        more = cria_rule_repeat(c->rules, CRIA_SEQUENCE(c->rules, cria_rule_choice(c->rules, nexts, tools.len), tail),
                                0, CRIA_UNLIMITED);
    /* A model that wrote whitespace and meant to stop must not be forced into another call. One that wants a further
     * call and may not make it would pad with all the whitespace that it is allowed. */
    cria_rule end = CRIA_SEQUENCE(c->rules, markup(c, syntax->end), markup(c, is_parallel ? "(\n\n;~)" : "(\n\n;\n;)"));
    *out = CRIA_SEQUENCE(c->rules, cria_rule_choice(c->rules, firsts, tools.len), tail, more, end);
    return CRIA_OK;
}

/* ---- Free text ---- */

/* Free text never holds control tokens, so markup that has one needs no watching for. */
static bool is_plain(const char *pattern) {
    return pattern && !strchr(pattern, CRIA_CONTROL_BEGIN);
}

static cria_str spelled(composer *c, const char *pattern, cria_str tool_name) {
    const char *text = cria_pattern_spell(&c->arena, pattern, tool_name);
    c->failed |= !text;
    return cria_str_of(text);
}

static cria_rule text_until(composer *c, const char *tag) {
    cria_str marker = spelled(c, tag, cria_str_of(""));
    return cria_rule_text_without(c->rules, (cria_str_span){&marker, is_plain(tag) && !c->failed});
}

/* Text in which no call begins, not even of a tool that may not be called. */
static cria_rule text_without_calls(composer *c) {
    const json_t *tools = c->chat->tools.declared;
    cria_str *markers = cria_arena_alloc(&c->arena, CRIA_MAX_CALL_TRIGGERS * json_array_size(tools), sizeof *markers);
    c->failed |= !markers;
    size_t n_markers = 0;
    for (size_t t = 0; markers && t < CRIA_MAX_CALL_TRIGGERS; t++) {
        const char *trigger = c->chat->calls.triggers[t];
        if (!is_plain(trigger)) continue;
        if (!strchr(trigger, '$')) markers[n_markers++] = spelled(c, trigger, cria_str_of(""));
        for (size_t i = 0; strchr(trigger, '$') && i < json_array_size(tools); i++)
            markers[n_markers++] =
                spelled(c, trigger, cria_json_text_at(json_object_get(json_array_get(tools, i), "function"), "name"));
    }
    return cria_rule_text_without(c->rules, (cria_str_span){markers, c->failed ? 0 : n_markers});
}

/* ---- The turn ---- */

/* What follows reasoning. `calls` is CRIA_RULE_NOTHING if none may be made. */
static cria_rule answer_rule(composer *c, bool has_response, cria_rule response, cria_rule calls) {
    const cria_reasoning_syntax *syntax = &c->chat->reasoning;
    bool is_open = c->chat->stage == CRIA_IN_CONTENT, is_required = c->chat->tool_choice == CRIA_TOOL_CHOICE_REQUIRED;
    cria_rule text = text_without_calls(c);

    /* Where a call or a format is demanded, a model that could talk first might never get to it. */
    cria_rule remark = is_required || has_response ? CRIA_RULE_EMPTY : text;
    if (syntax->answer) {
        cria_rule rest = CRIA_SEQUENCE(c->rules, remark, markup(c, syntax->close), markup(c, syntax->resume));
        cria_rule opener = markup(c, syntax->aside ? syntax->aside : syntax->answer);
        cria_rule aside = remark == CRIA_RULE_EMPTY ? remark : CRIA_SEQUENCE(c->rules, opener, rest);
        remark = is_open ? rest : cria_rule_optional(c->rules, aside);
    }
    const cria_content_syntax *tags = &c->chat->content;
    cria_rule open = optional(c, is_open ? NULL : tags->open), close = optional(c, tags->close);
    cria_rule content = CRIA_SEQUENCE(c->rules, markup(c, is_open ? NULL : syntax->answer), open,
                                      has_response ? response : text, close);
    if (!syntax->answer) remark = CRIA_SEQUENCE(c->rules, open, remark, close);
    cria_rule calling = CRIA_SEQUENCE(c->rules, remark, gap(c), calls);
    cria_rule ending = tags->ending ? CRIA_SEQUENCE(c->rules, markup(c, tags->ending), gap(c)) : CRIA_RULE_EMPTY;
    return CRIA_SEQUENCE(c->rules, CRIA_CHOICE(c->rules, is_required ? CRIA_RULE_NOTHING : content, calling),
                         cria_rule_optional(c->rules, ending));
}

static cria_rule turn_rule(composer *c, cria_rule answer, cria_rule calls) {
    const cria_reasoning_syntax *syntax = &c->chat->reasoning;
    if (c->chat->stage > CRIA_IN_REASONING) return answer;
    cria_rule closed = CRIA_SEQUENCE(c->rules, markup(c, syntax->close), markup(c, syntax->resume), answer);
    /* Models sometimes make their calls without closing their reasoning. */
    cria_rule ending = syntax->answer ? closed : CRIA_CHOICE(c->rules, closed, calls);
    cria_rule thinking = CRIA_SEQUENCE(c->rules, text_until(c, syntax->close), ending);
    if (c->chat->stage == CRIA_IN_REASONING) return thinking;
    cria_rule reasoned = CRIA_SEQUENCE(c->rules, markup(c, syntax->open), thinking);
    if (syntax->answer) return CRIA_CHOICE(c->rules, reasoned, answer);
    return CRIA_CHOICE(c->rules, CRIA_SEQUENCE(c->rules, gap(c), CRIA_CHOICE(c->rules, reasoned, closed)), answer);
}

static cria_status response_rule(composer *c, const cria_chat_options *options, cria_rule *out, cria_error *err) {
    if (c->chat->stage == CRIA_IN_CONTENT)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                         "a message that is continued cannot be held to a schema or a grammar");
    if (options->response_gbnf.len) {
        *out = cria_rule_gbnf(c->rules, options->response_gbnf);
        return CRIA_OK;
    }
    json_t *schema;
    cria_status status = cria_json_parse(options->response_schema, &schema, err);
    if (status != CRIA_OK) {
        cria_error_prefix(err, "response_format");
        return status;
    }
    *out = cria_rule_schema(c->rules, schema, (cria_schema_options){.name = "response_format"});
    json_decref(schema);
    if (!cria_rule_has_no_match(c->rules, *out)) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID, "response_format is unsatisfiable: no value can match it");
}

static cria_status compose(composer *c, const cria_chat_options *options, bool has_response, cria_grammar **out,
                           cria_error *err) {
    cria_rule response = CRIA_RULE_NOTHING, calls = CRIA_RULE_NOTHING;
    if (has_response) CRIA_TRY(response_rule(c, options, &response, err));
    if (c->chat->tool_choice != CRIA_TOOL_CHOICE_NONE)
        CRIA_TRY(calls_rule(c, options->parallel_tool_calls, &calls, err));
    cria_rule turn = turn_rule(c, answer_rule(c, has_response, response, calls), calls);
    return c->failed ? cria_no_memory(err) : cria_rules_finish(c->rules, turn, out, err);
}

cria_status cria_chat_constrain(cria_chat *chat, cria_vocabulary *vocabulary, const cria_chat_options *options,
                                cria_error *err) {
    bool has_response = options->response_schema.len || options->response_gbnf.len;
    if (!has_response && !chat->tools.declared) return CRIA_OK;
    composer c = {.chat = chat};
    CRIA_TRY(cria_rules_create(vocabulary, &c.rules, err));
    cria_status status = compose(&c, options, has_response, &chat->grammar, err);
    cria_rules_destroy(c.rules);
    cria_arena_deinit(&c.arena);
    return status;
}

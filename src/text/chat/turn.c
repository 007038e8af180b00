#include "text/chat/turn.h"

static cria_scanner scanner_for(const cria_turn_parser *p, cria_str text, bool is_whole) {
    cria_tool_span tools = p->chat->tools.callable;
    if (p->chat->tool_choice == CRIA_TOOL_CHOICE_NONE) tools.len = 0;
    return (cria_scanner){.input = {.text = text, .is_whole = is_whole, .tools = tools}};
}

/* ---- Reasoning and content ---- */

static bool is_reasoning(const cria_turn_parser *p) {
    return p->state == CRIA_READING_REASONING || p->state == CRIA_READING_DRAFT;
}

static cria_delta_kind kind_of_text(const cria_turn_parser *p) {
    return is_reasoning(p) && !p->chat->inlines_reasoning ? CRIA_DELTA_REASONING : CRIA_DELTA_CONTENT;
}

static void release_blanks(cria_turn_parser *p) {
    cria_transcript_add(&p->out, kind_of_text(p), cria_buffer_view(&p->blanks));
    cria_buffer_truncate(&p->blanks, 0);
}

static void take_text(cria_turn_parser *p, cria_scanner *s) {
    cria_str byte = cria_scanner_take(s);
    if (byte.len == 0 || (p->skips_newlines && byte.data[0] == '\n')) return;
    p->skips_newlines = false;
    bool tag_may_follow = is_reasoning(p) || s->input.tools.len || p->chat->content.close;
    if (tag_may_follow && cria_is_blank(byte.data[0])) {
        cria_buffer_append(&p->blanks, byte);
        return;
    }
    p->has_content |= !is_reasoning(p) && !cria_is_blank(byte.data[0]);
    release_blanks(p);
    cria_transcript_add(&p->out, kind_of_text(p), byte);
}

/* Enters or leaves reasoning at one of its tags. */
static void pass_tag(cria_turn_parser *p, cria_turn_state next) {
    const cria_reasoning_syntax *tags = p->chat->format->reasoning;
    if (p->chat->inlines_reasoning) {
        release_blanks(p);
        cria_transcript_add(&p->out, CRIA_DELTA_CONTENT,
                            cria_str_of(next == CRIA_READING_REASONING ? tags->open : tags->close));
    }
    cria_buffer_truncate(&p->blanks, 0);
    p->skips_newlines = !p->chat->inlines_reasoning;
    p->state = next;
}

/* ---- Calls ---- */

/* Whether a call begins here: a head, and then the bracket that its style of arguments begins with. */
static bool sees_call(const cria_turn_parser *p, cria_scanner *s, const char *head, size_t *head_len) {
    s->input.then = cria_argument_bracket(p->chat->calls.arguments.style);
    bool found = s->input.tools.len && cria_scanner_sees(s, head, head_len);
    s->input.then = NULL;
    return found;
}

static bool accept_call(cria_turn_parser *p, cria_scanner *s, const char *head) {
    size_t head_len;
    if (!sees_call(p, s, head, &head_len)) return false;
    cria_scanner_skip(s, head_len);
    cria_buffer_truncate(&p->blanks, 0);
    cria_transcript_add(&p->out, CRIA_DELTA_TOOL_CALL, s->tool->name);
    cria_argument_reader_begin(&p->arguments, s->tool);
    p->state = CRIA_READING_ARGUMENTS;
    return true;
}

/* ---- Steps ---- */

static void step_start(cria_turn_parser *p, cria_scanner *s) {
    cria_scanner ahead = *s;
    if (cria_scanner_accept(&ahead, "~") && cria_scanner_accept(&ahead, p->chat->reasoning.open)) {
        *s = ahead;
        pass_tag(p, CRIA_READING_REASONING);
        return;
    }
    /* Some models close reasoning that they never opened, to say that they need none. */
    if (!p->chat->reasoning.answer && cria_scanner_accept(&ahead, p->chat->reasoning.close)) {
        *s = ahead;
        p->skips_newlines = true;
    }
    s->is_waiting = ahead.is_waiting;
    if (!s->is_waiting) p->state = CRIA_READING_CONTENT;
}

static void step_reasoning(cria_turn_parser *p, cria_scanner *s) {
    size_t head_len;
    if (cria_scanner_accept(s, p->chat->reasoning.close))
        pass_tag(p, CRIA_READING_CONTENT);
    else if (sees_call(p, s, p->chat->calls.head, &head_len))
        p->state = CRIA_READING_DRAFT;
    else
        take_text(p, s);
}

static void take_all_as_text(cria_turn_parser *p, cria_str text) {
    for (cria_scanner s = scanner_for(p, text, true); s.input.text.len;) take_text(p, &s);
}

static void step_draft(cria_turn_parser *p, cria_scanner *s) {
    if (cria_scanner_accept(s, p->chat->reasoning.close)) {
        take_all_as_text(p, cria_buffer_view(&p->draft));
        cria_buffer_truncate(&p->draft, 0);
        pass_tag(p, CRIA_READING_CONTENT);
        return;
    }
    cria_str before = s->input.text;
    cria_scanner_take(s);
    cria_buffer_append(&p->draft, cria_str_slice(before, 0, before.len - s->input.text.len));
}

/* Where every part of a turn has a frame, reasoning can come again, and the other frames are only skipped. */
static bool accept_frame(cria_turn_parser *p, cria_scanner *s) {
    const cria_reasoning_syntax *syntax = &p->chat->reasoning;
    if (!syntax->answer) return false;
    if (cria_scanner_accept(s, syntax->open)) {
        pass_tag(p, CRIA_READING_REASONING);
        return true;
    }
    return cria_scanner_accept(s, syntax->answer) || cria_scanner_accept(s, syntax->aside) ||
           cria_scanner_accept(s, syntax->close) || cria_scanner_accept(s, syntax->resume);
}

static bool accept_content_markup(cria_turn_parser *p, cria_scanner *s) {
    const cria_content_syntax *syntax = &p->chat->content;
    bool opens = !p->has_content && cria_scanner_accept(s, syntax->open);
    if (!opens && !cria_scanner_accept(s, syntax->close) && !cria_scanner_accept(s, syntax->ending)) return false;
    if (!p->chat->inlines_reasoning || !opens) cria_buffer_truncate(&p->blanks, 0);
    p->has_content |= opens;
    p->skips_newlines = true;
    return true;
}

static void step_in_calls(cria_turn_parser *p, cria_scanner *s) {
    const cria_call_syntax *calls = &p->chat->calls;
    if (p->state == CRIA_READING_ARGUMENTS) {
        cria_argument_reader_step(&p->arguments, s);
        if (p->arguments.state == CRIA_AT_END) p->state = calls->tail ? CRIA_READING_TAIL : CRIA_READING_AFTER_CALL;
    } else if (p->state == CRIA_READING_TAIL) {
        cria_scanner_accept(s, calls->tail);
        if (!s->is_waiting) p->state = CRIA_READING_AFTER_CALL;
    } else if (!accept_call(p, s, calls->next_head) && !cria_scanner_accept(s, calls->end) && !s->is_waiting) {
        p->skips_newlines = true;
        p->state = CRIA_READING_CONTENT;
    }
}

static void step(cria_turn_parser *p, cria_scanner *s) {
    bool is_whole = s->input.is_whole;
    switch (p->state) {
    case CRIA_READING_START: step_start(p, s); break;
    case CRIA_READING_REASONING: step_reasoning(p, s); break;
    case CRIA_READING_DRAFT: step_draft(p, s); break;
    case CRIA_READING_CONTENT:
        if (!accept_call(p, s, p->chat->calls.head) && !accept_frame(p, s) && !accept_content_markup(p, s))
            take_text(p, s);
        break;
    default:
        /* Markup that was cut short stays undecided: it is neither content nor the end of the arguments. */
        s->input.is_whole = false;
        step_in_calls(p, s);
        s->input.is_whole = is_whole;
    }
}

static size_t run(cria_turn_parser *p, cria_scanner s) {
    size_t len = s.input.text.len;
    while (s.input.text.len && !s.is_waiting && !p->out.failed) step(p, &s);
    if (p->blanks.failed || p->draft.failed) p->out.failed = true;
    return len - s.input.text.len;
}

/* ---- Calls that end a turn whose reasoning was never closed ---- */

/* No grammar binds reasoning, so what looks like a call in it may hold anything. */
static bool has_json_arguments(cria_transcript *out) {
    cria_status status = cria_transcript_publish(out) ? CRIA_OK : CRIA_ERR_NO_MEMORY;
    for (size_t i = 0; i < out->message.n_calls && status == CRIA_OK; i++) {
        json_t *arguments;
        status = cria_json_parse(out->message.calls[i].arguments, &arguments, NULL);
        json_decref(arguments);
    }
    out->failed |= status == CRIA_ERR_NO_MEMORY;
    return status == CRIA_OK;
}

static bool is_only_whole_calls(cria_turn_parser *p, cria_str text) {
    cria_turn_parser trial;
    cria_turn_parser_init(&trial, p->chat);
    trial.state = CRIA_READING_CONTENT;
    cria_str rest = cria_str_slice(text, run(&trial, scanner_for(p, text, true)), text.len);
    bool used_all = cria_pattern_match("~", (cria_match_input){.text = rest, .is_whole = true}).len == rest.len;
    bool is_whole = trial.state == CRIA_READING_AFTER_CALL || trial.state == CRIA_READING_CONTENT;
    bool verdict = used_all && is_whole && trial.out.content.len == 0 && has_json_arguments(&trial.out);
    p->out.failed |= trial.out.failed;
    cria_turn_parser_deinit(&trial);
    return verdict;
}

/* The offset of those calls in the draft, or its length. */
static size_t find_final_calls(cria_turn_parser *p, cria_str draft) {
    enum { MAX_TRIALS = 64 }; /* Each reads the rest of the draft. */
    cria_scanner s = scanner_for(p, draft, true);
    for (size_t n_trials = 0, head_len; s.input.text.len && n_trials < MAX_TRIALS; cria_scanner_take(&s)) {
        if (!sees_call(p, &s, p->chat->calls.head, &head_len)) continue;
        if (is_only_whole_calls(p, s.input.text)) return draft.len - s.input.text.len;
        n_trials++;
    }
    return draft.len;
}

static void settle_draft(cria_turn_parser *p, bool was_ended) {
    cria_str draft = cria_buffer_view(&p->draft);
    size_t calls_at = was_ended ? find_final_calls(p, draft) : draft.len;
    take_all_as_text(p, cria_str_slice(draft, 0, calls_at));
    if (calls_at == draft.len) return;
    pass_tag(p, CRIA_READING_CONTENT);
    run(p, scanner_for(p, cria_str_slice(draft, calls_at, draft.len), true));
}

/* ---- A whole turn ---- */

void cria_turn_parser_init(cria_turn_parser *parser, const cria_chat *chat) {
    *parser = (cria_turn_parser){
        .chat = chat,
        .state = chat->stage == CRIA_BEFORE_REASONING ? CRIA_READING_START
                 : chat->stage == CRIA_IN_REASONING   ? CRIA_READING_REASONING
                                                      : CRIA_READING_CONTENT,
        .has_content = chat->stage == CRIA_IN_CONTENT,
        .arguments = {.syntax = &chat->calls.arguments, .readings.out = &parser->out},
    };
    if (chat->inlines_reasoning) cria_buffer_append(&parser->blanks, chat->opening);
}

void cria_turn_parser_deinit(cria_turn_parser *parser) {
    cria_transcript_deinit(&parser->out);
    cria_argument_reader_deinit(&parser->arguments);
    cria_buffer_deinit(&parser->blanks);
    cria_buffer_deinit(&parser->draft);
}

size_t cria_turn_parser_read(cria_turn_parser *parser, cria_str text) {
    return run(parser, scanner_for(parser, text, false));
}

void cria_turn_parser_finish(cria_turn_parser *parser, cria_str text, bool was_ended) {
    run(parser, scanner_for(parser, text, true));
    if (parser->state == CRIA_READING_DRAFT) settle_draft(parser, was_ended);
    cria_readings_settle(&parser->arguments.readings);
    if (parser->out.calls.len == 0) release_blanks(parser);
}

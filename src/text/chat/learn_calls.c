/* The markup of calls, and the markup around content, which shows where the two kinds of turn differ. */
#include "text/chat/learn.h"

#include "text/chat/pattern.h"

/* The keys are in alphabetical order, since some templates sort them. */
#define ARGUMENTS                                                                                                      \
    "\"key_a\": \"value-a\", \"key_b\": 90817, \"key_c\": [\"value-c\"], \"key_d\": \"value<d\", \"key_e\": "          \
    "\"value-e\""
#define CALL CRIA_TRIAL_CALL(CRIA_TRIAL_ID, ARGUMENTS)
#define LONG_ID "call_" CRIA_TRIAL_ID "_longer"
#define CALLING(calls) CRIA_TRIAL_TURN("\"content\": \"\", \"tool_calls\": [" calls "]")

// clang-format off
static const char WITH_RESULT[] = CRIA_TRIAL(
    ", {\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [" CALL "]},"
    "  {\"role\": \"tool\", \"tool_call_id\": \"" CRIA_TRIAL_ID "\", \"name\": \"" CRIA_TRIAL_TOOL "\","
    "   \"content\": \"trial-result\"}", "true");
// clang-format on

/* A turn of calls, cut at its arguments. */
typedef struct {
    cria_str opening, closing; /* The arguments' own text, before their first key and after their last value. */
    cria_str head;             /* From the start of what the model writes to the first arguments. */
    cria_str link;             /* From there on, between two calls' arguments. Empty if there is one call. */
    cria_str rest;             /* After the last arguments. */
} outline;

static const char *verbatim(cria_lesson *lesson, cria_str text) {
    return cria_lesson_pattern(lesson, text, CRIA_VERBATIM);
}

static const char *joined(cria_lesson *lesson, const char *a, const char *b, const char *c) {
    return cria_lesson_keep(lesson, cria_arena_printf(lesson->arena, "%s%s%s", a, b, c));
}

/* ---- Arguments ---- */

/* Tags that name a value's type, such as type="number", stand for every type but strings. */
static const char *any_type(cria_lesson *lesson, cria_str tags) {
    const char *word = cria_excerpt_has(tags, "number") ? "number" : "integer";
    if (!cria_excerpt_has(tags, word)) return verbatim(lesson, tags);
    return joined(lesson, verbatim(lesson, cria_excerpt_before(tags, word)),
                  "(number;integer;boolean;array;object;null)", verbatim(lesson, cria_excerpt_after(tags, word)));
}

/* `string` and `number` are what stands before and after a value of each type. */
static void learn_value_tags(cria_lesson *lesson, cria_str turn, const cria_str string[2], const cria_str number[2],
                             cria_argument_syntax *syntax) {
    syntax->has_raw_strings = cria_str_equal(string[0], number[0]) && cria_str_equal(string[1], number[1]);
    syntax->has_python_values = cria_excerpt_has(turn, "['value-c']");
    syntax->value_open = syntax->has_raw_strings ? verbatim(lesson, number[0]) : any_type(lesson, number[0]);
    syntax->value_close = verbatim(lesson, number[1]);
    bool is_json = cria_str_is(cria_excerpt_without_start(string[0], number[0]), "\"") &&
                   cria_str_is(cria_excerpt_without_end(string[1], number[1]), "\"");
    if (!syntax->has_raw_strings && !is_json) {
        syntax->string_open = verbatim(lesson, string[0]);
        syntax->string_close = verbatim(lesson, string[1]);
    } else if (cria_excerpt_has(turn, "<![CDATA[value<d]]>")) {
        syntax->string_open = joined(lesson, syntax->value_open, "<![CDATA[", "");
        syntax->string_close = joined(lesson, "]]>", syntax->value_close, "");
    }
}

static bool learn_tags(cria_lesson *lesson, cria_str turn, cria_argument_syntax *syntax, outline *o) {
    cria_str after_string = cria_excerpt_between(turn, "value-a", "key_b");
    cria_str after_number = cria_excerpt_between(turn, "90817", "key_c");
    o->closing = cria_excerpt_shared_start(lesson->tokenizer, after_string, cria_excerpt_after(turn, "value-e"));
    if (cria_excerpt_trim(o->closing).len) o->closing = cria_excerpt_trim_end(o->closing);
    cria_str to_next_key = cria_excerpt_without_start(after_string, o->closing);
    o->opening = cria_excerpt_shared_end(lesson->tokenizer, to_next_key, cria_excerpt_before(turn, "key_a"));

    cria_str string[] = {cria_excerpt_between(turn, "key_a", "value-a"), o->closing};
    cria_str number[] = {cria_excerpt_between(turn, "key_b", "90817"),
                         cria_excerpt_without_end(after_number, to_next_key)};
    bool shows_json = cria_excerpt_has(turn, "[\"value-c\"]") || cria_excerpt_has(turn, "['value-c']");
    if (!string[0].len || !string[1].len || !number[0].len || !number[1].len || !shows_json ||
        !cria_str_ends_with(after_number, to_next_key) || !cria_excerpt_has(turn, "value<d"))
        return false;
    syntax->style = CRIA_ARGUMENTS_TAGGED;
    bool opens_keys = cria_excerpt_trim(o->opening).len > 0;
    syntax->key_open = cria_lesson_pattern(lesson, o->opening, opens_keys ? CRIA_ANY_WHITESPACE : CRIA_VERBATIM);
    syntax->separator = verbatim(lesson, cria_excerpt_without_end(to_next_key, o->opening));
    learn_value_tags(lesson, turn, string, number, syntax);
    return true;
}

static bool learn_elements(cria_lesson *lesson, cria_str turn, cria_argument_syntax *syntax, outline *o) {
    cria_str tag_end = cria_excerpt_between(turn, "key_a", "value-a"), rest = cria_excerpt_after(turn, "value-a");
    cria_str closer = cria_excerpt_before(rest, "key_a"), after_last = cria_excerpt_after(turn, "value-e");
    o->opening = cria_excerpt_without_start(cria_excerpt_between(rest, "key_a", "key_b"), tag_end);
    o->closing = cria_str_slice(after_last, 0, cria_min(after_last.len, closer.len + strlen("key_e") + tag_end.len));
    cria_str item_tag = cria_excerpt_without_start(cria_excerpt_between(turn, "key_c", "value-c"), tag_end);
    cria_str item_key = cria_excerpt_without_end(cria_excerpt_without_start(item_tag, o->opening), tag_end);
    if (!tag_end.len || !closer.len || !cria_excerpt_trim(o->opening).len || !item_key.len ||
        item_tag.len != o->opening.len + item_key.len + tag_end.len || !cria_excerpt_has(turn, "value<d"))
        return false;
    *syntax = (cria_argument_syntax){.style = CRIA_ARGUMENTS_NESTED,
                                     .key_open = verbatim(lesson, o->opening),
                                     .value_open = verbatim(lesson, tag_end),
                                     .value_close = verbatim(lesson, closer),
                                     .item_key = cria_lesson_keep(lesson, cria_arena_strdup(lesson->arena, item_key)),
                                     .has_raw_strings = true};
    return true;
}

static bool matches_whole(const char *pattern, cria_str text) {
    cria_match match = cria_pattern_match(pattern, (cria_match_input){.text = text, .is_whole = true});
    return match.outcome == CRIA_MATCH_YES && match.len == text.len;
}

/* Whether the arguments are between these brackets, with text that fits `gap` after the first. */
static bool find_brackets(cria_str turn, const char *open, const char *gap, const char *close, outline *o) {
    cria_str before = cria_excerpt_before(turn, "key_a"), after = cria_excerpt_after(turn, "value-e");
    cria_str inside = cria_excerpt_after_last(before, open);
    if (!cria_excerpt_has(before, open) || !cria_excerpt_has(after, close) || !matches_whole(gap, inside)) return false;
    o->opening = cria_str_slice(before, before.len - inside.len - 1, before.len);
    o->closing = cria_str_slice(after, 0, cria_excerpt_before(after, close).len + 1);
    return true;
}

static bool learn_arguments(cria_lesson *lesson, cria_str turn, cria_argument_syntax *syntax, outline *o) {
    cria_str binder = cria_excerpt_between(turn, "key_a", "value-a"), quote = cria_excerpt_after(binder, ":");
    if (matches_whole("\"~:~\"", binder) && find_brackets(turn, "{", "~\"", "}", o)) {
        syntax->style = CRIA_ARGUMENTS_JSON;
    } else if (matches_whole("=(\";')", binder) && find_brackets(turn, "(", "~", ")", o)) {
        syntax->style = CRIA_ARGUMENTS_PYTHON;
    } else if (quote.len && binder.data[0] == ':' && quote.data[0] != ' ' && find_brackets(turn, "{", "", "}", o)) {
        syntax->style = CRIA_ARGUMENTS_BARE;
        syntax->quote = verbatim(lesson, quote);
    } else if (cria_excerpt_has(cria_excerpt_between(turn, "value-a", "key_b"), "key_a")) {
        return learn_elements(lesson, turn, syntax, o);
    } else {
        return learn_tags(lesson, turn, syntax, o);
    }
    return true;
}

/* ---- Where a turn's own text begins and ends ---- */

/* What the model writes of `start`, the start of one kind of turn, after any reasoning. `other` is the other kind's. */
static cria_str written_part(const cria_lesson *lesson, cria_str start, cria_str other) {
    bool follows_prompt = lesson->prompt.len && cria_str_starts_with(start, lesson->prompt);
    start = cria_excerpt_without_start(
        start, follows_prompt ? lesson->prompt : cria_excerpt_shared_start(lesson->tokenizer, start, other));
    const cria_reasoning_syntax *tags = lesson->reasoning;
    if (tags && cria_excerpt_has(start, tags->close)) return cria_excerpt_after(start, tags->close);
    return tags && cria_excerpt_has(start, tags->open) ? cria_excerpt_after(start, tags->open) : start;
}

static bool begins_with_tag(cria_str text) {
    enum { SHORTEST_TAG = 3 };
    if (text.len < SHORTEST_TAG) return false;
    return strchr("<]", text.data[0]) || (uint8_t)text.data[0] >= 0x80 ||
           (text.data[0] == '[' && !strchr("{\" \n", text.data[1]));
}

static void keep_if_new(cria_lesson *lesson, const char **pattern, cria_str text) {
    if (text.len && !*pattern) *pattern = verbatim(lesson, text);
}

/* Leaves in the outline only what belongs to the calls. */
static void learn_content(cria_lesson *lesson, outline *o, cria_content_syntax *content) {
    cria_str start = cria_excerpt_before(lesson->answer, CRIA_TRIAL_CONTENT);
    cria_str rest = cria_excerpt_after(lesson->answer, CRIA_TRIAL_CONTENT);
    cria_str open = cria_excerpt_trim_start(written_part(lesson, start, o->head));
    cria_str shared = cria_excerpt_shared_end(lesson->tokenizer, rest, o->rest);
    cria_str written = cria_excerpt_until_stop(lesson->tokenizer, rest);
    size_t own_len = cria_min(rest.len - shared.len, written.len);
    cria_str close = cria_excerpt_trim(cria_str_slice(written, 0, own_len));
    cria_str ending = cria_excerpt_trim(cria_str_slice(written, own_len, written.len));

    o->head = cria_excerpt_without_start(cria_excerpt_without_start(written_part(lesson, o->head, start), open), close);
    o->rest = cria_excerpt_until_stop(lesson->tokenizer, cria_excerpt_without_end(o->rest, shared));
    if (!lesson->reasoning || !lesson->reasoning->answer) keep_if_new(lesson, &content->open, open);
    if (begins_with_tag(close)) keep_if_new(lesson, &content->close, close);
    if (begins_with_tag(ending)) keep_if_new(lesson, &content->ending, ending);
}

/* ---- Calls ---- */

/* A head's first tag. If it has none, nothing less than the whole head sets a call apart from prose. */
static const char *trigger_of(cria_lesson *lesson, const cria_call_syntax *syntax, bool has_tag) {
    const char *head = syntax->head;
    size_t len = 0;
    while (head[len] && !strchr(has_tag ? "$~@%" : "@%", head[len])) {
        len += head[len] == '\\' ? 2 : 1;
        if (has_tag && len > 1 && head[len - 1] == (head[0] == '[' ? ']' : '>') && head[len] != head[len - 1]) break;
    }
    const char *start = cria_lesson_keep(lesson, cria_arena_strdup(lesson->arena, (cria_str){head, len}));
    const char *bracket = has_tag || head[len] ? NULL : cria_argument_bracket(syntax->arguments.style);
    return joined(lesson, start, bracket ? bracket : "", "");
}

static void learn_markup(cria_lesson *lesson, const outline *o, cria_call_syntax *syntax) {
    cria_str head = cria_excerpt_trim_start(o->head), tail = cria_excerpt_trim_end(o->rest);
    bool has_tag = begins_with_tag(cria_excerpt_before(head, CRIA_TRIAL_TOOL));
    syntax->head = cria_lesson_pattern(lesson, head, has_tag ? CRIA_ANY_WHITESPACE : CRIA_ANY_CALL);
    syntax->triggers[0] = trigger_of(lesson, syntax, has_tag);
    if (o->link.len) {
        tail = cria_excerpt_trim_end(cria_excerpt_shared_start(lesson->tokenizer, tail, o->link));
        cria_str next_head = cria_excerpt_without_start(o->link, tail);
        cria_str end = cria_excerpt_trim_end(cria_excerpt_without_start(o->rest, tail));
        syntax->next_head = cria_lesson_pattern(lesson, next_head, CRIA_ANY_WHITESPACE);
        if (end.len) syntax->end = cria_lesson_pattern(lesson, end, CRIA_ANY_WHITESPACE);
        /* The prompt ends with what opens a call, so the model writes that itself only after content. */
        const char *opener = verbatim(lesson, cria_excerpt_before(next_head, CRIA_TRIAL_TOOL));
        if (syntax->head[0] == '$') syntax->head = joined(lesson, joined(lesson, "(", opener, ";)"), syntax->head, "");
    }
    if (tail.len) syntax->tail = cria_lesson_pattern(lesson, tail, CRIA_ANY_WHITESPACE);
    if (cria_argument_bracket(syntax->arguments.style) || !syntax->tail) return;
    syntax->tail = joined(lesson, "(\n;)", syntax->tail, ""); /* DeepSeek V4 leaves a line for no arguments. */
    if (cria_excerpt_trim(o->opening).len == 0 || syntax->arguments.style == CRIA_ARGUMENTS_NESTED)
        syntax->arguments.stop = syntax->tail;
}

/* Mistral's templates refuse ids of any other length than their models write. */
static void learn_id_length(cria_lesson *lesson, cria_call_syntax *syntax) {
    if (cria_trial_shows(lesson->trials, CALLING(CRIA_TRIAL_CALL(LONG_ID, "")), LONG_ID)) return;
    const char **patterns[] = {&syntax->head, &syntax->tail, &syntax->next_head};
    for (size_t i = 0; i < CRIA_COUNT(patterns); i++) {
        char *copy = *patterns[i] ? cria_arena_strdup(lesson->arena, cria_str_of(*patterns[i])) : NULL;
        for (char *at = copy; at && *at; at += *at == '\\' ? 2 : 1)
            if (*at == '@') *at = '#';
        if (*patterns[i]) *patterns[i] = cria_lesson_keep(lesson, copy);
    }
}

static void allow_variations(cria_str head, cria_call_syntax *syntax) {
    cria_tool tool = {.name = CRIA_STR(CRIA_TRIAL_TOOL)};
    for (const cria_call_syntax *row = cria_call_variations; row->head; row++) {
        cria_match_input input = {.text = head, .is_whole = true, .tools = {&tool, 1}};
        bool fits = cria_pattern_match(row->head, input).len == head.len;
        input.text = cria_excerpt_trim_start(head);
        fits |= cria_pattern_match(row->head, input).len == input.text.len;
        if (!fits || row->arguments.style != syntax->arguments.style) continue;
        syntax->head = row->head;
        if (row->tail) syntax->tail = row->tail;
        memcpy(syntax->triggers, row->triggers, sizeof row->triggers);
    }
}

static bool stops_generation(const cria_lesson *lesson, cria_str text) {
    return cria_excerpt_until_stop(lesson->tokenizer, text).len < text.len;
}

static void cut_at_arguments(const cria_lesson *lesson, cria_str turn, outline *o) {
    cria_str after_first = cria_excerpt_without_start(cria_excerpt_after(turn, "value-e"), o->closing);
    o->head = cria_excerpt_without_end(cria_excerpt_before(turn, "key_a"), o->opening);
    o->link = cria_excerpt_without_end(cria_excerpt_before(after_first, "key_a"), o->opening);
    o->rest = cria_excerpt_without_start(cria_excerpt_after_last(turn, "value-e"), o->closing);
    if (stops_generation(lesson, o->link) || !cria_excerpt_has(o->link, CRIA_TRIAL_TOOL)) o->link.len = 0;
}

static cria_str write_example(cria_lesson *lesson, cria_str turn, const outline *o) {
    cria_str parts[] = {cria_excerpt_trim_start(o->head),
                        o->opening,
                        CRIA_STR("key_e"),
                        cria_excerpt_between(turn, "key_a", "value-a"),
                        CRIA_STR("value"),
                        o->closing,
                        o->rest};
    const char *example = "";
    for (size_t i = 0; i < CRIA_COUNT(parts); i++)
        example = cria_lesson_keep(
            lesson, cria_arena_printf(&lesson->trials->texts, "%s%.*s", example, (int)parts[i].len, parts[i].data));
    return cria_str_of(example);
}

void cria_learn_calls(cria_lesson *lesson) {
    cria_str turn = cria_trial_turn(lesson->trials, CALLING(CALL "," CALL));
    if (turn.len == 0) turn = cria_trial_turn(lesson->trials, CALLING(CALL));
    /* Some templates list the tools after the question, with the first key among them. */
    size_t n_skipped = cria_excerpt_shared_start(lesson->tokenizer, turn, lesson->answer).len;
    cria_str calls = cria_excerpt_has(cria_str_slice(turn, 0, n_skipped), "key_a")
                         ? cria_str_slice(turn, n_skipped, turn.len)
                         : turn;
    cria_call_syntax syntax = {0};
    cria_content_syntax content = lesson->content;
    outline o = {0};
    if (!cria_excerpt_has(calls, "value-e") || !learn_arguments(lesson, calls, &syntax.arguments, &o)) return;
    cut_at_arguments(lesson, calls, &o);
    o.head = (cria_str){turn.data, (size_t)(o.head.data + o.head.len - turn.data)};
    learn_content(lesson, &o, &content);
    if (!cria_excerpt_has(o.head, CRIA_TRIAL_TOOL) || stops_generation(lesson, o.head)) return;
    learn_markup(lesson, &o, &syntax);
    if (cria_excerpt_has(calls, CRIA_TRIAL_ID)) learn_id_length(lesson, &syntax);
    allow_variations(o.head, &syntax);
    if (lesson->is_unfit || (!cria_argument_bracket(syntax.arguments.style) && !syntax.tail)) return;
    if (!cria_trial_shows(lesson->trials, WITH_RESULT, "trial-result")) return;
    lesson->content = content;
    lesson->example = write_example(lesson, calls, &o);
    lesson->calls = cria_arena_copy(lesson->arena, &syntax, 1, sizeof syntax);
    lesson->trials->out_of_memory |= !lesson->calls;
}

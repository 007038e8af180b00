/* The tags around reasoning. */
#include "text/chat/learn.h"

#define THOUGHT "trial-thought"
#define THINKS "\"reasoning_content\": \"" THOUGHT "\", \"thinking\": \"" THOUGHT "\", \"reasoning\": \"" THOUGHT "\", "

static const char BEFORE_CONTENT[] = CRIA_TRIAL_TURN(THINKS "\"content\": \"" CRIA_TRIAL_CONTENT "\"");
/* Some templates keep only the reasoning that leads to a call. */
static const char BEFORE_CALL[] =
    CRIA_TRIAL_TURN(THINKS "\"content\": \"\", \"tool_calls\": [" CRIA_TRIAL_CALL(CRIA_TRIAL_ID, "") "]");

enum { MAX_TAG_BYTES = 128 };

static const char *plain(cria_lesson *lesson, cria_str text) {
    return cria_lesson_keep(lesson, cria_arena_strdup(lesson->arena, text));
}

static cria_str opening_tag(const cria_lesson *lesson, cria_str before, cria_str close) {
    cria_str written = cria_excerpt_without_start(before, lesson->prompt);
    if (written.len < before.len && cria_excerpt_trim(written).len) return cria_excerpt_trim(written);
    /* The prompt holds the tag, so only its looks tell it from the turn's header. */
    cria_str open = cria_excerpt_last_piece(before);
    bool is_single_tag = close.data[0] == '<' && !cria_excerpt_has(cria_excerpt_after(close, "<"), "<");
    if (!is_single_tag || !cria_excerpt_has(open, "<")) return open;
    return cria_str_slice(open, open.len - cria_excerpt_after_last(open, "<").len - 1, open.len);
}

/* In a turn of frames, the header that ends the prompt comes again after the reasoning. */
static void learn_frames(cria_lesson *lesson, cria_reasoning_syntax *syntax, cria_str before, cria_str after_close) {
    size_t len = after_close.len;
    while (len && !cria_str_ends_with(lesson->prompt, cria_str_slice(after_close, 0, len))) len--;
    cria_str resume = cria_str_slice(after_close, 0, len), answer = cria_str_slice(after_close, len, after_close.len);
    if (!cria_excerpt_trim(resume).len || !cria_excerpt_trim(answer).len || after_close.len > MAX_TAG_BYTES) return;
    syntax->resume = cria_lesson_pattern(lesson, resume, CRIA_VERBATIM);
    syntax->answer = cria_lesson_pattern(lesson, answer, CRIA_VERBATIM);
    if (cria_str_starts_with(before, lesson->prompt) && before.len > lesson->prompt.len)
        syntax->open = plain(lesson, cria_excerpt_without_start(before, lesson->prompt));
}

/* `next` is the mark that follows the reasoning in this trial. */
static const cria_reasoning_syntax *read_tags(cria_lesson *lesson, const char *trial, const char *next) {
    cria_str turn = cria_trial_turn(lesson->trials, trial), before = cria_excerpt_before(turn, THOUGHT);
    cria_str after = cria_excerpt_trim_start(cria_excerpt_between(turn, THOUGHT, next));
    cria_str close = cria_excerpt_first_piece(after);
    if (close.len == 0 || close.len > MAX_TAG_BYTES) return NULL;
    cria_str open = opening_tag(lesson, before, close);
    if (open.len == 0 || open.len > MAX_TAG_BYTES) return NULL;

    cria_reasoning_syntax syntax = {plain(lesson, open), plain(lesson, close), CRIA_AFTER_REASONING, NULL, NULL};
    /* What the prompt has, and follows with anything but the closing tag, is the turn's header. */
    cria_str in_prompt = cria_excerpt_after_last(lesson->prompt, syntax.open);
    if (in_prompt.len && !cria_excerpt_has(in_prompt, syntax.close)) return NULL;
    if (trial == BEFORE_CONTENT) learn_frames(lesson, &syntax, before, cria_excerpt_without_start(after, close));
    const cria_reasoning_syntax *kept = cria_arena_copy(lesson->arena, &syntax, 1, sizeof syntax);
    lesson->trials->out_of_memory |= !kept;
    return kept;
}

void cria_learn_reasoning(cria_lesson *lesson) {
    const cria_reasoning_syntax *shown = read_tags(lesson, BEFORE_CONTENT, CRIA_TRIAL_CONTENT);
    lesson->reasoning = shown ? shown : read_tags(lesson, BEFORE_CALL, CRIA_TRIAL_TOOL);
    for (const cria_known_reasoning *known = cria_known_reasonings; known->clue; known++) {
        if (!cria_excerpt_has(lesson->trials->format->source, known->clue)) continue;
        if (lesson->reasoning && strcmp(lesson->reasoning->open, known->reasoning.open) != 0) continue;
        lesson->reasoning = &known->reasoning;
        lesson->content = known->content;
        return;
    }
}

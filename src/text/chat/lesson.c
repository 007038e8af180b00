/* What the parts of a lesson share: keeping text, and making patterns of it. */
#include "text/chat/learn.h"

#include "text/chat/pattern.h"

enum { MAX_MARKUP_BYTES = 512 };

const char *cria_lesson_keep(cria_lesson *lesson, const char *made_in_arena) {
    lesson->trials->out_of_memory |= !made_in_arena;
    return made_in_arena ? made_in_arena : "";
}

/* ---- From text to a pattern ---- */

static char byte_at(cria_str text, size_t at) {
    return at < text.len ? text.data[at] : '\0';
}

static bool is_in_word(char byte) {
    return cria_is_alphanumeric(byte) || byte == '_';
}

/* The trials make two calls at most, which templates count from 0 or from 1. */
static bool is_index(cria_str text, size_t at) {
    return text.data[at] >= '0' && text.data[at] <= '2' && !is_in_word(byte_at(text, at - 1)) &&
           !is_in_word(byte_at(text, at + 1));
}

/* The length of the whitespace here, if a model might as well write other whitespace or none. */
static size_t loose_space_len(cria_str text, size_t at) {
    size_t len = 0, n_newlines = 0;
    for (; cria_is_blank(byte_at(text, at + len)); len++) n_newlines += text.data[at + len] == '\n';
    char before = byte_at(text, at - 1);
    bool is_needed =
        cria_is_blank(before) || cria_str_ends_with(cria_str_slice(text, 0, at), cria_str_of(CRIA_TRIAL_TOOL));
    return !is_needed && (n_newlines == 1 || (n_newlines == 0 && (before == ':' || before == ','))) ? len : 0;
}

static bool json_allows_space(cria_str text, size_t at) {
    char before = byte_at(text, at - 1), here = text.data[at];
    return !cria_is_blank(before) && !cria_is_blank(here) && (before == '{' || here == '{' || here == '}');
}

/* Appends the element that the text has at `at`, and returns how much text that stands for. */
static size_t append_element(cria_buffer *out, cria_str text, size_t at, cria_latitude latitude) {
    cria_str rest = cria_str_slice(text, at, text.len);
    size_t space_len = loose_space_len(text, at);
    if (latitude == CRIA_ANY_WHITESPACE && (space_len || json_allows_space(text, at))) {
        cria_buffer_append_byte(out, '~');
        if (space_len) return space_len;
    }
    const struct {
        bool applies;
        char element;
        size_t len;
    } wildcards[] = {
        {cria_str_starts_with(rest, cria_str_of(CRIA_TRIAL_TOOL)), '$', strlen(CRIA_TRIAL_TOOL)},
        {cria_str_starts_with(rest, cria_str_of(CRIA_TRIAL_ID)), '@', strlen(CRIA_TRIAL_ID)},
        {is_index(text, at), '%', 1},
    };
    for (size_t i = 0; i < CRIA_COUNT(wildcards) && latitude != CRIA_VERBATIM; i++) {
        if (!wildcards[i].applies) continue;
        cria_buffer_append_byte(out, wildcards[i].element);
        return wildcards[i].len;
    }
    cria_pattern_append_text(out, cria_str_slice(rest, 0, 1));
    return 1;
}

const char *cria_lesson_pattern(cria_lesson *lesson, cria_str text, cria_latitude latitude) {
    lesson->is_unfit |= text.len > MAX_MARKUP_BYTES;
    cria_buffer pattern = {0};
    for (size_t at = 0; at < text.len;) at += append_element(&pattern, text, at, latitude);
    const char *kept = pattern.failed ? NULL : cria_arena_strdup(lesson->arena, cria_buffer_view(&pattern));
    cria_buffer_deinit(&pattern);
    return cria_lesson_keep(lesson, kept);
}

/* scanner.h: the output that a parser has not yet decided on. A parser acts only on verdicts that more text cannot
 * change, which is why its result does not depend on where the output was cut. */
#pragma once

#include "text/chat/excerpt.h"
#include "text/chat/pattern.h"

typedef struct {
    cria_match_input input;
    bool is_waiting;       /* A match was undecided. Nothing more is taken until text arrives. */
    const cria_tool *tool; /* Named by the latest match. */
} cria_scanner;

static inline void cria_scanner_skip(cria_scanner *s, size_t len) {
    s->input.text = cria_str_slice(s->input.text, len, s->input.text.len);
}

/* Whether the text begins with the pattern. */
static inline bool cria_scanner_sees(cria_scanner *s, const char *pattern, size_t *len) {
    if (s->is_waiting) return false;
    cria_match match = cria_pattern_match(pattern, s->input);
    s->is_waiting = match.outcome == CRIA_MATCH_UNDECIDED;
    s->tool = match.tool;
    *len = match.len;
    return match.outcome == CRIA_MATCH_YES;
}

/* The same, and moves past it if so. */
static inline bool cria_scanner_accept(cria_scanner *s, const char *pattern) {
    size_t len;
    if (!cria_scanner_sees(s, pattern, &len)) return false;
    cria_scanner_skip(s, len);
    return true;
}

/* Takes one byte. Gives nothing while waiting, or for a control token that no pattern wanted, which it drops. */
static inline cria_str cria_scanner_take(cria_scanner *s) {
    cria_str text = s->input.text;
    if (s->is_waiting || text.len == 0) return cria_str_of("");
    bool is_control = text.data[0] == CRIA_CONTROL_BEGIN;
    cria_scanner_skip(s, is_control ? cria_str_find(text, (cria_str){&(char){CRIA_CONTROL_END}, 1}) + 1 : 1);
    return (cria_str){text.data, !is_control};
}

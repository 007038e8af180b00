#include "text/chat/pattern.h"

#include "text/chat/excerpt.h"

/* More than any grammar allows. A bound keeps the text that waits for a verdict short. */
enum { MAX_SPACES = 256 };

#define DIGITS "0123456789"
#define ALPHANUMERICS DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

static const char SPECIAL_CHARACTERS[] = "$~#@%(;)\\";

/* A wildcard that stands for several characters of one set. */
typedef struct {
    const char *characters;
    uint32_t min, max;
} run;

static run run_of(char wildcard) {
    return wildcard == '#'   ? (run){ALPHANUMERICS, CRIA_CALL_ID_LEN, CRIA_CALL_ID_LEN}
           : wildcard == '@' ? (run){ALPHANUMERICS "_-", 1, 64}
                             : (run){DIGITS, 1, 6};
}

/* ---- Writing ---- */

void cria_pattern_append_text(cria_buffer *pattern, cria_str text) {
    for (size_t i = 0; i < text.len; i++) {
        if (cria_is_one_of(text.data[i], SPECIAL_CHARACTERS)) cria_buffer_append_byte(pattern, '\\');
        cria_buffer_append_byte(pattern, text.data[i]);
    }
}

static const char *keep(cria_arena *arena, cria_buffer *text) {
    const char *kept = text->failed ? NULL : cria_arena_strdup(arena, cria_buffer_view(text));
    cria_buffer_deinit(text);
    return kept;
}

const char *cria_pattern_spell(cria_arena *arena, const char *pattern, cria_str tool_name) {
    cria_buffer text = {0};
    for (; *pattern; pattern++) {
        if (*pattern == '$')
            cria_buffer_append(&text, tool_name);
        else if (*pattern != CRIA_CONTROL_BEGIN && *pattern != CRIA_CONTROL_END)
            cria_buffer_append_byte(&text, *pattern == '\\' ? *++pattern : *pattern);
    }
    return keep(arena, &text);
}

/* Copies the literal text that the pattern begins with, as much as a token can be, and moves past it. */
static cria_str read_literal(const char **pattern, char text[CRIA_MAX_MARKUP_TOKEN_BYTES]) {
    size_t len = 0;
    for (; len < CRIA_MAX_MARKUP_TOKEN_BYTES && **pattern; ++*pattern) {
        if (**pattern == '\\')
            ++*pattern;
        else if (cria_is_one_of(**pattern, SPECIAL_CHARACTERS) || cria_is_one_of(**pattern, "\xFE\xFF"))
            break;
        text[len++] = **pattern;
    }
    return (cria_str){text, len};
}

const char *cria_pattern_mark(cria_arena *arena, const cria_tokenizer *tokenizer, const char *pattern) {
    cria_buffer marked = {0};
    while (*pattern) {
        char text[CRIA_MAX_MARKUP_TOKEN_BYTES];
        size_t len;
        cria_token token = cria_excerpt_leading_token(tokenizer, read_literal(&(const char *){pattern}, text), &len);
        bool is_control = token != CRIA_NO_TOKEN && cria_tokenizer_kind(tokenizer, token) == CRIA_TOKEN_CONTROL;
        if (is_control) cria_buffer_append_byte(&marked, CRIA_CONTROL_BEGIN);
        for (size_t i = 0; i < cria_max(len, 1); i++) {
            if (*pattern == '\\') cria_buffer_append_byte(&marked, *pattern++);
            cria_buffer_append_byte(&marked, *pattern++);
        }
        if (is_control) cria_buffer_append_byte(&marked, CRIA_CONTROL_END);
    }
    return keep(arena, &marked);
}

/* ---- Matching ---- */

static cria_match match_from(const char *pattern, const cria_match_input *input, cria_match so_far);

static cria_match out_of_text(const cria_match_input *input) {
    return (cria_match){.outcome = input->is_whole ? CRIA_MATCH_NO : CRIA_MATCH_UNDECIDED};
}

/* The longest name wins, since nothing need follow one. A name that comes again must be the same. */
static cria_match match_name(const char *rest, const cria_match_input *input, cria_match so_far) {
    cria_str text = cria_str_slice(input->text, so_far.len, input->text.len);
    cria_tool_span tools = so_far.tool ? (cria_tool_span){so_far.tool, 1} : input->tools;
    cria_match best = {0};
    for (size_t i = 0; i < tools.len; i++) {
        const cria_tool *tool = &tools.data[i];
        cria_match match = {0};
        if (cria_str_starts_with(text, tool->name))
            match = match_from(rest, input, (cria_match){.len = so_far.len + tool->name.len, .tool = tool});
        else if (cria_str_starts_with(tool->name, text))
            match = out_of_text(input);
        if (match.outcome == CRIA_MATCH_UNDECIDED) return match;
        if (match.outcome == CRIA_MATCH_YES && (!best.tool || tool->name.len > best.tool->name.len)) best = match;
    }
    return best;
}

/* The next of these characters that is not escaped. */
static const char *find_special(const char *pattern, const char *set) {
    while (!cria_is_one_of(*pattern, set)) pattern += *pattern == '\\' ? 2 : 1;
    return pattern;
}

static cria_match match_alternatives(const char *group, const cria_match_input *input, cria_match so_far) {
    cria_match match = {0};
    for (; *group != ')' && match.outcome == CRIA_MATCH_NO; group = find_special(group + 1, ";)"))
        match = match_from(group + 1, input, so_far);
    return match;
}

static cria_match match_run(const char *pattern, const cria_match_input *input, cria_match so_far) {
    run wanted = run_of(*pattern);
    size_t n = 0;
    for (; n < wanted.max && so_far.len < input->text.len; n++, so_far.len++)
        if (!cria_is_one_of(input->text.data[so_far.len], wanted.characters)) break;
    if (n < wanted.max && so_far.len == input->text.len && !input->is_whole) return out_of_text(input);
    return n < wanted.min ? (cria_match){0} : match_from(pattern + 1, input, so_far);
}

static cria_match match_from(const char *pattern, const cria_match_input *input, cria_match so_far) {
    cria_str text = input->text;
    size_t at = so_far.len;
    for (; *pattern; pattern++) {
        switch (*pattern) {
        case '$': return match_name(pattern + 1, input, (cria_match){.len = at, .tool = so_far.tool});
        case '(': return match_alternatives(pattern, input, (cria_match){.len = at, .tool = so_far.tool});
        case ';': pattern = find_special(pattern, ")"); break;
        case ')': break;
        case '~':
            for (size_t n = 0; n < MAX_SPACES && at < text.len && cria_is_one_of(text.data[at], " \t\r\n"); n++) at++;
            if (at == text.len && !input->is_whole) return out_of_text(input);
            break;
        case '#':
        case '@':
        case '%': return match_run(pattern, input, (cria_match){.len = at, .tool = so_far.tool});
        default:
            if (*pattern == '\\') pattern++;
            if (at == text.len) return out_of_text(input);
            if (text.data[at++] != *pattern) return (cria_match){0};
        }
    }
    cria_match_input rest = {.text = text, .is_whole = input->is_whole};
    cria_match_outcome outcome =
        input->then ? match_from(input->then, &rest, (cria_match){.len = at}).outcome : CRIA_MATCH_YES;
    return (cria_match){outcome, at, so_far.tool};
}

cria_match cria_pattern_match(const char *pattern, cria_match_input input) {
    return pattern ? match_from(pattern, &input, (cria_match){0}) : (cria_match){0};
}

/* ---- Rules ---- */

static cria_rule sequence_rule(cria_rules *rules, const char **pattern, cria_str tool_name);

static cria_rule alternatives_rule(cria_rules *rules, const char **pattern, cria_str tool_name) {
    cria_rule choice = CRIA_RULE_NOTHING;
    do {
        choice = cria_rule_choice(rules, (cria_rule[]){choice, sequence_rule(rules, pattern, tool_name)}, 2);
    } while (*(*pattern)++ == ';');
    return choice;
}

static cria_rule run_rule(cria_rules *rules, run wanted) {
    cria_rule characters[sizeof ALPHANUMERICS "_-"];
    size_t n_characters = strlen(wanted.characters);
    for (size_t i = 0; i < n_characters; i++)
        characters[i] = cria_rule_text(rules, (cria_str){&wanted.characters[i], 1});
    return cria_rule_repeat(rules, cria_rule_choice(rules, characters, n_characters), wanted.min, wanted.max);
}

/* Moves *pattern past its first element. */
static cria_rule element_rule(cria_rules *rules, const char **pattern, cria_str tool_name) {
    char text[CRIA_MAX_MARKUP_TOKEN_BYTES];
    cria_str literal = read_literal(pattern, text);
    if (literal.len) return cria_rule_text(rules, literal);
    char special = *(*pattern)++;
    switch (special) {
    case '$': return cria_rule_text(rules, tool_name);
    case '~': return cria_rule_json_space(rules);
    case '(': return alternatives_rule(rules, pattern, tool_name);
    case CRIA_CONTROL_BEGIN: return cria_rule_markup(rules, read_literal(pattern, text));
    case CRIA_CONTROL_END: return CRIA_RULE_EMPTY;
    default: return run_rule(rules, run_of(special));
    }
}

/* Stops at the end of the pattern or of an alternative. */
static cria_rule sequence_rule(cria_rules *rules, const char **pattern, cria_str tool_name) {
    if (**pattern == '\0' || **pattern == ';' || **pattern == ')') return CRIA_RULE_EMPTY;
    cria_rule first = element_rule(rules, pattern, tool_name);
    return CRIA_SEQUENCE(rules, first, sequence_rule(rules, pattern, tool_name));
}

cria_rule cria_pattern_rule(cria_rules *rules, const char *pattern, cria_str tool_name) {
    return pattern ? sequence_rule(rules, &pattern, tool_name) : CRIA_RULE_EMPTY;
}

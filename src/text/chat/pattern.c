#include "text/chat/pattern.h"

#include "base/span.h"

/* More than any grammar allows. A bound keeps the text that waits for a verdict short. */
enum { MAX_SPACES = 256 };

static const char ID_CHARACTERS[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/* The length of the control token that `text` begins with, or 0. All that patterns hold are bracketed. */
static size_t control_token_len(const cria_tokenizer *tokenizer, const char *text) {
    const char *last = *text == '<' ? strchr(text, '>') : *text == '[' ? strchr(text, ']') : NULL;
    if (!last) return 0;
    cria_str spelling = {text, (size_t)(last + 1 - text)};
    cria_token token = cria_tokenizer_find_added(tokenizer, spelling);
    return token != CRIA_NO_TOKEN && cria_tokenizer_kind(tokenizer, token) == CRIA_TOKEN_CONTROL ? spelling.len : 0;
}

const char *cria_pattern_mark(cria_arena *arena, const cria_tokenizer *tokenizer, const char *pattern) {
    char *marked = cria_arena_alloc(arena, 2 * strlen(pattern) + 1, 1);
    for (char *out = marked; out && *pattern;) {
        size_t len = control_token_len(tokenizer, pattern);
        if (len) *out++ = CRIA_CONTROL_BEGIN;
        for (size_t i = 0; i < cria_max(len, 1); i++) *out++ = *pattern++;
        if (len) *out++ = CRIA_CONTROL_END;
    }
    return marked;
}

/* ---- Matching ---- */

static cria_match match_from(const char *pattern, const cria_match_input *input, cria_match so_far);

static cria_match out_of_text(const cria_match_input *input) {
    return (cria_match){.outcome = input->is_whole ? CRIA_MATCH_NO : CRIA_MATCH_UNDECIDED};
}

static cria_match match_name(const char *rest, const cria_match_input *input, size_t at) {
    cria_str text = cria_str_slice(input->text, at, input->text.len);
    cria_match match = {0};
    for (size_t i = 0; i < input->tools.len && match.outcome == CRIA_MATCH_NO; i++) {
        const cria_tool *tool = &input->tools.data[i];
        if (cria_str_starts_with(text, tool->name))
            match = match_from(rest, input, (cria_match){.len = at + tool->name.len, .tool = tool});
        else if (cria_str_starts_with(tool->name, text))
            match = out_of_text(input);
    }
    return match;
}

static cria_match match_alternatives(const char *group, const cria_match_input *input, cria_match so_far) {
    cria_match match = {0};
    for (; *group != ')' && match.outcome == CRIA_MATCH_NO; group = strpbrk(group + 1, ";)"))
        match = match_from(group + 1, input, so_far);
    return match;
}

static bool is_one_of(char byte, const char *set) {
    return byte && strchr(set, byte);
}

static cria_match match_from(const char *pattern, const cria_match_input *input, cria_match so_far) {
    cria_str text = input->text;
    size_t at = so_far.len;
    for (; *pattern; pattern++) {
        switch (*pattern) {
        case '$': return match_name(pattern + 1, input, at);
        case '(': return match_alternatives(pattern, input, (cria_match){.len = at, .tool = so_far.tool});
        case ';': pattern = strchr(pattern, ')'); break;
        case ')': break;
        case '~':
            for (size_t n = 0; n < MAX_SPACES && at < text.len && is_one_of(text.data[at], " \t\r\n"); n++) at++;
            if (at == text.len && !input->is_whole) return out_of_text(input);
            break;
        case '#':
            for (size_t n = 0; n < CRIA_CALL_ID_LEN; n++) {
                if (at == text.len) return out_of_text(input);
                if (!is_one_of(text.data[at++], ID_CHARACTERS)) return (cria_match){0};
            }
            break;
        default:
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

static cria_rule id_rule(cria_rules *rules) {
    cria_rule characters[sizeof ID_CHARACTERS - 1];
    for (size_t i = 0; i < CRIA_COUNT(characters); i++)
        characters[i] = cria_rule_text(rules, (cria_str){&ID_CHARACTERS[i], 1});
    cria_rule character = cria_rule_choice(rules, characters, CRIA_COUNT(characters));
    return cria_rule_repeat(rules, character, CRIA_CALL_ID_LEN, CRIA_CALL_ID_LEN);
}

/* Moves *pattern past its first element. */
static cria_rule element_rule(cria_rules *rules, const char **pattern, cria_str tool_name) {
    const char *begin = (*pattern)++;
    switch (*begin) {
    case '$': return cria_rule_text(rules, tool_name);
    case '#': return id_rule(rules);
    case '~': return cria_rule_json_space(rules);
    case '(': return alternatives_rule(rules, pattern, tool_name);
    case CRIA_CONTROL_BEGIN:
        *pattern = strchr(begin, CRIA_CONTROL_END) + 1;
        return cria_rule_markup(rules, (cria_str){begin + 1, (size_t)(*pattern - begin - 2)});
    default:
        *pattern = begin + strcspn(begin, (const char[]){'$', '#', '~', '(', ';', ')', CRIA_CONTROL_BEGIN, '\0'});
        return cria_rule_text(rules, (cria_str){begin, (size_t)(*pattern - begin)});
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

#include "text/grammar/chars.h"

#include "base/span.h"
#include "text/grammar/derive.h"

#include <stdlib.h>
#include <utf8proc.h>

/* ---- Sets ---- */

void cria_charset_add(cria_rules *rules, cria_charset *set, uint32_t first, uint32_t last) {
    cria_char_range range = {first, cria_min(last, CRIA_LAST_CODE_POINT)};
    if (range.first <= range.last && !cria_array_push(set, range)) cria_rules_no_memory(rules);
}

static int compare_ranges(const void *a, const void *b) {
    return (int)((const cria_char_range *)a)->first - (int)((const cria_char_range *)b)->first;
}

/* Sorts the ranges and joins those that touch. */
static void normalise(cria_charset *set) {
    if (set->len == 0) return;
    qsort(set->data, set->len, sizeof *set->data, compare_ranges);
    cria_char_range *joined = set->data;
    for (size_t i = 1; i < set->len; i++) {
        if (set->data[i].first <= joined->last + 1)
            joined->last = cria_max(joined->last, set->data[i].last);
        else
            *++joined = set->data[i];
    }
    set->len = joined + 1 - set->data;
}

void cria_charset_invert(cria_rules *rules, cria_charset *set) {
    normalise(set);
    cria_charset gaps = {0};
    uint32_t next = 0;
    for (size_t i = 0; i < set->len; next = set->data[i++].last + 1)
        if (set->data[i].first > next) cria_charset_add(rules, &gaps, next, set->data[i].first - 1);
    cria_charset_add(rules, &gaps, next, CRIA_LAST_CODE_POINT);
    cria_free(set->data);
    *set = gaps;
}

static bool covers(const cria_charset *normal, uint32_t first, uint32_t last) {
    for (size_t i = 0; i < normal->len; i++)
        if (normal->data[i].first <= first && last <= normal->data[i].last) return true;
    return false;
}

static bool covers_plain(const cria_charset *normal) {
    return covers(normal, ' ', '"' - 1) && covers(normal, '"' + 1, '\\' - 1) && covers(normal, '\\' + 1, '~') &&
           covers(normal, 0x80, CRIA_LAST_CODE_POINT);
}

/* ---- Spelling ---- */

/* For characters of one length in UTF-8. The range is split until each byte can vary without regard to the others. */
static cria_rule utf8_range(cria_rules *rules, uint32_t first, uint32_t last) {
    uint8_t low[4], high[4];
    size_t len = utf8proc_encode_char(first, low);
    utf8proc_encode_char(last, high);
    for (size_t n_trailing = 1; n_trailing < len; n_trailing++) {
        uint32_t bits = (1U << 6 * n_trailing) - 1;
        if ((first | bits) == (last | bits) || ((first & bits) == 0 && (last & bits) == bits)) continue;
        uint32_t middle = first & bits ? first | bits : (last & ~bits) - 1;
        return cria_rule_either(rules, utf8_range(rules, first, middle), utf8_range(rules, middle + 1, last));
    }
    cria_rule rule = CRIA_RULE_EMPTY;
    while (len-- > 0) rule = cria_rule_then(rules, cria_rule_bytes(rules, low[len], high[len]), rule);
    return rule;
}

static bool needs_escape(uint32_t c) {
    return c < ' ' || c == '"' || c == '\\';
}

static void append_json_byte(cria_buffer *out, uint8_t byte) {
    static const char NAMED[] = "\"\\\b\f\n\r\t", LETTERS[] = "\"\\bfnrt";
    const char *named = memchr(NAMED, byte, sizeof NAMED - 1);
    if (!needs_escape(byte))
        cria_buffer_append_byte(out, byte);
    else if (named)
        cria_buffer_printf(out, "\\%c", LETTERS[named - NAMED]);
    else
        cria_buffer_printf(out, "\\u%04x", byte);
}

cria_rule cria_rule_spelled(cria_rules *rules, cria_str text, cria_spelling spelling) {
    if (spelling == CRIA_SPELL_RAW) return cria_rule_text(rules, text);
    cria_buffer escaped = {0};
    for (size_t i = 0; i < text.len; i++) append_json_byte(&escaped, text.data[i]);
    cria_rule rule = escaped.failed ? cria_rules_no_memory(rules) : cria_rule_text(rules, cria_buffer_view(&escaped));
    cria_buffer_deinit(&escaped);
    return rule;
}

/* Adds the range's characters to `*choice`, but those that need an escape to `*escapes`. */
static void add_range(cria_rules *rules, cria_char_range range, cria_spelling spelling, cria_rule *choice,
                      cria_rule *escapes) {
    /* Where the length in UTF-8 changes, the surrogates begin and end, or JSON's escapes do. */
    static const uint32_t CUTS[] = {' ', '"', '"' + 1, '\\', '\\' + 1, 0x80, 0x800, 0xD800, 0xE000, 0x10000, 0x110000};
    uint32_t begin = range.first;
    for (size_t i = 0; begin <= range.last; i++) {
        if (CUTS[i] <= begin) continue;
        uint32_t end = cria_min(CUTS[i], range.last + 1);
        if (spelling == CRIA_SPELL_JSON && needs_escape(begin)) {
            for (char c = begin; c < (char)end; c++)
                *escapes = cria_rule_either(rules, cria_rule_spelled(rules, (cria_str){&c, 1}, spelling), *escapes);
        } else if (CUTS[i] != 0xE000) {
            *choice = cria_rule_either(rules, utf8_range(rules, begin, end - 1), *choice);
        }
        begin = end;
    }
}

cria_rule cria_rule_charset(cria_rules *rules, cria_charset *set, cria_spelling spelling) {
    cria_rules_spend(rules, 32); /* For gathering the set. */
    normalise(set);
    cria_rule choice = CRIA_RULE_NOTHING, escapes = CRIA_RULE_NOTHING;
    for (size_t i = set->len; i-- > 0;) add_range(rules, set->data[i], spelling, &choice, &escapes);
    choice = cria_rule_either(rules, escapes, choice);
    if (cria_rules_ok(rules) && covers_plain(set)) rules->nodes.data[choice].matches_any_plain = true;
    cria_free(set->data);
    *set = (cria_charset){0};
    return choice;
}

cria_rule cria_rule_any_char(cria_rules *rules, cria_spelling spelling) {
    cria_charset all = {0};
    cria_charset_invert(rules, &all);
    return cria_rule_charset(rules, &all, spelling);
}

cria_rule cria_rule_any_text(cria_rules *rules, cria_spelling spelling) {
    return cria_rule_repeat(rules, cria_rule_any_char(rules, spelling), 0, CRIA_UNLIMITED);
}

cria_rule cria_rule_without(cria_rules *rules, cria_rule rule, cria_str_span markers) {
    cria_rule any = cria_rule_any_text(rules, CRIA_SPELL_RAW);
    cria_rule marker = CRIA_RULE_NOTHING;
    for (size_t i = 0; i < markers.len; i++)
        if (markers.data[i].len > 0) marker = cria_rule_either(rules, cria_rule_text(rules, markers.data[i]), marker);
    return cria_rule_except(rules, rule, CRIA_SEQUENCE(rules, any, marker, any));
}

cria_rule cria_rule_text_without(cria_rules *rules, cria_str_span markers) {
    return cria_rule_without(rules, cria_rule_any_text(rules, CRIA_SPELL_RAW), markers);
}

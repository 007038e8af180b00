/* Strings and keys: lengths, patterns, formats, and the quotes around them. */
#include "text/grammar/schema/compiler.h"

#include "base/json.h"
#include "text/grammar/regex.h"

/* ---- Patterns ---- */

/* A pattern is compiled once, however often it is used. The key must outlive the compiler. */
static cria_rule cached_regex(schema_compiler *c, cria_str pattern, cria_spelling spelling, const char **problem) {
    *problem = NULL;
    if (!cria_rules_spend(c->rules, pattern.len / 64)) return CRIA_RULE_NOTHING;
    cria_rule rule = cria_map_get(&c->patterns[spelling], pattern);
    if (rule != CRIA_MAP_ABSENT) return rule;
    rule = cria_rule_regex(c->rules, pattern, spelling, problem);
    return *problem || cria_map_put(&c->patterns[spelling], pattern, rule) ? rule : cria_rules_no_memory(c->rules);
}

cria_rule cria_schema_builtin(schema_compiler *c, const char *pattern) {
    const char *problem;
    return cached_regex(c, cria_str_of(pattern), CRIA_SPELL_RAW, &problem);
}

cria_rule cria_schema_pattern(schema_compiler *c, cria_str pattern, cria_spelling spelling, const char *path,
                              bool *is_enforced) {
    const char *problem;
    cria_rule rule = cached_regex(c, pattern, spelling, &problem);
    if (problem) cria_schema_refuse(c, path, problem);
    *is_enforced = !problem;
    return rule;
}

bool cria_schema_matches(schema_compiler *c, cria_rule raw_rule, cria_str text) {
    return cria_rule_can_end(c->rules, cria_rule_derive_text(c->rules, raw_rule, text));
}

/* Empty if the format constrains nothing. */
static cria_str format_pattern(schema_compiler *c, const schema_part *part) {
    const schema_format *format = cria_schema_format(cria_json_str(cria_schema_get(part, KEY_FORMAT)));
    if (format) return cria_str_of(format->pattern);
    /* The standard makes any other an annotation. Zod defines each of its own by a pattern beside it. */
    if (!(part->keywords & KEY_BIT(KEY_PATTERN)))
        cria_schema_note(c, CRIA_LOG_INFO, cria_schema_path(c, part, KEY_FORMAT), "is unknown", "give a pattern");
    return cria_str_of("");
}

/* ---- Text ---- */

#define HEX "[0-9a-fA-F]"
/* With every escape that JSON has, but half a surrogate pair is no character. */
#define JSON_CHAR                                                                                                      \
    "^([^\"\\\\\\x00-\\x1f]|\\\\([\"\\\\/bfnrt]|u([0-9a-cA-CefEF]" HEX "{3}|[dD][0-7]" HEX "{2}"                       \
    "|[dD][89abAB]" HEX "{2}\\\\u[dD][c-fC-F]" HEX "{2})))$"

/* The texts that negations rule out. */
static cria_rule excluded_texts(schema_compiler *c, const schema_conjunction *all, cria_spelling spelling) {
    cria_rule texts = CRIA_RULE_NOTHING;
    for (size_t i = 0; i < all->n_parts; i++) {
        const schema_part *part = &all->parts[i];
        json_t *list = cria_schema_get(part, KEY_EXCLUDED), *pattern = cria_schema_get(part, KEY_NO_PATTERN);
        for (size_t k = 0; k < json_array_size(list) && cria_rules_spend(c->rules, 1); k++) {
            json_t *value = json_array_get(list, k);
            if (json_is_string(value))
                texts = cria_rule_either(c->rules, cria_rule_spelled(c->rules, cria_json_str(value), spelling), texts);
        }
        if (!pattern) continue;
        bool is_enforced;
        cria_rule rule = cria_schema_pattern(c, cria_json_str(pattern), spelling, part->place->path, &is_enforced);
        if (is_enforced) texts = cria_rule_either(c->rules, rule, texts);
    }
    return texts;
}

cria_rule cria_schema_text(schema_compiler *c, const schema_conjunction *all, cria_spelling spelling) {
    uint32_t min, max;
    cria_schema_counts(all, KEY_MIN_LENGTH, &min, &max);
    cria_rule excluded = excluded_texts(c, all, spelling);
    /* No escape may disguise a text that is ruled out. */
    cria_rule any_char = excluded != CRIA_RULE_NOTHING
                             ? cria_rule_any_char(c->rules, spelling)
                             : cria_schema_builtin(c, spelling == CRIA_SPELL_JSON ? JSON_CHAR : "^[^]$");
    cria_rule text = cria_rule_repeat(c->rules, any_char, min, max);
    bool is_any_text = min == 0 && max == CRIA_UNLIMITED;

    for (size_t i = 0; i < all->n_parts; i++) {
        const schema_part *part = &all->parts[i];
        for (schema_keyword keyword = KEY_PATTERN; keyword <= KEY_FORMAT; keyword++) {
            json_t *value = cria_schema_get(part, keyword);
            cria_str pattern = value && keyword == KEY_FORMAT ? format_pattern(c, part) : cria_json_str(value);
            if (pattern.len == 0) continue;
            bool is_enforced;
            cria_rule rule =
                cria_schema_pattern(c, pattern, spelling, cria_schema_path(c, part, keyword), &is_enforced);
            if (!is_enforced) continue;
            text = is_any_text ? rule : cria_rule_both(c->rules, text, rule);
            is_any_text = false;
        }
    }
    return excluded == CRIA_RULE_NOTHING ? text : cria_rule_except(c->rules, text, excluded);
}

/* ---- Quotes ---- */

cria_spelling cria_schema_string_spelling(const schema_compiler *c, bool is_raw) {
    return is_raw || c->options.string_delimiter.len > 0 ? CRIA_SPELL_RAW : CRIA_SPELL_JSON;
}

cria_spelling cria_schema_key_spelling(const schema_compiler *c) {
    return cria_schema_string_spelling(c, c->options.bare_keys);
}

cria_rule cria_schema_quote(schema_compiler *c, cria_rule text, bool is_raw) {
    cria_rules *rules = c->rules;
    cria_str marker = is_raw ? c->options.raw_string_until : c->options.string_delimiter;
    if (marker.len > 0) text = cria_rule_without(rules, text, (cria_str_span){&marker, 1});
    if (is_raw) return text;
    cria_rule quote = marker.len > 0 ? cria_rule_markup(rules, marker) : cria_rule_bytes(rules, '"', '"');
    return CRIA_SEQUENCE(rules, quote, text, quote);
}

cria_rule cria_schema_member(schema_compiler *c, cria_rule key_text, cria_rule value) {
    cria_rule key = c->options.bare_keys ? key_text : cria_schema_quote(c, key_text, false);
    return CRIA_SEQUENCE(c->rules, key, c->colon, value);
}

/* A bare key that would be read as punctuation, or as a shorter key and its value. */
#define MISREAD_KEY "^$|^[\\s:,{}[\\]]|^<\\||:\\s*([-{[<0-9]|[Tt]rue|[Ff]alse|null|None)"

cria_rule cria_schema_named_member(schema_compiler *c, cria_str name, cria_rule value) {
    cria_rule key = cria_rule_spelled(c->rules, name, cria_schema_key_spelling(c));
    if (c->options.bare_keys && cria_schema_matches(c, cria_schema_builtin(c, MISREAD_KEY), name))
        key = cria_schema_quote(c, key, false);
    return cria_schema_member(c, key, value);
}

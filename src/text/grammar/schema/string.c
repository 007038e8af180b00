/* Strings and keys: lengths, patterns, formats, and the quotes around them. */
#include "text/grammar/schema/compiler.h"

#include "base/json.h"
#include "text/grammar/regex.h"

/* ---- Formats. Some patterns leave out rare forms, but all that one matches is valid. ---- */

#define HEX "[0-9a-fA-F]"
#define BASE64 "[A-Za-z0-9+/]"
#define YEAR "(000[1-9]|00[1-9]\\d|0[1-9]\\d\\d|[1-9]\\d{3})"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                                           \
    "(" YEAR "-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"                    \
    "|(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define HOURS_MINUTES "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOURS_MINUTES ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOURS_MINUTES ")"
#define COUNT "\\d{1,9}"
#define DURATION_TIME "T(" COUNT "H(" COUNT "M(" COUNT "S)?)?|" COUNT "M(" COUNT "S)?|" COUNT "S)"
#define DURATION_DATE "(" COUNT "Y(" COUNT "M(" COUNT "D)?)?|" COUNT "M(" COUNT "D)?|" COUNT "D)"
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?"
#define MAILBOX "[\\w!#$%&'*+/=?^`{|}~-]+"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define GROUP HEX "{1,4}"
#define GROUPS(most) "(" GROUP "(:" GROUP "){0," most "})?"
#define UUID(version, variant) HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"
#define URI_CHAR(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX "{2})"
#define URI_PATH "(/" URI_CHAR(":@/") "*)?"
#define URI_END "(\\?" URI_CHAR(":@/?") "*)?(#" URI_CHAR(":@/?") "*)?"
#define AUTHORITY "//(" URI_CHAR(":") "+@)?" URI_CHAR("") "*(:\\d{1,5})?"
#define URI "[a-zA-Z][a-zA-Z0-9+.-]{0,31}:(" AUTHORITY "|/?" URI_CHAR(":@") "+)" URI_PATH URI_END

static const struct {
    const char *name, *pattern; /* NULL: the format says what a string is for, and any string has it. */
} FORMATS[] = {
    {"date", "^" DATE "$"},
    {"time", "^" TIME "$"},
    {"date-time", "^" DATE "T" TIME "$"},
    {"duration", "^P(" DURATION_DATE "(" DURATION_TIME ")?|" DURATION_TIME "|" COUNT "W)$"},
    {"email", "^" MAILBOX "(\\." MAILBOX ")*@(" LABEL "\\.){1,5}[a-zA-Z]{2,24}$"},
    {"hostname", "^" LABEL "(\\." LABEL "){0,5}$"},
    {"ipv4", "^" OCTET "(\\." OCTET "){3}$"},
    {"ipv6",
     "^(" GROUP
     "(:" GROUP "){7}|::" GROUPS("6") "|" GROUPS("0") "::" GROUPS("5") "|" GROUPS("1") "::" GROUPS("4") "|" GROUPS("2") "::" GROUPS(
         "3") "|" GROUPS("3") "::" GROUPS("2") "|" GROUPS("4") "::" GROUPS("1") "|" GROUPS("5") "::" GROUPS("0") "|" GROUPS("6") "::)$"},
    {"uuid", "^" UUID(HEX, HEX) "$"},
    {"uuid1", "^" UUID("1", "[89abAB]") "$"},
    {"uuid3", "^" UUID("3", "[89abAB]") "$"},
    {"uuid4", "^" UUID("4", "[89abAB]") "$"},
    {"uuid5", "^" UUID("5", "[89abAB]") "$"},
    {"uuid7", "^" UUID("7", "[89abAB]") "$"},
    {"uri", "^" URI "$"},
    {"uri-reference", "^(" URI "|(" AUTHORITY URI_PATH "|(/?" URI_CHAR("@") "+" URI_PATH "|/)?)" URI_END ")$"},
    {"json-pointer", "^(/([^~/]|~[01])*)*$"},
    {"base64", "^(" BASE64 "{4})*(" BASE64 "{2}==|" BASE64 "{3}=)?$"},
    {"binary", NULL},
    {"password", NULL},
    {"path", NULL},
};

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
    cria_str name = cria_json_str(cria_schema_get(part, KEY_FORMAT));
    for (size_t i = 0; i < CRIA_COUNT(FORMATS); i++)
        if (cria_str_is(name, FORMATS[i].name)) return cria_str_of(FORMATS[i].pattern);
    /* Zod names formats of its own, and defines each by a pattern beside it. */
    if (!(part->keywords & KEY_BIT(KEY_PATTERN)))
        cria_schema_refuse(c, cria_schema_path(c, part, KEY_FORMAT), "the format is unknown; give a pattern");
    return cria_str_of("");
}

/* ---- Text ---- */

/* With every escape that JSON has, but half a surrogate pair is no character. */
#define JSON_CHAR                                                                                                      \
    "^([^\"\\\\\\x00-\\x1f]|\\\\([\"\\\\/bfnrt]|u([0-9a-cA-CefEF]" HEX "{3}|[dD][0-7]" HEX "{2}"                       \
    "|[dD][89abAB]" HEX "{2}\\\\u[dD][c-fC-F]" HEX "{2})))$"

cria_rule cria_schema_text(schema_compiler *c, const schema_conjunction *all, cria_spelling spelling) {
    uint32_t min, max;
    cria_schema_counts(all, KEY_MIN_LENGTH, &min, &max);
    cria_rule any_char = cria_schema_builtin(c, spelling == CRIA_SPELL_JSON ? JSON_CHAR : "^[^]$");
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
    return text;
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

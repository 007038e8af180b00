/* compiler.h: what the parts of the JSON Schema compiler share.
 *
 * It compiles conjunctions: lists of schemas that one value must all satisfy. That gives allOf, $ref beside other
 * keywords and anyOf beside other keywords one treatment. Errors collect in `rules`. */
#pragma once

#include "base/arena.h"
#include "base/map.h"
#include "base/span.h"
#include "text/grammar/chars.h"
#include "text/grammar/derive.h"

/* The keywords that are enforced, grouped by the type of value that they constrain. */
typedef enum {
    KEY_REF,
    KEY_ALL_OF,
    KEY_ANY_OF,
    KEY_ONE_OF,
    KEY_TYPE,
    KEY_ENUM,
    KEY_CONST,

    KEY_MINIMUM,
    KEY_MAXIMUM,
    KEY_EXCLUSIVE_MINIMUM,
    KEY_EXCLUSIVE_MAXIMUM,
    KEY_MULTIPLE_OF,

    KEY_MIN_LENGTH,
    KEY_MAX_LENGTH,
    KEY_PATTERN,
    KEY_FORMAT,

    KEY_ITEMS,
    KEY_PREFIX_ITEMS,
    KEY_ADDITIONAL_ITEMS,
    KEY_MIN_ITEMS,
    KEY_MAX_ITEMS,
    KEY_UNIQUE_ITEMS,

    KEY_PROPERTIES,
    KEY_PATTERN_PROPERTIES,
    KEY_ADDITIONAL_PROPERTIES,
    KEY_PROPERTY_NAMES,
    KEY_REQUIRED,
    KEY_MIN_PROPERTIES,
    KEY_MAX_PROPERTIES,
    N_KEYWORDS,
} schema_keyword;

#define KEY_BIT(keyword) (1U << (keyword))
#define KEY_RANGE(first, last) (2 * KEY_BIT(last) - KEY_BIT(first))

enum {
    BRANCHING_KEYS = KEY_RANGE(KEY_ANY_OF, KEY_ONE_OF),
    LISTING_KEYS = KEY_RANGE(KEY_ENUM, KEY_CONST),
    NUMBER_KEYS = KEY_RANGE(KEY_MINIMUM, KEY_MULTIPLE_OF),
    STRING_KEYS = KEY_RANGE(KEY_MIN_LENGTH, KEY_FORMAT),
    ARRAY_KEYS = KEY_RANGE(KEY_ITEMS, KEY_UNIQUE_ITEMS),
    OBJECT_KEYS = KEY_RANGE(KEY_PROPERTIES, KEY_MAX_PROPERTIES),
};

enum {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8, /* A number that is no integer. */
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_ANY = 127,
};

typedef struct schema_place {
    json_t *schema;
    const char *path;
    const struct schema_place *via; /* The schema for the same value that led here, if one did. */
    size_t n_hops;
} schema_place;

typedef struct {
    const schema_place *place;
    uint32_t keywords; /* Those that are present, well formed and not yet dealt with. */
} schema_part;

/* Lives in the compiler's arena. Adding to a copy leaves the original alone. A zeroed one allows any value. */
typedef struct {
    const schema_part *parts;
    size_t n_parts;
    uint32_t keywords;      /* Of all parts. */
    bool is_false;          /* No value satisfies it. */
    bool follows_ref;       /* It may contain itself. */
    bool is_raw;            /* If the value is a string, it has no quotes. */
    cria_str discriminator; /* A property that tells the branches of a oneOf apart, and so must be present. */
} schema_conjunction;

typedef struct {
    schema_conjunction conjunction;
    cria_rule reference;
} schema_task;

typedef struct {
    cria_rules *rules;
    cria_schema_options options;
    cria_arena arena;
    cria_rule space, comma, colon;
    cria_map references;           /* By conjunction. */
    CRIA_ARRAY(schema_task) tasks; /* References still to define. Queueing them keeps the recursion shallow. */
    cria_map patterns[2];          /* For each spelling. */
    cria_map logged;
    size_t depth;
} schema_compiler;

/* ---- conjunction.c ---- */

/* The keyword's value, or NULL. */
json_t *cria_schema_get(const schema_part *part, schema_keyword keyword);
/* Adds a schema with all that its $ref and allOf bring. */
void cria_schema_add(schema_compiler *c, schema_conjunction *all, json_t *schema, const char *path,
                     const schema_place *via);
/* The path of a keyword's value, or of the member `name` or the item `index` within it. */
const char *cria_schema_path(schema_compiler *c, const schema_part *part, schema_keyword keyword);
const char *cria_schema_member_path(schema_compiler *c, const char *path, cria_str name);
const char *cria_schema_item_path(schema_compiler *c, const char *path, size_t index);
/* The same conjunction, with one keyword of one part dealt with. */
schema_conjunction cria_schema_without(schema_compiler *c, const schema_conjunction *all, const schema_part *part,
                                       schema_keyword keyword);
/* The first part that has one of the keywords, or NULL. */
const schema_part *cria_schema_find(const schema_conjunction *all, uint32_t keywords);
/* The strictest of a pair of counts such as minItems and maxItems, where `min_keyword` + 1 is the maximum. */
void cria_schema_counts(const schema_conjunction *all, schema_keyword min_keyword, uint32_t *min, uint32_t *max);
/* What the `type` keywords allow, and what is generated: without one, the other keywords suggest the type. */
unsigned cria_schema_allowed_types(const schema_conjunction *all);
unsigned cria_schema_generated_types(const schema_conjunction *all);
/* Fails, or if the options are relaxed, logs once and lets the caller go on without the keyword. */
void cria_schema_refuse(schema_compiler *c, const char *path, const char *reason);
void cria_schema_refuse_keyword(schema_compiler *c, const schema_conjunction *all, schema_keyword keyword,
                                const char *reason);

/* ---- value.c ---- */

cria_rule cria_schema_value(schema_compiler *c, const schema_conjunction *all);
unsigned cria_schema_type_of(const json_t *value);
/* Calls `visit` for each value that all the enum and const keywords list, until it returns false. */
bool cria_schema_each_listed(schema_compiler *c, const schema_conjunction *all,
                             bool (*visit)(void *context, json_t *value), void *context);
bool cria_schema_lists(schema_compiler *c, const schema_conjunction *all, const json_t *value);

/* ---- exclusive.c ---- */

/* True if it can be shown that no output of one branch satisfies another. */
bool cria_schema_are_exclusive(schema_compiler *c, const schema_conjunction *branches, size_t n_branches);

/* ---- string.c ---- */

/* One of the compiler's own patterns, over bytes as they stand. */
cria_rule cria_schema_builtin(schema_compiler *c, const char *pattern);
/* If the pattern is refused, *is_enforced is false. */
cria_rule cria_schema_pattern(schema_compiler *c, cria_str pattern, cria_spelling spelling, const char *path,
                              bool *is_enforced);
/* The texts that the string keywords allow, without quotes. */
cria_rule cria_schema_text(schema_compiler *c, const schema_conjunction *all, cria_spelling spelling);
bool cria_schema_matches(schema_compiler *c, cria_rule raw_rule, cria_str text);
/* How strings and keys are spelled, and how such a text is then enclosed. */
cria_spelling cria_schema_string_spelling(const schema_compiler *c, bool is_raw);
cria_spelling cria_schema_key_spelling(const schema_compiler *c);
cria_rule cria_schema_quote(schema_compiler *c, cria_rule text, bool is_raw);
cria_rule cria_schema_member(schema_compiler *c, cria_rule key_text, cria_rule value);
cria_rule cria_schema_named_member(schema_compiler *c, cria_str name, cria_rule value);

/* ---- number.c ---- */

cria_rule cria_schema_number(schema_compiler *c, const schema_conjunction *all, bool only_integers);
/* The number's text, if the numeric keywords allow it. */
cria_rule cria_schema_number_literal(schema_compiler *c, const schema_conjunction *all, const json_t *number);

/* ---- array.c and object.c ---- */

cria_rule cria_schema_array(schema_compiler *c, const schema_conjunction *all);
/* `brackets` is "[]" or "{}", and `items` is not empty. */
cria_rule cria_schema_enclose(schema_compiler *c, const char *brackets, cria_rule items, bool may_be_empty);

cria_rule cria_schema_object(schema_compiler *c, const schema_conjunction *all);
/* What the value of a property must satisfy. */
schema_conjunction cria_schema_property(schema_compiler *c, const schema_conjunction *all, cria_str name);
/* Whether keys that neither `properties` nor `required` names are generated. */
bool cria_schema_has_unnamed_keys(const schema_conjunction *all);

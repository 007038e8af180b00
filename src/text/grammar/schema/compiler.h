/* compiler.h: what the parts of the JSON Schema compiler share.
 *
 * It compiles conjunctions: lists of schemas that one value must all satisfy. That gives allOf, $ref beside other
 * keywords and anyOf beside other keywords one treatment. What a value must not satisfy is rewritten as a
 * schema that it must. Errors collect in `rules`. */
#pragma once

#include "base/arena.h"
#include "base/log.h"
#include "base/map.h"
#include "base/span.h"
#include "text/grammar/chars.h"
#include "text/grammar/derive.h"

/* The keywords that are enforced, grouped by the type of value that they constrain. Those with a comment are the
 * compiler's own, which only derived schemas have. */
typedef enum {
    KEY_REF,
    KEY_ALL_OF,
    KEY_DEPENDENCIES,
    KEY_DEPENDENT_REQUIRED,
    KEY_DEPENDENT_SCHEMAS,
    KEY_TYPE_BITS, /* Like `type`, as a set of TYPE_ bits. */
    KEY_EXCLUDED,  /* The value is no scalar of this list. */
    KEY_NOT,
    KEY_ANY_OF,
    KEY_ONE_OF,
    KEY_IF,
    KEY_TYPE,
    KEY_ENUM,
    KEY_CONST,

    KEY_MINIMUM,
    KEY_MAXIMUM,
    KEY_EXCLUSIVE_MINIMUM,
    KEY_EXCLUSIVE_MAXIMUM,
    KEY_NO_MULTIPLE_OF, /* The opposite of the next. */
    KEY_MULTIPLE_OF,

    KEY_MIN_LENGTH,
    KEY_MAX_LENGTH,
    KEY_NO_PATTERN, /* The opposite of the next. */
    KEY_PATTERN,
    KEY_FORMAT,

    KEY_ITEMS,
    KEY_PREFIX_ITEMS,
    KEY_ADDITIONAL_ITEMS,
    KEY_MIN_ITEMS,
    KEY_MAX_ITEMS,
    KEY_CONTAINS,
    KEY_CONTAINS_FROM, /* The first index that counts for `contains`. */
    KEY_UNIQUE_ITEMS,

    KEY_PROPERTIES,
    KEY_PATTERN_PROPERTIES,
    KEY_ADDITIONAL_PROPERTIES,
    KEY_PROPERTY_NAMES,
    KEY_REQUIRED,
    KEY_SOME_MEMBER,  /* Two schemas, which the key and the value of some property satisfy. */
    KEY_SOME_UNNAMED, /* The same, of a property that has no name of its own. */
    KEY_MIN_PROPERTIES,
    KEY_MAX_PROPERTIES,
    N_KEYWORDS,
} schema_keyword;

typedef uint64_t schema_keywords;

#define KEY_BIT(keyword) ((schema_keywords)1 << (keyword))
#define KEY_RANGE(first, last) (2 * KEY_BIT(last) - KEY_BIT(first))

#define BRANCHING_KEYS KEY_RANGE(KEY_NOT, KEY_IF)
#define LISTING_KEYS KEY_RANGE(KEY_ENUM, KEY_CONST)
#define NUMBER_KEYS KEY_RANGE(KEY_MINIMUM, KEY_MULTIPLE_OF)
#define STRING_KEYS KEY_RANGE(KEY_MIN_LENGTH, KEY_FORMAT)
#define ARRAY_KEYS KEY_RANGE(KEY_ITEMS, KEY_UNIQUE_ITEMS)
#define OBJECT_KEYS KEY_RANGE(KEY_PROPERTIES, KEY_MAX_PROPERTIES)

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
    bool is_test; /* It only tests a value, as `if` and `not` do, and so does not hint at what to generate. */
} schema_place;

typedef struct {
    const schema_place *place;
    schema_keywords keywords; /* Those that are present, well formed and not yet dealt with. */
} schema_part;

/* Lives in the compiler's arena. Adding to a copy leaves the original alone. A zeroed one allows any value. */
typedef struct {
    const schema_part *parts;
    size_t n_parts;
    schema_keywords keywords; /* Of all parts. */
    bool is_false;            /* No value satisfies it. */
    bool follows_ref;         /* It may contain itself. */
    bool is_raw;              /* If the value is a string, it has no quotes. */
    bool is_key;              /* It is a string, spelled as a key, with nothing around it. */
    size_t *n_forms;          /* How many alternatives tests have split this value into so far, or NULL. */
    cria_str discriminator;   /* A property that tells the branches of a oneOf apart, and so must be present. */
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
    bool is_permissive;            /* Takes no hints: all that is valid may be generated. */
    bool forgives;                 /* Even a contradiction between several schemas is left out. */
    cria_map compiled;             /* By conjunction. */
    CRIA_ARRAY(schema_task) tasks; /* References still to define. Queueing them keeps the recursion shallow. */
    cria_map patterns[2];          /* For each spelling. */
    json_t *derived;               /* An array that owns the derived schemas. */
    cria_map derived_from;         /* Their indices, by what they were derived from. */
    cria_map logged;
    size_t depth;
} schema_compiler;

static inline cria_str cria_schema_entry_key(void *entry) {
    return (cria_str){json_object_iter_key(entry), json_object_iter_key_len(entry)};
}

/* ---- conjunction.c ---- */

/* The keyword's value, or NULL. */
json_t *cria_schema_get(const schema_part *part, schema_keyword keyword);
/* Adds a schema with all that its $ref and allOf bring. */
void cria_schema_add(schema_compiler *c, schema_conjunction *all, json_t *schema, const char *path,
                     const schema_place *via);
/* The same for a schema that only tests the value. */
void cria_schema_add_test(schema_compiler *c, schema_conjunction *all, json_t *schema, const char *path,
                          const schema_place *via);
/* The same for a schema that `part` gives to an item, a key or a property of its value. */
void cria_schema_add_inner(schema_compiler *c, schema_conjunction *all, json_t *schema, const char *path,
                           const schema_part *part);
/* One schema object's own keywords. */
schema_part cria_schema_read(schema_compiler *c, const schema_place *place);
/* What the part's $ref points at, or NULL after a complaint. */
json_t *cria_schema_target(schema_compiler *c, const schema_part *part, const char **path);
const char *cria_schema_keyword_name(schema_keyword keyword);
/* The path of a keyword's value, or of the member `name` or the item `index` within it. */
const char *cria_schema_path(schema_compiler *c, const schema_part *part, schema_keyword keyword);
const char *cria_schema_member_path(schema_compiler *c, const char *path, cria_str name);
const char *cria_schema_item_path(schema_compiler *c, const char *path, size_t index);
/* The same conjunction, with one keyword of one part dealt with. */
schema_conjunction cria_schema_without(schema_compiler *c, const schema_conjunction *all, const schema_part *part,
                                       schema_keyword keyword);
/* The first part that has one of the keywords, or NULL. */
const schema_part *cria_schema_find(const schema_conjunction *all, schema_keywords keywords);
/* The strictest of a pair of counts such as minItems and maxItems, where `min_keyword` + 1 is the maximum. */
void cria_schema_counts(const schema_conjunction *all, schema_keyword min_keyword, uint32_t *min, uint32_t *max);
/* What the `type` keywords allow, and what is generated: without one, the other keywords suggest the type. */
unsigned cria_schema_allowed_types(const schema_conjunction *all);
unsigned cria_schema_generated_types(const schema_compiler *c, const schema_conjunction *all);
/* Whether the part has a say in which of the valid values are generated. */
bool cria_schema_hints(const schema_compiler *c, const schema_part *part);
/* Logs once for each path. */
void cria_schema_note(schema_compiler *c, cria_log_level level, const char *path, const char *verdict,
                      const char *reason);
/* Fails, or if the options are relaxed, logs once and lets the caller go on without the keyword. */
void cria_schema_refuse(schema_compiler *c, const char *path, const char *reason);
void cria_schema_refuse_keyword(schema_compiler *c, const schema_conjunction *all, schema_keyword keyword,
                                const char *reason);

/* ---- derived.c: schemas that the compiler writes. All give NULL after a failure. ---- */

/* These take over the references that they are given, and give a new one. */
json_t *cria_schema_with(schema_compiler *c, json_t *schema, schema_keyword keyword, json_t *value);
json_t *cria_schema_of(schema_compiler *c, schema_keyword keyword, json_t *value);
json_t *cria_schema_append(schema_compiler *c, json_t *list, json_t *item);
/* An object that has this property, with such a value. */
json_t *cria_schema_object_with(schema_compiler *c, cria_str name, json_t *value);
/* These borrow what they are given, and give a new reference. */
json_t *cria_schema_lacking(schema_compiler *c, cria_str name);
json_t *cria_schema_not(schema_compiler *c, json_t *schema);
/* What only this array or object satisfies. */
json_t *cria_schema_exactly(schema_compiler *c, json_t *container);

/* Takes over the reference, and holds it for as long as the compiler lives. */
json_t *cria_schema_keep(schema_compiler *c, json_t *schema);
/* What `derive` makes of the keyword's value. It is made only once, so a recursive schema meets the same one again. */
json_t *cria_schema_derive_once(schema_compiler *c, const schema_part *part, schema_keyword keyword,
                                json_t *(*derive)(schema_compiler *c, const schema_part *part, schema_keyword keyword));
/* For derive_once: a list with an `if` and a `then` for each entry of `dependencies` or its like. */
json_t *cria_schema_dependencies(schema_compiler *c, const schema_part *part, schema_keyword keyword);

/* ---- negation.c ---- */

/* For derive_once: a schema whose values all fail the keyword's. */
json_t *cria_schema_negation(schema_compiler *c, const schema_part *part, schema_keyword keyword);

/* ---- branches.c ---- */

/* For a conjunction that has one of BRANCHING_KEYS. */
cria_rule cria_schema_branches(schema_compiler *c, const schema_conjunction *all);
/* Counts further alternatives that a test splits the value into. If there are too many, refuses and gives false. */
bool cria_schema_may_split(schema_compiler *c, schema_conjunction *all, size_t n_more, const char *path);

/* ---- value.c ---- */

cria_rule cria_schema_value(schema_compiler *c, const schema_conjunction *all);
/* Whether a contradiction in it is logged and left out. */
bool cria_schema_forgives(const schema_compiler *c, const schema_conjunction *all);
unsigned cria_schema_type_of(const json_t *value);
/* Calls `visit` for each value that all the enum and const keywords list, until it returns false. */
bool cria_schema_each_listed(schema_compiler *c, const schema_conjunction *all,
                             bool (*visit)(void *context, json_t *value), void *context);
/* Whether enum, const and their negations allow the value. */
bool cria_schema_lists(schema_compiler *c, const schema_conjunction *all, const json_t *value);
bool cria_schema_are_equal(schema_compiler *c, const json_t *a, const json_t *b);

/* ---- exclusive.c ---- */

/* True if it can be shown that no output of one branch satisfies another, while each keeps its generated types. */
bool cria_schema_are_exclusive(schema_compiler *c, const schema_conjunction *branches, size_t n_branches);

/* The same for one pair. If `absent` is given, it may get the name of a property that outputs must go on lacking. */
bool cria_schema_differ(schema_compiler *c, const schema_conjunction *ours, const schema_conjunction *other,
                        cria_str *absent);
/* True if a quick look shows that no value satisfies it. */
bool cria_schema_is_contradictory(schema_compiler *c, const schema_conjunction *all);

/* ---- format.c ---- */

typedef struct {
    const char *name;
    const char *pattern; /* All that matches has the format. NULL: any string has it. */
    const char *outline; /* All that has the format matches. NULL: any string might have it. */
} schema_format;

/* NULL if it is unknown. */
const schema_format *cria_schema_format(cria_str name);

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

cria_rule cria_schema_number(schema_compiler *c, const schema_conjunction *all, unsigned types);
/* The number's text, if the numeric keywords allow it. */
cria_rule cria_schema_number_literal(schema_compiler *c, const schema_conjunction *all, const json_t *number);

/* ---- array.c and object.c ---- */

cria_rule cria_schema_array(schema_compiler *c, const schema_conjunction *all);
/* The keywords that give a part's first items, and all its further ones. */
schema_keyword cria_schema_tuple_keyword(const schema_part *part);
schema_keyword cria_schema_rest_keyword(const schema_part *part);
/* `brackets` is "[]" or "{}", and `items` is not empty. */
cria_rule cria_schema_enclose(schema_compiler *c, const char *brackets, cria_rule items, bool may_be_empty);

cria_rule cria_schema_object(schema_compiler *c, const schema_conjunction *all);
/* What the value of a property must satisfy. */
schema_conjunction cria_schema_property(schema_compiler *c, const schema_conjunction *all, cria_str name);
/* Whether keys that neither `properties` nor `required` names are generated. */
bool cria_schema_has_unnamed_keys(const schema_compiler *c, const schema_conjunction *all);

/* value.h: the values of the template language, which are Python's, and what every operation needs of them.
 * All live in their run's arena. After a failure, functions return harmless values such as undefined. */
#pragma once

#include "base/json.h"
#include "text/template/text.h"

typedef enum {
    JINJA_UNDEFINED, /* `text` names what was missing. */
    JINJA_NONE,
    JINJA_BOOLEAN, /* In `integer`, since Python counts with them too. */
    JINJA_INTEGER,
    JINJA_FLOAT,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_GENERATOR, /* What filters such as `select` give: a list that is true even when empty. */
    JINJA_DICT,
    JINJA_NAMESPACE,
    JINJA_LOOP,
    JINJA_MACRO,
    JINJA_BUILTIN, /* A global function, or a method with its object. */
} jinja_kind;

typedef struct jinja_value {
    jinja_kind kind;
    bool is_markup; /* A string marked `safe`. What is added to it gets escaped, even with autoescaping off. */
    union {
        jinja_text text;
        int64_t integer;
        double real;
        struct jinja_list *list;
        struct jinja_dict *dict;
        const struct jinja_loop *loop;
        struct {
            const struct jinja_node *definition;
            struct jinja_scope *scope;
        } macro;
        struct {
            const struct jinja_builtin *function;
            const struct jinja_value *self;
        } builtin;
    };
} jinja_value;

/* Zeroed lists and dicts are empty. Items never change once pushed, so a slice can share them. */
typedef struct jinja_list {
    jinja_value *items;
    size_t len, capacity;
} jinja_list;

typedef struct jinja_dict {
    jinja_list keys, values; /* In order of insertion. */
} jinja_dict;

typedef struct jinja_loop {
    jinja_list list;
    size_t index;
} jinja_loop;

#define JINJA_UNDEFINED_VALUE ((jinja_value){.kind = JINJA_UNDEFINED})
#define JINJA_NONE_VALUE ((jinja_value){.kind = JINJA_NONE})

static inline jinja_value cria_jinja_boolean(bool truth) {
    return (jinja_value){.kind = JINJA_BOOLEAN, .integer = truth};
}

static inline jinja_value cria_jinja_integer(int64_t integer) {
    return (jinja_value){.kind = JINJA_INTEGER, .integer = integer};
}

static inline jinja_value cria_jinja_float(double real) {
    return (jinja_value){.kind = JINJA_FLOAT, .real = real};
}

static inline jinja_value cria_jinja_string(jinja_text text) {
    return (jinja_value){.kind = JINJA_STRING, .text = text};
}

/* A string that borrows the template's own text. */
static inline jinja_value cria_jinja_name(cria_str name) {
    return cria_jinja_string(cria_jinja_own(name));
}

static inline bool cria_jinja_is_integer(jinja_value value) {
    return value.kind == JINJA_BOOLEAN || value.kind == JINJA_INTEGER;
}

static inline bool cria_jinja_is_number(jinja_value value) {
    return cria_jinja_is_integer(value) || value.kind == JINJA_FLOAT;
}

static inline double cria_jinja_real(jinja_value number) {
    return number.kind == JINJA_FLOAT ? number.real : (double)number.integer;
}

static inline bool cria_jinja_has_list(jinja_value value) {
    return value.kind == JINJA_LIST || value.kind == JINJA_TUPLE || value.kind == JINJA_GENERATOR;
}

/* Undefined or none: an argument that was left out, or that asks for the default. */
static inline bool cria_jinja_is_missing(jinja_value value) {
    return value.kind == JINJA_UNDEFINED || value.kind == JINJA_NONE;
}

jinja_value cria_jinja_list(jinja_run *run, jinja_kind kind, jinja_list list);
jinja_value cria_jinja_dict(jinja_run *run, jinja_kind kind, jinja_dict dict);
jinja_value cria_jinja_from_json(jinja_run *run, json_t *json, const json_t *own_strings);
/* The number that `text` spells, or undefined. */
jinja_value cria_jinja_parse_number(jinja_run *run, cria_str text);

void cria_jinja_push(jinja_run *run, jinja_list *list, jinja_value item);
/* NULL if the key is absent. */
jinja_value *cria_jinja_lookup(jinja_run *run, const jinja_dict *dict, jinja_value key);
void cria_jinja_store(jinja_run *run, jinja_dict *dict, jinja_value key, jinja_value value);

/* Fails the run with "expected `wanted`, but got ...", and returns undefined. */
jinja_value cria_jinja_wrong_type(jinja_run *run, const char *wanted, jinja_value got);
/* These fail the run if the value is of another type. */
jinja_text cria_jinja_expect_text(jinja_run *run, jinja_value value);
int64_t cria_jinja_expect_integer(jinja_run *run, jinja_value value);
/* What a loop sees: a list's items, a dict's keys, a string's characters, and nothing for undefined. */
jinja_list cria_jinja_iterate(jinja_run *run, jinja_value value);
/* A dict's (key, value) tuples. */
jinja_list cria_jinja_pairs(jinja_run *run, const jinja_dict *dict);

bool cria_jinja_is_true(jinja_value value);
bool cria_jinja_equal(jinja_run *run, jinja_value a, jinja_value b);
/* Negative, zero or positive. Fails the run for types that have no order. */
int cria_jinja_compare(jinja_run *run, jinja_value a, jinja_value b);
/* The items in the stable order of their keys. */
jinja_list cria_jinja_sort(jinja_run *run, jinja_list items, jinja_list keys, bool descending);

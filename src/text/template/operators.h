/* operators.h: arithmetic, comparison, attributes, subscripts and slices, with Python's meaning. */
#pragma once

#include "text/template/value.h"

typedef enum {
    JINJA_ADD,
    JINJA_SUBTRACT,
    JINJA_MULTIPLY,
    JINJA_DIVIDE,
    JINJA_FLOOR_DIVIDE,
    JINJA_MODULO,
    JINJA_POWER,
    JINJA_CONCATENATE,
    JINJA_EQUAL,
    JINJA_NOT_EQUAL,
    JINJA_LESS,
    JINJA_LESS_EQUAL,
    JINJA_GREATER,
    JINJA_GREATER_EQUAL,
    JINJA_IN,
    JINJA_NOT_IN,
} jinja_operator;

jinja_value cria_jinja_operate(jinja_run *run, jinja_operator operation, jinja_value a, jinja_value b);

/* `a.b` prefers a method to an item of that name, and `a['b']` the item. Each falls back on the other. */
jinja_value cria_jinja_attribute(jinja_run *run, jinja_value object, jinja_value name);
jinja_value cria_jinja_subscript(jinja_run *run, jinja_value object, jinja_value key);
/* A bound that is left out is none. */
jinja_value cria_jinja_take_slice(jinja_run *run, jinja_value object, jinja_value start, jinja_value stop,
                                  jinja_value step);

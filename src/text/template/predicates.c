/* Jinja's tests: `value is name(arguments)`. */
#include "text/template/builtins.h"

#include "text/template/operators.h"

#define KIND(name) (1 << JINJA_##name)

/* Python calls a sequence whatever has a length and subscripts, which undefined values and dicts do. */
enum {
    NUMBERS = KIND(BOOLEAN) | KIND(INTEGER) | KIND(FLOAT),
    SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT),
};

/* The variant is a set of kinds. */
static jinja_value is_of_kind(__attribute__((unused)) jinja_run *run, const jinja_call *call) {
    return cria_jinja_boolean(call->variant & (1 << call->self.kind));
}

static jinja_value is_boolean(__attribute__((unused)) jinja_run *run, const jinja_call *call) {
    return cria_jinja_boolean(call->self.kind == JINJA_BOOLEAN && call->self.integer == call->variant);
}

static jinja_value is_same(jinja_run *run, const jinja_call *call) {
    jinja_value other = call->arguments[0];
    return cria_jinja_boolean(call->self.kind == other.kind && cria_jinja_equal(run, call->self, other));
}

/* The variant is the operator. */
static jinja_value relates(jinja_run *run, const jinja_call *call) {
    return cria_jinja_operate(run, (jinja_operator)call->variant, call->self, call->arguments[0]);
}

/* The variant is the remainder, and the divisor is 2 unless it is given. */
static jinja_value has_remainder(jinja_run *run, const jinja_call *call) {
    jinja_value divisor = cria_jinja_is_missing(call->arguments[0]) ? cria_jinja_integer(2) : call->arguments[0];
    jinja_value remainder = cria_jinja_operate(run, JINJA_MODULO, call->self, divisor);
    return cria_jinja_operate(run, JINJA_EQUAL, remainder, cria_jinja_integer(call->variant));
}

const jinja_builtin cria_jinja_tests[] = {
    {"defined", is_of_kind, {0}, ~KIND(UNDEFINED)},
    {"undefined", is_of_kind, {0}, KIND(UNDEFINED)},
    {"none", is_of_kind, {0}, KIND(NONE)},
    {"string", is_of_kind, {0}, KIND(STRING)},
    {"mapping", is_of_kind, {0}, KIND(DICT)},
    {"sequence", is_of_kind, {0}, SEQUENCES},
    {"iterable", is_of_kind, {0}, SEQUENCES | KIND(GENERATOR) | KIND(LOOP)},
    {"callable", is_of_kind, {0}, KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(BUILTIN)},
    {"number", is_of_kind, {0}, NUMBERS},
    {"integer", is_of_kind, {0}, KIND(INTEGER)},
    {"float", is_of_kind, {0}, KIND(FLOAT)},
    {"boolean", is_of_kind, {0}, KIND(BOOLEAN)},
    {"true", is_boolean, {0}, true},
    {"false", is_boolean, {0}, false},
    {"sameas", is_same, {"other"}, 0},
    {"even", has_remainder, {0}, 0},
    {"odd", has_remainder, {0}, 1},
    {"divisibleby", has_remainder, {"num"}, 0},
    {"in", relates, {"seq"}, JINJA_IN},
    {"equalto", relates, {"other"}, JINJA_EQUAL},
    {"eq", relates, {"other"}, JINJA_EQUAL},
    {"==", relates, {"other"}, JINJA_EQUAL},
    {"ne", relates, {"other"}, JINJA_NOT_EQUAL},
    {"!=", relates, {"other"}, JINJA_NOT_EQUAL},
    {"lt", relates, {"other"}, JINJA_LESS},
    {"<", relates, {"other"}, JINJA_LESS},
    {"le", relates, {"other"}, JINJA_LESS_EQUAL},
    {"<=", relates, {"other"}, JINJA_LESS_EQUAL},
    {"gt", relates, {"other"}, JINJA_GREATER},
    {">", relates, {"other"}, JINJA_GREATER},
    {"ge", relates, {"other"}, JINJA_GREATER_EQUAL},
    {">=", relates, {"other"}, JINJA_GREATER_EQUAL},
    {0},
};

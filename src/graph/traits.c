#include "graph/traits.h"

#define OF_OPERATOR(op, result, memory, weight) [op] = {result, memory, weight},
#define OF_RECURRENCE(op, weight, run) [op] = {CRIA_GIVES_FLOATS, CRIA_KEEPS_STATE, weight},

static const cria_op_traits TRAITS[CRIA_OP_COUNT] = {CRIA_OPERATORS(OF_OPERATOR) CRIA_RECURRENCES(OF_RECURRENCE)};

cria_op_traits cria_traits_of(cria_op op) {
    return TRAITS[op];
}

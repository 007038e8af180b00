/* array.h: growable arrays. A zeroed array is empty; cria_free(array.data) releases one. */
#pragma once

#include "base/alloc.h"

#define CRIA_ARRAY(type)                                                                                               \
    struct {                                                                                                           \
        type *data; /* NOLINT(bugprone-macro-parentheses): a type cannot be parenthesised. */                          \
        size_t len, capacity;                                                                                          \
    }

/* Makes room for `extra` more items. False when memory runs out, with the array unchanged. */
#define cria_array_reserve(array, extra)                                                                               \
    ((array)->capacity - (array)->len >= (size_t)(extra) ||                                                            \
     cria_array_grow(&(array)->data, &(array)->capacity, (array)->len + (extra), sizeof(__typeof__(*(array)->data))))

/* Appends one item. False when memory runs out. */
#define cria_array_push(array, ...)                                                                                    \
    (cria_array_reserve(array, 1) && ((array)->data[(array)->len] = (__VA_ARGS__), (array)->len++, true))

bool cria_array_grow(void *data_pointer, size_t *capacity, size_t needed, size_t item_size);

typedef CRIA_ARRAY(cria_token) cria_token_array;

/* stand_in.h: finding out how an import rearranges a matrix. A stand-in has the matrix's shape, and each of its entries
 * holds its own place. Whatever is derived from it then shows where each of its rows and columns came from. */
#pragma once

#include "format/tensor.h"

/* `shape` is {columns, rows, slices}. `owner` is only kept, for cria_trace. */
cria_status cria_stand_in(const char *name, const size_t shape[3], const void *owner, cria_tensor *out,
                          cria_error *err);

/* The owner of the stand-in that a tensor's slice is made of, or NULL. */
const void *cria_stand_in_owner(const cria_tensor *derived, size_t slice);

typedef struct {
    size_t slice;             /* Of the stand-in. */
    bool is_transposed;       /* Then `rows` lists the stand-in's columns, and `columns` its rows. */
    uint32_t *rows, *columns; /* The caller's, with room for the derived tensor's numbers of them. */
} cria_trace;

/* For a slice that has an owner. False unless it is a choice of the stand-in's rows and columns. */
bool cria_trace_slice(const cria_tensor *derived, size_t slice, cria_trace *trace);

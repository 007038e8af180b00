/* profile.h: where an executor's time goes. */
#pragma once

#include "cria.h"

typedef struct {
    char name[32];
    double ms;
    /* Of weights and cache, each counted once in a step. */
    double n_bytes;
    double n_integer_products, n_float_products;
} cria_profile_line;

/* Zeroed means empty. */
typedef struct {
    cria_profile_line lines[64];
    size_t n_lines;
} cria_profile;

/* Adds to the line of that name. */
void cria_profile_add(cria_profile *profile, const cria_profile_line *work);

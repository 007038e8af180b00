/* ceilings.h: the limits that bound inference on this CPU.
 *
 * Generation cannot beat   bytes / bytes of weights and cache touched per token.
 * A prompt cannot beat     integer_products / weights multiplied per token.
 * That figure is for the vector dot product of the level that CRIA_CPU allows; AMX and i8mm go higher. */
#pragma once

#include "cria.h"

/* Per second. A rate that the level has no instruction for is 0. */
typedef struct {
    double bytes, integer_products, float_products;
} cli_ceilings;

/* Takes about a second, and 1 GiB. 0 threads means one per usable core. */
cria_status cli_measure_ceilings(uint32_t n_threads, cli_ceilings *out, cria_error *err);

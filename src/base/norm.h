/* norm.h: scaling a vector to a given length. */
#pragma once

#include "cria.h"

/* `norm` is the p of the p-norm that becomes 1; 0 fits the numbers to int16, and CRIA_UNLIMITED changes nothing. */
void cria_normalise(float *vector, size_t len, uint32_t norm);

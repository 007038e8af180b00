#include "base/norm.h"

#include <math.h>

void cria_normalise(float *vector, size_t len, uint32_t norm) {
    if (norm == CRIA_UNLIMITED) return;
    double largest = 0, sum = 0;
    for (size_t i = 0; i < len; i++) largest = fmax(largest, fabsf(vector[i]));
    if (largest == 0) return;
    for (size_t i = 0; i < len; i++) sum += pow(fabsf(vector[i]) / largest, norm);
    double size = norm == 0 ? largest / 32760 : largest * pow(sum, 1.0 / norm);
    for (size_t i = 0; i < len; i++) vector[i] = (float)(vector[i] / size);
}

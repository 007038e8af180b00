#include "base/decimal.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>

cria_digits cria_shortest_digits(double magnitude) {
    char text[40];
    for (int n_decimals = 0; n_decimals < DBL_DECIMAL_DIG; n_decimals++) {
        snprintf(text, sizeof text, "%.*e", n_decimals, magnitude);
        if (strtod(text, NULL) == magnitude) break;
    }
    cria_digits shortest = {0};
    const char *c = text;
    for (char *out = shortest.digits; *c != 'e'; c++)
        if (*c >= '0' && *c <= '9') *out++ = *c; /* The decimal point depends on the locale. */
    shortest.exponent = (int)strtol(c + 1, NULL, 10);
    return shortest;
}

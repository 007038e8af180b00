#include "base/elementary.h"

#include <math.h>
#include <stdint.h>

/* Each constant is cut into parts whose products with a small whole number are exact. */
static const double LN2_HIGH = 0x1.62e42feep-1, LN2_LOW = 0x1.a39ef35793c76p-33;
static const double HALF_PI_HIGH = 0x1.921fb8p0, HALF_PI_MIDDLE = -0x1.5dde98p-23, HALF_PI_LOW = 0x1.8469898cc517p-48;

double cria_exp(double x) {
    if (isnan(x)) return x;
    if (x > 710) return INFINITY;
    if (x < -746) return 0;
    double twos = floor(x / (LN2_HIGH + LN2_LOW) + 0.5), rest = x - twos * LN2_HIGH - twos * LN2_LOW, series = 1;
#pragma GCC unroll 16
    for (int n = 13; n >= 1; n--) series = 1 + series * rest * (1.0 / n);
    return ldexp(series, (int)twos);
}

double cria_ln(double x) {
    if (x == 0) return -INFINITY;
    if (!(x > 0)) return NAN;
    if (isinf(x)) return x;
    int twos;
    double mantissa = frexp(x, &twos);
    if (mantissa < M_SQRT1_2) {
        mantissa *= 2;
        twos--;
    }
    double t = (mantissa - 1) / (mantissa + 1), series = 0; /* log m = 2 atanh t */
#pragma GCC unroll 16
    for (int n = 21; n >= 1; n -= 2) series = series * (t * t) + 1.0 / n;
    return twos * LN2_HIGH + (twos * LN2_LOW + 2 * t * series);
}

double cria_pow(double base, double exponent) {
    return exponent == 0 ? 1 : cria_exp(exponent * cria_ln(base));
}

void cria_sincos(double angle, double *sine, double *cosine) {
    double quarters = floor(angle * (2 / CRIA_PI) + 0.5);
    double rest = angle - quarters * HALF_PI_HIGH - quarters * HALF_PI_MIDDLE - quarters * HALF_PI_LOW;
    double s = 1, c = 1;
#pragma GCC unroll 16
    for (int n = 16; n >= 2; n -= 2) {
        s = 1 - s * (rest * rest) * (1.0 / (n * (n + 1)));
        c = 1 - c * (rest * rest) * (1.0 / (n * (n - 1)));
    }
    s *= rest;
    const double turned[4] = {s, c, -s, -c};
    *sine = turned[(int64_t)quarters & 3];
    *cosine = turned[((int64_t)quarters + 1) & 3];
}

/* elementary.h: exp, log, sine and cosine from additions, multiplications and divisions alone. A C library's differ
 * between versions and CPUs in the last bit; these give the same bits everywhere, within 1e-15 of the truth. */
#pragma once

#define CRIA_PI 3.14159265358979323846

double cria_exp(double x);
double cria_ln(double x);
/* For base > 0. */
double cria_pow(double base, double exponent);
/* For |angle| < 2^31. */
void cria_sincos(double angle, double *sine, double *cosine);

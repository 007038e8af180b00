/* decimal.h: a double's decimal digits, whatever the locale of the program that uses the library. */
#pragma once

typedef struct {
    char digits[18]; /* Ends in NUL. */
    int exponent;    /* The power of ten of the first digit. */
} cria_digits;

/* The fewest significant digits that read back as `magnitude`, which is finite and not negative. */
cria_digits cria_shortest_digits(double magnitude);

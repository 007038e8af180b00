/* take.h: reading a view from its front, for the parsers of GBNF, patterns and pointers. */
#pragma once

#include "cria.h"

/* Takes the first character off valid, non-empty UTF-8. */
uint32_t cria_take_char(cria_str *text);
/* Takes `prefix` off the text, if it starts so. */
bool cria_take(cria_str *text, const char *prefix);
/* Takes at most max_digits digits off the text. False if there are fewer than min_digits. The value saturates just
 * below CRIA_UNLIMITED. */
bool cria_take_number(cria_str *text, unsigned base, size_t min_digits, size_t max_digits, uint32_t *value);

/* regex.h: ECMAScript regular expressions, the kind that JSON Schema has, as rules. */
#pragma once

#include "text/grammar/chars.h"

/* The texts in which the pattern, which is valid UTF-8, matches somewhere. If the pattern is malformed or cannot be
 * enforced, *problem says why and the builder is unharmed; otherwise it is NULL. */
cria_rule cria_rule_regex(cria_rules *rules, cria_str pattern, cria_spelling spelling, const char **problem);

/* driver.h: for programs that answer a Python test's requests, one line of JSON each. */
#pragma once

#include "base/json.h"

#include <stdio.h>
#include <stdlib.h>

/* Ends the program, and so fails the test. */
static inline void require(bool condition, const char *message) {
    if (condition) return;
    fprintf(stderr, "%s\n", message);
    _Exit(1);
}

/* Fills in `answer`. */
typedef cria_status (*test_handler)(const json_t *request, json_t *answer, cria_error *err);

/* Answers standard input on standard output, adding "status", "error" and "logged". If a request has "starve", it is
 * first repeated with each allocation failing in turn, which must give CRIA_ERR_NO_MEMORY or the same answer. */
void test_serve(test_handler handle);

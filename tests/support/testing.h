/* testing.h: cmocka, checks that say what went wrong, and seeded random numbers. */
#pragma once

#include "base/span.h"
#include "quant/quant.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define TEST(name) static void name(__attribute__((unused)) void **state)

/* fail_msg never returns; abort tells the analyser so. */
#define CHECK(condition, ...)                                                                                          \
    do {                                                                                                               \
        if (condition) break;                                                                                          \
        fail_msg(__VA_ARGS__);                                                                                         \
        abort();                                                                                                       \
    } while (0)

/* `call` may pass &err. */
#define CHECK_OK(call)                                                                                                 \
    do {                                                                                                               \
        cria_error err = {0};                                                                                          \
        CHECK((call) == CRIA_OK, "%s failed: %s", #call, err.message);                                                 \
    } while (0)

/* `call` must pass &err, and the message must contain `words`. */
#define CHECK_FAILS(call, expected, words)                                                                             \
    do {                                                                                                               \
        cria_error err = {0};                                                                                          \
        cria_status got_status = (call);                                                                               \
        CHECK(got_status == (expected) && strstr(err.message, (words)), "%s gave status %d, \"%s\"", #call,            \
              got_status, err.message);                                                                                \
    } while (0)

/* The state is the seed. */
typedef struct {
    uint64_t state;
} test_random;

uint64_t test_random_bits(test_random *random);
/* In [0, bound). */
uint32_t test_random_below(test_random *random, size_t bound);
/* In [-1, 1). */
float test_random_f32(test_random *random);

/* Whether every back end must multiply by matrices of this type, which may be an id that is no type. */
bool test_is_for_weights(cria_type type);

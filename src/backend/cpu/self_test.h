/* self_test.h: a guard against a faulty CPU, emulator or compiler. It takes about a millisecond. */
#pragma once

#include "backend/cpu/level.h"

/* Whether a level's matrix products give the portable level's bits. Fails only for lack of memory. */
cria_status cria_cpu_self_test(cria_cpu_level level, bool *passes, cria_error *err);

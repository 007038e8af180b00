/* bench_profile.h: `cria bench --profile`. */
#pragma once

#include "base/json.h"
#include "engine/profile.h"

/* Measures the CPU's ceilings if the test ran there, and adds the key "profile" to a test's result. */
cria_status cli_profile_describe(const cria_profile *profile, uint32_t n_threads, json_t *result, cria_error *err);

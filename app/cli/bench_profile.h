/* bench_profile.h: `cria bench --profile`. */
#pragma once

#include "base/json.h"
#include "graph/profile.h"

/* Steps add to `profile` from now on; NULL ends that. The engine must have no requests. */
cria_status cli_profile_attach(cria_engine *engine, cria_profile *profile, cria_error *err);
/* Measures the machine's ceilings, and adds the key "profile" to a test's result. */
cria_status cli_profile_describe(const cria_profile *profile, uint32_t n_threads, json_t *result, cria_error *err);
/* Prints that key's value as a table. */
void cli_profile_print(const json_t *lines);

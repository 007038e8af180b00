/* bench_table.h: the results of `cria bench` in Markdown. */
#pragma once

#include "base/json.h"

/* Prints one test's row, and its profile if it has one. */
void cli_bench_print_table(const json_t *result, bool is_first);

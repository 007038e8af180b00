/* check.h: whether cria can run a model, as far as its settings and its tensors' names, types and shapes tell. */
#pragma once

#include "load/source.h"

/* Fails only with what loading would find unsupported or past a limit. The tensors may hold zeros in place of their
 * values, so what seems damaged passes. So does a drafter of a known kind, which needs its target to be judged. */
cria_status cria_model_check(const char *path, cria_source_options options, cria_error *err);

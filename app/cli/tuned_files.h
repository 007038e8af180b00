/* tuned_files.h: where `cria tune` keeps its work, in the user's cache. */
#pragma once

#include "hub/cache.h"

typedef struct {
    cria_path drafter, corpus;
} cli_tuned_files;

/* Touches no file. Fails if the environment names no cache. */
cria_status cli_find_tuned_files(const cria_model *model, cli_tuned_files *out, cria_error *err);
/* Tells of `cria tune`, unless this user has been told before or that could not be noted. */
void cli_mention_tuning(void);

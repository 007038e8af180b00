/* cache_folder.h: where the cache on disk lies: a folder of its own in `cache_dir`, which only its user can enter. */
#pragma once

#include "cria.h"

/* Makes the folders that are missing. The caller closes the descriptor, which is -1 after a failure. */
cria_status cria_cache_folder_open(const char *cache_dir, int *descriptor, cria_error *err);

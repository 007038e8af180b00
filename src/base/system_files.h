/* system_files.h: reading the small text files of /proc and /sys. Any of them may be missing, so nothing here fails. */
#pragma once

#include <stdint.h>
#include <stdio.h>

/* NULL if folder/name cannot be read. */
FILE *cria_system_file_open(const char *folder, const char *name);
/* The number after `label` on the first line that starts with it. `otherwise` if there is none, or it is negative. */
uint64_t cria_system_file_number(const char *folder, const char *name, const char *label, uint64_t otherwise);

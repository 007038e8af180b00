#include "base/system_files.h"

#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

FILE *cria_system_file_open(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re") : NULL;
}

uint64_t cria_system_file_number(const char *folder, const char *name, const char *label, uint64_t otherwise) {
    FILE *file = cria_system_file_open(folder, name);
    if (!file) return otherwise;
    char line[256], *text = line + strlen(label), *end;
    bool is_found = false;
    while (!is_found && fgets(line, sizeof line, file)) is_found = strncmp(line, label, strlen(label)) == 0;
    fclose(file);
    if (!is_found) return otherwise;
    long long number = strtoll(text, &end, 10);
    return end == text || number < 0 ? otherwise : (uint64_t)number;
}

#include "graph/profile.h"

#include "base/span.h"

static cria_profile_line *find_line(cria_profile *profile, const char *name) {
    for (size_t i = 0; i < profile->n_lines; i++)
        if (strcmp(profile->lines[i].name, name) == 0) return &profile->lines[i];
    if (profile->n_lines < CRIA_COUNT(profile->lines)) profile->n_lines++;
    return &profile->lines[profile->n_lines - 1];
}

void cria_profile_add(cria_profile *profile, const cria_profile_line *work) {
    cria_profile_line *line = find_line(profile, work->name);
    memcpy(line->name, work->name, sizeof line->name);
    line->ms += work->ms;
    line->n_bytes += work->n_bytes;
    line->n_integer_products += work->n_integer_products;
    line->n_float_products += work->n_float_products;
}

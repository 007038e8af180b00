#include "backend/cpu/level.h"

#include "backend/cpu/self_test.h"
#include "base/log.h"
#include "base/span.h"
#include "base/status.h"

#include <stdio.h>
#include <stdlib.h>

#define NAME(unused, level, name, tables) name,
static const char *const names[] = {CRIA_EACH_LEVEL(NAME, )};

const char *cria_cpu_level_name(cria_cpu_level level) {
    return names[level];
}

static cria_status find_level(const char *name, size_t *out, cria_error *err) {
    char choices[16 * CRIA_LEVEL_COUNT];
    size_t len = 0;
    for (size_t level = 0; level < CRIA_LEVEL_COUNT; level++) {
        *out = level;
        if (strcmp(name, names[level]) == 0) return CRIA_OK;
        len += (size_t)snprintf(choices + len, sizeof choices - len, "%s%s", level ? ", " : "", names[level]);
    }
    return cria_fail(err, CRIA_ERR_INVALID, "CRIA_CPU is \"%.40s\"; unset it, or use one of %s", name, choices);
}

cria_status cria_cpu_level_choose(cria_cpu_level *out, cria_error *err) {
    const char *cap = getenv("CRIA_CPU");
    size_t level = CRIA_LEVEL_COUNT - 1;
    if (cap && *cap) CRIA_TRY(find_level(cap, &level, err));
    for (; level != cria_level_portable; level--) {
        if (!cria_cpu_level_runs_here((cria_cpu_level)level)) continue;
        bool passes;
        CRIA_TRY(cria_cpu_self_test((cria_cpu_level)level, &passes, err));
        if (passes) break;
        cria_log(CRIA_LOG_WARNING, "%s gives wrong results on this CPU, so a slower level is used", names[level]);
    }
    *out = (cria_cpu_level)level;
    return CRIA_OK;
}

#include "backend/cpu/level.h"

#include "base/span.h"
#include "base/status.h"

#include <stdio.h>
#include <stdlib.h>

#if defined(__x86_64__)
#include <cpuid.h>

static const char *const names[CRIA_LEVEL_COUNT] = {"portable", "avx2", "avx-vnni", "avx512", "avx512-vnni"};

/* clang 14's __builtin_cpu_supports does not know it. */
static bool has_avx_vnni(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI);
}

/* Every CPU with AVX2 and FMA has F16C. The builtin also asks whether the system saves the registers. */
bool cria_cpu_level_runs_here(cria_cpu_level level) {
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    switch (level) {
    case cria_level_avx2: return avx2;
    case cria_level_avx_vnni: return avx2 && has_avx_vnni();
    case cria_level_avx512: return avx512;
    case cria_level_avx512_vnni: return avx512 && __builtin_cpu_supports("avx512vnni");
    default: return level == cria_level_portable;
    }
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

static const char *const names[CRIA_LEVEL_COUNT] = {"portable", "neon"};

bool cria_cpu_level_runs_here(cria_cpu_level level) {
    return level == cria_level_portable || (getauxval(AT_HWCAP) & HWCAP_ASIMDDP);
}
#else
static const char *const names[CRIA_LEVEL_COUNT] = {"portable"};

bool cria_cpu_level_runs_here(cria_cpu_level level) {
    return level == cria_level_portable;
}
#endif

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
    while (!cria_cpu_level_runs_here((cria_cpu_level)level)) level--;
    *out = (cria_cpu_level)level;
    return CRIA_OK;
}

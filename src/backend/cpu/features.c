/* Which levels this CPU can run. */
#include "backend/cpu/level.h"

#include "base/system.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* clang 14's __builtin_cpu_supports knows neither of these. */
static bool has_avx_vnni(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI);
}

static bool has_amx(void) {
    enum { TILES_AND_INT8 = 3 << 24 };
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx & TILES_AND_INT8) == TILES_AND_INT8;
}

/* Every CPU with AVX2 and FMA has F16C. The builtin also asks whether the system saves the registers. */
bool cria_cpu_level_runs_here(cria_cpu_level level) {
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    bool avx512_vnni = avx512 && __builtin_cpu_supports("avx512vnni");
    switch (level) {
    case cria_level_avx2: return avx2;
    case cria_level_avx_vnni: return avx2 && has_avx_vnni();
    case cria_level_avx512: return avx512;
    case cria_level_avx512_vnni: return avx512_vnni;
    case cria_level_amx: return avx512_vnni && has_amx() && cria_request_tile_registers();
    default: return level == cria_level_portable;
    }
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

bool cria_cpu_level_runs_here(cria_cpu_level level) {
    bool neon = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
    switch (level) {
    case cria_level_neon: return neon;
    case cria_level_i8mm: return neon && (getauxval(AT_HWCAP2) & HWCAP2_I8MM);
    default: return level == cria_level_portable;
    }
}
#else
bool cria_cpu_level_runs_here(cria_cpu_level level) {
    return level == cria_level_portable;
}
#endif

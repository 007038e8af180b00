/* The two limits that bound inference on this CPU, measured with all cores.
 *
 * Generation cannot beat   read GB/s  / bytes of weights and cache touched per token.
 * A prompt cannot beat     int8 GMAC/s / weights multiplied per token.
 * The int8 figure is for the vector dot product of the level that CRIA_CPU allows; AMX and i8mm go higher. */
#include "backend/cpu/level.h"
#include "base/system.h"
#include "base/thread_pool.h"
#include "support/testing.h"

#include <math.h>
#include <stdio.h>

enum { RUNS = 7, LINE = 64, STEPS = 30000000, CHAINS = 10 };
static const size_t BYTES = (size_t)2 << 30;

typedef struct {
    const uint8_t *data;
    size_t n_threads, n_streams;
} reading;

/* Touching a line brings in all of it. */
static void read_share(void *context, size_t item, __attribute__((unused)) size_t thread) {
    const reading *r = context;
    size_t length = BYTES / r->n_threads / r->n_streams;
    const uint8_t *share = r->data + item * length * r->n_streams, *end = share + length * r->n_streams;
    for (size_t i = 0; i < length; i += LINE) {
        for (const uint8_t *at = share + i; at < end; at += length) {
            __builtin_prefetch(at + 2048, 0, 2);
            (void)*(const volatile uint8_t *)at;
        }
    }
}

/* Assembly needs no compiler flags and is never optimised away. It runs once for each of CHAINS registers, \sum. */
#if defined(__x86_64__)
#define DOTS(code) __asm__ volatile(".irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9\n" code "\n.endr" ::: REGISTERS)
#define REGISTERS "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10"

/* Returns how many multiplications each of its dot products makes; 0 if the level has none. */
static size_t run_dots(cria_cpu_level level) {
    for (size_t i = 0; level == cria_level_avx2 && i < STEPS; i++)
        DOTS("vpmaddubsw %%ymm11, %%ymm12, %%ymm10; vpaddw %%ymm10, %%ymm\\sum, %%ymm\\sum");
    for (size_t i = 0; level == cria_level_avx_vnni && i < STEPS; i++)
        DOTS("%{vex%} vpdpbusd %%ymm11, %%ymm12, %%ymm\\sum");
    for (size_t i = 0; level == cria_level_avx512 && i < STEPS; i++)
        DOTS("vpmaddubsw %%zmm11, %%zmm12, %%zmm10; vpaddw %%zmm10, %%zmm\\sum, %%zmm\\sum");
    for (size_t i = 0; level == cria_level_avx512_vnni && i < STEPS; i++) DOTS("vpdpbusd %%zmm11, %%zmm12, %%zmm\\sum");
    if (level != cria_level_portable) __asm__ volatile("vzeroupper");
    return level >= cria_level_avx512 ? 64 : level >= cria_level_avx2 ? 32 : 0;
}
#elif defined(__aarch64__)
static size_t run_dots(cria_cpu_level level) {
    for (size_t i = 0; level == cria_level_neon && i < STEPS; i++)
        __asm__ volatile(".arch armv8.2-a+dotprod\n.irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 16, 17\n"
                         "sdot v\\sum\\().4s, v18.16b, v19.16b\n.endr" ::
                             : "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v16", "v17");
    return level == cria_level_neon ? 16 : 0;
}
#else
static size_t run_dots(__attribute__((unused)) cria_cpu_level level) {
    return 0;
}
#endif

typedef struct {
    cria_cpu_level level;
    _Atomic uint64_t n_macs;
} multiplying;

static void multiply_share(void *context, __attribute__((unused)) size_t item, __attribute__((unused)) size_t thread) {
    multiplying *m = context;
    m->n_macs += (uint64_t)STEPS * CHAINS * run_dots(m->level);
}

static double seconds_for(cria_pool *pool, cria_task task, void *context) {
    double start = cria_now_ms();
    cria_pool_run(pool, cria_pool_size(pool), task, context);
    return (cria_now_ms() - start) / 1000;
}

int main(void) {
    cria_cpu_level level;
    cria_pool *pool;
    cria_region memory;
    CHECK_OK(cria_cpu_level_choose(&level, &err));
    CHECK_OK(cria_pool_create(0, &pool, &err));
    CHECK(cria_region_init(&memory, BYTES, CRIA_HUGE_PAGES), "out of memory");
    memset(memory.data, 1, BYTES);

    double read_gbs = 0, int8_gmacs = 0;
    for (size_t run = 0; run < RUNS; run++) {
        /* One core's bandwidth depends on how many streams it reads at once. */
        for (reading r = {memory.data, cria_pool_size(pool), 1}; r.n_streams <= 8; r.n_streams *= 2)
            read_gbs = fmax(read_gbs, 1e-9 * BYTES / seconds_for(pool, read_share, &r));
        multiplying m = {.level = level};
        double seconds = seconds_for(pool, multiply_share, &m);
        int8_gmacs = fmax(int8_gmacs, 1e-9 * m.n_macs / seconds);
    }
    printf("{\"level\": \"%s\", \"threads\": %zu, \"read_gbs\": %.1f, \"int8_gmacs\": %.0f}\n",
           cria_cpu_level_name(level), cria_pool_size(pool), read_gbs, int8_gmacs);
    cria_region_deinit(&memory);
    cria_pool_destroy(pool);
    return 0;
}

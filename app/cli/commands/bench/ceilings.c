#include "cli/commands/bench/ceilings.h"

#include "backend/cpu/level.h"
#include "base/span.h"
#include "base/status.h"
#include "base/system.h"
#include "base/thread_pool.h"

#include <math.h>

enum { RUNS = 5, LINE = 64, STEPS = 10000000, CHAINS = 10 };
static const size_t BYTES = (size_t)1 << 30; /* More than any cache. */

typedef struct {
    const uint8_t *data;
    size_t n_threads, n_streams;
} reading;

/* Touching a line brings in all of it. A single stream is left to the CPU, which on Zen 4 prefetches it best. */
static void read_share(void *context, size_t item, CRIA_UNUSED size_t thread) {
    const reading *r = context;
    size_t length = BYTES / r->n_threads / r->n_streams;
    const uint8_t *share = r->data + item * length * r->n_streams, *end = share + length * r->n_streams;
    for (size_t i = 0; i < length; i += LINE) {
        for (const uint8_t *at = share + i; at < end; at += length) {
            if (r->n_streams > 1) __builtin_prefetch(at + 2048, 0, 2);
            (void)*(const volatile uint8_t *)at;
        }
    }
}

/* Assembly needs no compiler flags and is never optimised away. It runs once for each of CHAINS registers, \sum.
 * Both functions return how many multiplications each of their instructions makes; 0 if the level has none. */
#if defined(__x86_64__)
#define REPEAT(code)                                                                                                   \
    for (size_t i = 0; i < STEPS; i++)                                                                                 \
    __asm__ volatile(".irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9\n" code "\n.endr" ::: REGISTERS)
#define REGISTERS "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10"

static size_t run_integers(cria_cpu_level level) {
    if (level == cria_level_portable) return 0;
    if (level == cria_level_avx2)
        REPEAT("vpmaddubsw %%ymm11, %%ymm12, %%ymm10; vpaddw %%ymm10, %%ymm\\sum, %%ymm\\sum");
    if (level == cria_level_avx_vnni) REPEAT("%{vex%} vpdpbusd %%ymm11, %%ymm12, %%ymm\\sum");
    if (level == cria_level_avx512)
        REPEAT("vpmaddubsw %%zmm11, %%zmm12, %%zmm10; vpaddw %%zmm10, %%zmm\\sum, %%zmm\\sum");
    if (level >= cria_level_avx512_vnni) REPEAT("vpdpbusd %%zmm11, %%zmm12, %%zmm\\sum");
    __asm__ volatile("vzeroupper");
    return level >= cria_level_avx512 ? 64 : 32;
}

static size_t run_floats(cria_cpu_level level) {
    if (level == cria_level_portable) return 0;
    /* Whatever lay in the registers might be subnormal, and slow. */
    __asm__ volatile("vzeroall" ::: REGISTERS, "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
    if (level < cria_level_avx512) REPEAT("vfmadd231ps %%ymm11, %%ymm12, %%ymm\\sum");
    if (level >= cria_level_avx512) REPEAT("vfmadd231ps %%zmm11, %%zmm12, %%zmm\\sum");
    __asm__ volatile("vzeroupper");
    return level >= cria_level_avx512 ? 16 : 8;
}
#elif defined(__aarch64__)
#define REPEAT(code)                                                                                                   \
    for (size_t i = 0; i < STEPS; i++)                                                                                 \
    __asm__ volatile(".arch armv8.2-a+dotprod\n.irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 16, 17\n" code "\n.endr" ::: REGISTERS)
#define REGISTERS "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v16", "v17"

static size_t run_integers(cria_cpu_level level) {
    if (level == cria_level_portable) return 0;
    REPEAT("sdot v\\sum\\().4s, v18.16b, v19.16b");
    return 16;
}

static size_t run_floats(CRIA_UNUSED cria_cpu_level level) {
    REPEAT("fmla v\\sum\\().4s, v18.4s, v19.4s");
    return 4;
}
#else
static size_t run_integers(CRIA_UNUSED cria_cpu_level level) {
    return 0;
}

static size_t run_floats(CRIA_UNUSED cria_cpu_level level) {
    return 0;
}
#endif

typedef struct {
    cria_cpu_level level;
    size_t (*run)(cria_cpu_level level);
    _Atomic uint64_t n_macs;
} multiplying;

static void multiply_share(void *context, CRIA_UNUSED size_t item, CRIA_UNUSED size_t thread) {
    multiplying *m = context;
    m->n_macs += (uint64_t)STEPS * CHAINS * m->run(m->level);
}

static double seconds_for(cria_pool *pool, cria_task task, void *context) {
    double start = cria_now_ms();
    cria_pool_run(pool, cria_pool_size(pool), task, context);
    return (cria_now_ms() - start) / 1000;
}

static double multiplication_rate(cria_pool *pool, multiplying m) {
    double seconds = seconds_for(pool, multiply_share, &m);
    return (double)m.n_macs / seconds;
}

static cli_ceilings measure(cria_pool *pool, cria_cpu_level level, uint8_t *memory) {
    cli_ceilings best = {0};
    memset(memory, 1, BYTES);
    for (size_t run = 0; run < RUNS; run++) {
        /* One core's bandwidth depends on how many streams it reads at once. */
        for (reading r = {memory, cria_pool_size(pool), 1}; r.n_streams <= 8; r.n_streams *= 2)
            best.bytes = fmax(best.bytes, (double)BYTES / seconds_for(pool, read_share, &r));
        best.integer_products =
            fmax(best.integer_products, multiplication_rate(pool, (multiplying){level, .run = run_integers}));
        best.float_products =
            fmax(best.float_products, multiplication_rate(pool, (multiplying){level, .run = run_floats}));
    }
    return best;
}

cria_status cli_measure_ceilings(uint32_t n_threads, cli_ceilings *out, cria_error *err) {
    cria_cpu_level level;
    cria_pool *pool;
    CRIA_TRY(cria_cpu_level_choose(&level, err));
    CRIA_TRY(cria_pool_create(n_threads, &pool, err));
    cria_region memory = {0};
    bool has_memory = cria_region_init(&memory, BYTES, CRIA_HUGE_PAGES);
    if (has_memory) *out = measure(pool, level, memory.data);
    cria_region_deinit(&memory);
    cria_pool_destroy(pool);
    return has_memory ? CRIA_OK : cria_no_memory(err);
}

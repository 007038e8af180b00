/* Fortran reads rows as columns, so it sees every grid transposed. It takes everything by address, and after the
 * arguments the length of each string. */
#include "tune/algebra.h"

#include "base/alloc.h"
#include "base/span.h"
#include "base/system.h"

#include <dlfcn.h>
#include <sched.h>

static struct {
    void (*sgemm)(const char *turn_a, const char *turn_b, int *m, int *n, int *k, float *alpha, float *a, int *lda,
                  float *b, int *ldb, float *beta, float *c, int *ldc, size_t, size_t);
    void (*ssygvd)(int *problem, const char *job, const char *half, int *n, float *a, int *lda, float *b, int *ldb,
                   float *values, float *work, int *work_len, int *integers, int *integers_len, int *info, size_t,
                   size_t);
} lapack;

#define INT(value) (&(int){(int)(value)})

/* OpenBLAS maps a buffer for each core that the process may use, and where a limit forbids that it tries for ever. */
static cria_status check_address_space(cria_error *err) {
    enum { MIB_PER_CORE = 144, LIBRARY_MIB = 64 };
    cpu_set_t cores;
    size_t n_cores = sched_getaffinity(0, sizeof cores, &cores) == 0 ? (size_t)CPU_COUNT(&cores) : 1;
    size_t needed_mib = n_cores * MIB_PER_CORE + LIBRARY_MIB;
    cria_region trial = {0};
    bool fits = cria_region_init(&trial, needed_mib << 20, CRIA_SMALL_PAGES);
    cria_region_deinit(&trial);
    if (fits) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_NO_MEMORY, "OpenBLAS needs %zu MiB of address space; raise the process's limits",
                     needed_mib);
}

/* The caller's own buffer comes with its first large product, which must be while the room is still there. */
static cria_status claim_buffer(cria_error *err) {
    enum { SIDE = 128 };
    cria_arena arena = {0};
    cria_grid zeros = cria_grid_alloc(&arena, SIDE, SIDE), product = cria_grid_alloc(&arena, SIDE, SIDE);
    bool has_room = zeros.data && product.data;
    if (has_room) cria_grid_multiply(CRIA_A_B, zeros, zeros, product);
    cria_arena_deinit(&arena);
    return has_room ? CRIA_OK : cria_no_memory(err);
}

cria_status cria_algebra_load(uint32_t n_threads, cria_error *err) {
    CRIA_TRY(check_address_space(err));
    void *library = dlopen("libopenblas.so.0", RTLD_NOW);
    if (!library)
        return cria_fail(err, CRIA_ERR_NOT_FOUND, "tuning needs OpenBLAS; install it (libopenblas0 on Debian): %s",
                         dlerror());
    void (*set_threads)(int) = dlsym(library, "openblas_set_num_threads");
    lapack.sgemm = dlsym(library, "sgemm_");
    lapack.ssygvd = dlsym(library, "ssygvd_");
    if (!set_threads || !lapack.sgemm || !lapack.ssygvd)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "the system's OpenBLAS lacks LAPACK; install a complete one");
    set_threads((int)n_threads);
    return claim_buffer(err);
}

static void multiply(cria_product_form form, cria_grid a, cria_grid b, float kept, cria_grid out) {
    size_t depth = form == CRIA_AT_B ? a.n_rows : a.width;
    lapack.sgemm(form == CRIA_A_BT ? "T" : "N", form == CRIA_AT_B ? "T" : "N", INT(out.width), INT(out.n_rows),
                 INT(depth), &(float){1}, b.data, INT(b.stride), a.data, INT(a.stride), &kept, out.data,
                 INT(out.stride), 1, 1);
}

void cria_grid_multiply(cria_product_form form, cria_grid a, cria_grid b, cria_grid out) {
    multiply(form, a, b, 0, out);
}

void cria_grid_multiply_add(cria_product_form form, cria_grid a, cria_grid b, cria_grid sum) {
    multiply(form, a, b, 1, sum);
}

cria_status cria_grid_diagonalise(cria_grid a, cria_grid b, cria_error *err) {
    enum { A_TIMES_B = 2 };
    size_t n = a.width, work_len = 1 + 6 * n + 2 * n * n, integers_len = 3 + 5 * n;
    float *work = cria_malloc(work_len + n, sizeof *work);
    int *integers = cria_malloc(integers_len, sizeof *integers), info = 0;
    cria_status status = work && integers ? CRIA_OK : cria_no_memory(err);
    if (status == CRIA_OK)
        lapack.ssygvd(INT(A_TIMES_B), "V", "L", INT(n), a.data, INT(a.stride), b.data, INT(b.stride), work + work_len,
                      work, INT(work_len), integers, INT(integers_len), &info, 1, 1);
    cria_free(work);
    cria_free(integers);
    if (info == 0) return status;
    return cria_fail(err, CRIA_ERR_NOT_FINITE, "the model's states cannot be fitted: LAPACK's ssygvd gave %d", info);
}

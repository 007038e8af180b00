/* Fortran reads rows as columns, so it sees every grid transposed. It takes
 * everything by address, and after the arguments the length of each string. */
#include "tune/algebra.h"

#include "base/alloc.h"
#include "base/span.h"

#include <dlfcn.h>

/* The second is whichever LAPACK the system has chosen, which may be the slow reference. */
static const char *const LIBRARIES[] = {"libopenblas.so.0", "liblapack.so.3"};

static struct {
    void (*sgemm)(const char *turn_a, const char *turn_b, int *m, int *n, int *k, float *alpha, float *a, int *lda,
                  float *b, int *ldb, float *beta, float *c, int *ldc, size_t, size_t);
    void (*ssygvd)(int *problem, const char *job, const char *half, int *n, float *a, int *lda, float *b, int *ldb,
                   float *values, float *work, int *work_len, int *integers, int *integers_len, int *info, size_t,
                   size_t);
} lapack;

#define INT(value) (&(int){(int)(value)})

cria_status cria_algebra_load(uint32_t n_threads, cria_error *err) {
    void *library = NULL;
    for (size_t i = 0; !library && i < CRIA_COUNT(LIBRARIES); i++) library = dlopen(LIBRARIES[i], RTLD_NOW);
    if (!library)
        return cria_fail(err, CRIA_ERR_NOT_FOUND, "tuning needs LAPACK; install OpenBLAS (libopenblas0 on Debian): %s",
                         dlerror());
    lapack.sgemm = dlsym(library, "sgemm_");
    lapack.ssygvd = dlsym(library, "ssygvd_");
    if (!lapack.sgemm || !lapack.ssygvd)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "the system's LAPACK is incomplete; install OpenBLAS");
    void (*set_threads)(int) = dlsym(library, "openblas_set_num_threads");
    if (set_threads) set_threads((int)n_threads);
    return CRIA_OK;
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

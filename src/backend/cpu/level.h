/* level.h: the instruction sets that the kernels are compiled for.
 *
 * Each .c file in kernels/ is compiled once per level and defines one table of functions:
 *     CRIA_DECLARE_KERNELS(cria_row_kernels);                        in its header, after the table's type
 *     const cria_row_kernels CRIA_THIS_LEVEL(cria_row_kernels) = ... in the file
 *     CRIA_KERNELS(cria_row_kernels, level)->norm(...)               in its users */
#pragma once

#include "cria.h"

/* From lowest to highest. cmake/levels.cmake has each one's compiler flags. */
#if defined(__x86_64__)
#define CRIA_EACH_LEVEL(X, arg) X(arg, portable) X(arg, avx2) X(arg, avx_vnni) X(arg, avx512) X(arg, avx512_vnni)
#elif defined(__aarch64__)
#define CRIA_EACH_LEVEL(X, arg) X(arg, portable) X(arg, neon)
#else
#define CRIA_EACH_LEVEL(X, arg) X(arg, portable)
#endif

#define CRIA_LEVEL_ENUMERATOR(prefix, level) prefix##level,
typedef enum { CRIA_EACH_LEVEL(CRIA_LEVEL_ENUMERATOR, cria_level_) CRIA_LEVEL_COUNT } cria_cpu_level;

#define CRIA_LEVEL_DECLARATION(type, level) extern const type type##_##level;
#define CRIA_LEVEL_ADDRESS(type, level) &type##_##level,
#define CRIA_DECLARE_KERNELS(type) CRIA_EACH_LEVEL(CRIA_LEVEL_DECLARATION, type) struct cria_end_of_declarations
#define CRIA_KERNELS(type, level) (((const type *const[]){CRIA_EACH_LEVEL(CRIA_LEVEL_ADDRESS, type)})[level])

#define CRIA_PASTE_LEVEL(type, level) type##_##level
#define CRIA_EXPAND_LEVEL(type, level) CRIA_PASTE_LEVEL(type, level)
#define CRIA_THIS_LEVEL(type) CRIA_EXPAND_LEVEL(type, CRIA_LEVEL)

/* As CRIA_CPU spells it, such as "avx512-vnni". */
const char *cria_cpu_level_name(cria_cpu_level level);
bool cria_cpu_level_runs_here(cria_cpu_level level);
/* The best level that runs here and that CRIA_CPU allows. Fails if CRIA_CPU names no level. */
cria_status cria_cpu_level_choose(cria_cpu_level *out, cria_error *err);

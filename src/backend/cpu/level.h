/* level.h: the instruction sets that the kernels are compiled for.
 *
 * Each .c file in kernels/ is compiled once per level and defines one table of functions:
 *     CRIA_DECLARE_KERNELS(cria_row_kernels);                        in its header, after the table's type
 *     const cria_row_kernels CRIA_THIS_LEVEL(cria_row_kernels) = ... in the file
 *     CRIA_KERNELS(cria_row_kernels, level)->norm(...)               in its users */
#pragma once

#include "cria.h"

/* From lowest to highest: the level, its name in CRIA_CPU, and the level whose tables it uses. cmake/levels.cmake has
 * their compiler flags. */
#if defined(__x86_64__)
#define CRIA_EACH_LEVEL(X, arg)                                                                                        \
    X(arg, portable, "portable", portable)                                                                             \
    X(arg, avx2, "avx2", avx2)                                                                                         \
    X(arg, avx_vnni, "avx-vnni", avx_vnni)                                                                             \
    X(arg, avx512, "avx512", avx512)                                                                                   \
    X(arg, avx512_vnni, "avx512-vnni", avx512_vnni)                                                                    \
    X(arg, amx, "amx", avx512_vnni)
#elif defined(__aarch64__)
#define CRIA_EACH_LEVEL(X, arg)                                                                                        \
    X(arg, portable, "portable", portable)                                                                             \
    X(arg, neon, "neon", neon)                                                                                         \
    X(arg, i8mm, "i8mm", i8mm)
#else
#define CRIA_EACH_LEVEL(X, arg) X(arg, portable, "portable", portable)
#endif

#define CRIA_LEVEL_ENUMERATOR(prefix, level, name, tables) prefix##level,
typedef enum { CRIA_EACH_LEVEL(CRIA_LEVEL_ENUMERATOR, cria_level_) CRIA_LEVEL_COUNT } cria_cpu_level;

#define CRIA_LEVEL_DECLARATION(type, level, name, tables) extern const type type##_##tables;
#define CRIA_LEVEL_ADDRESS(type, level, name, tables) &type##_##tables,
#define CRIA_DECLARE_KERNELS(type) CRIA_EACH_LEVEL(CRIA_LEVEL_DECLARATION, type) struct cria_end_of_declarations
#define CRIA_KERNELS(type, level) (((const type *const[]){CRIA_EACH_LEVEL(CRIA_LEVEL_ADDRESS, type)})[level])

#define CRIA_PASTE_LEVEL(type, level) type##_##level
#define CRIA_EXPAND_LEVEL(type, level) CRIA_PASTE_LEVEL(type, level)
#define CRIA_THIS_LEVEL(type) CRIA_EXPAND_LEVEL(type, CRIA_LEVEL)

/* As CRIA_CPU spells it, such as "avx512-vnni". */
const char *cria_cpu_level_name(cria_cpu_level level);
bool cria_cpu_level_runs_here(cria_cpu_level level);
/* The best level that runs here, that CRIA_CPU allows, and that gives the portable level's bits in a short test. Fails
 * if CRIA_CPU names no level. */
cria_status cria_cpu_level_choose(cria_cpu_level *out, cria_error *err);

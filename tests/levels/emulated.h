/* emulated.h: AVX-VNNI, AVX-512 and AMX in plain C, after Intel's manual, so that a CPU with only AVX2 can test their
 * kernels. The compiler includes this before each kernel. EMULATED_BITS is the width of the level's registers. */
#pragma once

#include "base/half.h"

#include <immintrin.h>
#include <math.h>
#include <string.h>

#if EMULATED_BITS == 512
typedef __m512i wide_integers;
#else
typedef __m256i wide_integers;
#endif

typedef union {
    wide_integers whole;
    float f32[EMULATED_BITS / 32];
    int32_t i32[EMULATED_BITS / 32];
    uint32_t u32[EMULATED_BITS / 32];
    int16_t i16[EMULATED_BITS / 16];
    uint16_t u16[EMULATED_BITS / 16];
    int8_t i8[EMULATED_BITS / 8];
    uint8_t u8[EMULATED_BITS / 8];
} emulated;

#define LANES(value) ((emulated){(wide_integers)(value)})
#define EACH(view) for (size_t i = 0; i < sizeof(emulated) / sizeof(((emulated *)0)->view[0]); i++)

/* Defines an instruction whose result's lane i is `expression`. */
#define INSTRUCTION(name, parameters, view, expression)                                                                \
    static inline wide_integers name parameters {                                                                      \
        emulated result;                                                                                               \
        EACH(view) result.view[i] = (expression);                                                                      \
        return result.whole;                                                                                           \
    }

#define DOT_4(a, b, at)                                                                                                \
    ((a)[at] * (b)[at] + (a)[(at) + 1] * (b)[(at) + 1] + (a)[(at) + 2] * (b)[(at) + 2] + (a)[(at) + 3] * (b)[(at) + 3])

INSTRUCTION(vpdpbusd, (emulated sum, emulated a, emulated b), u32, sum.u32[i] + DOT_4(a.u8, b.i8, 4 * i))
INSTRUCTION(vpdpwssd, (emulated sum, emulated a, emulated b), u32,
            sum.u32[i] + a.i16[2 * i] * b.i16[2 * i] + a.i16[2 * i + 1] * b.i16[2 * i + 1])

#define X86_FINISH(sum)
#define X86_ADD_HALVES(sum, term) ((sum) = (reg_i32)((reg_u16)(sum) + (reg_u16)(term)))
#define X86_VNNI(instruction, sum, a, b) ((sum) = (reg_i32)instruction(LANES(sum), LANES(a), LANES(b)))

#if EMULATED_BITS == 512
#include "levels/emulated_amx.h"
#include "levels/emulated_avx512.h"
#endif

// NOLINTBEGIN(bugprone-reserved-identifier): the kernels choose their code by the compiler's names.
#if EMULATED_BITS == 512
#define __AVX512F__ 1
#endif
#if EMULATED_VNNI
#define __AVX512VNNI__ 1
#define __AVXVNNI__ 1
#endif
// NOLINTEND(bugprone-reserved-identifier)

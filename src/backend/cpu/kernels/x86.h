/* x86.h: the intrinsics, and the few things that they cannot say. */
#pragma once

#include <immintrin.h>

#ifndef X86_VNNI /* An emulation brings its own. */
/* Stops the compiler from reordering a tile's additions, which takes more registers than exist. */
#define X86_FINISH(sum) __asm__("" : "+v"(sum))

/* Adds 16-bit halves in the sum's own register. Otherwise gcc copies most sums as it adds to them. A sum that the
 * compiler knows is the same in every lane, so one lane tells whether there is anything to add to. */
#define X86_ADD_HALVES(sum, term)                                                                                      \
    do {                                                                                                               \
        if (__builtin_constant_p((sum)[0]) && (sum)[0] == 0)                                                           \
            (sum) = (reg_i32)(term);                                                                                   \
        else                                                                                                           \
            __asm__("vpaddw %1, %0, %0" : "+v"(sum) : "v"(term));                                                      \
    } while (0)

/* vpdpbusd or vpdpwssd. gcc 12 copies the sum before and after their intrinsics. */
#ifdef __AVX512F__
#define X86_VNNI(instruction, sum, a, b) __asm__(#instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#else
#define X86_VNNI(instruction, sum, a, b) __asm__("%{vex%} " #instruction " %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#endif
#endif

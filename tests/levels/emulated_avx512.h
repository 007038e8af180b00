/* emulated_avx512.h: the part of emulated.h that is AVX-512. */
#pragma once

/* Defines an instruction whose result's bit i is `expression`. */
#define COMPARISON(name, parameters, view, expression)                                                                 \
    static inline uint64_t name parameters {                                                                           \
        uint64_t mask = 0;                                                                                             \
        EACH(view) mask |= (uint64_t)(expression) << i;                                                                \
        return mask;                                                                                                   \
    }

static inline size_t lane_chosen(int order, size_t place) {
    return order >> 2 * place & 3;
}

static inline int saturate(int sum) {
    return sum > INT16_MAX ? INT16_MAX : sum < INT16_MIN ? INT16_MIN : sum;
}

static inline __m128i cvtepi32_epi8(emulated a) {
    __v16qs bytes = {0};
    EACH(i32) bytes[i] = (int8_t)a.i32[i];
    return (__m128i)bytes;
}

static inline __m256i cvtps_ph(emulated a) {
    __v16hu halves = {0};
    EACH(f32) halves[i] = cria_f32_to_f16(a.f32[i]);
    return (__m256i)halves;
}

// clang-format off
INSTRUCTION(round_to_nearest, (emulated a), f32, nearbyintf(a.f32[i]))
INSTRUCTION(loadu_si512, (const void *memory), u8, ((const uint8_t *)memory)[i])
INSTRUCTION(fmadd_ps, (emulated a, emulated b, emulated c), f32, fmaf(a.f32[i], b.f32[i], c.f32[i]))
INSTRUCTION(max_ps, (emulated a, emulated b), f32, a.f32[i] > b.f32[i] ? a.f32[i] : b.f32[i])
INSTRUCTION(min_ps, (emulated a, emulated b), f32, a.f32[i] < b.f32[i] ? a.f32[i] : b.f32[i])
INSTRUCTION(permute_ps, (emulated a, int order), f32, a.f32[i / 4 * 4 + lane_chosen(order, i % 4)])
INSTRUCTION(shuffle_f32x4, (emulated a, emulated b, int order), f32, (i < 8 ? a : b).f32[4 * lane_chosen(order, i / 4) + i % 4])
INSTRUCTION(cvtph_ps, (__m256i halves), f32, cria_f16_to_f32(((__v16hu)halves)[i]))
INSTRUCTION(cvtepi8_epi32, (__m128i bytes), i32, ((__v16qs)bytes)[i])
INSTRUCTION(cvtepu16_epi32, (__m256i halves), i32, ((__v16hu)halves)[i])
INSTRUCTION(broadcast_i32x4, (__m128i four), i32, ((__v4si)four)[i % 4])
INSTRUCTION(set1_epi16, (int value), i16, value)
INSTRUCTION(madd_epi16, (emulated a, emulated b), u32,
            (uint32_t)(a.i16[2 * i] * b.i16[2 * i]) + a.i16[2 * i + 1] * b.i16[2 * i + 1])
INSTRUCTION(maddubs_epi16, (emulated a, emulated b), i16,
            saturate(a.u8[2 * i] * b.i8[2 * i] + a.u8[2 * i + 1] * b.i8[2 * i + 1]))
INSTRUCTION(mask_mov_epi16, (emulated rest, uint64_t mask, emulated a), u16, (mask >> i & 1 ? a : rest).u16[i])
INSTRUCTION(permutex2var_epi16, (emulated a, emulated indices, emulated b), u16,
            (indices.u16[i] & 32 ? b : a).u16[indices.u16[i] & 31])
INSTRUCTION(shuffle_epi8, (emulated a, emulated indices), u8,
            indices.u8[i] & 128 ? 0 : a.u8[i / 16 * 16 + indices.u8[i] % 16])
COMPARISON(movepi32_mask, (emulated a), i32, a.i32[i] < 0)
COMPARISON(test_epi16_mask, (emulated a, emulated b), u16, (a.u16[i] & b.u16[i]) != 0)
COMPARISON(cmpge_epu16_mask, (emulated a, emulated b), u16, a.u16[i] >= b.u16[i])
// clang-format on

/* Without optimisation, and in clang, these are macros already. */
#undef _mm512_cmpge_epu16_mask
#undef _mm512_cvtps_ph
#undef _mm512_permute_ps
#undef _mm512_roundscale_ps
#undef _mm512_shuffle_f32x4

// NOLINTBEGIN(bugprone-reserved-identifier)
#define _mm512_setzero_si512() ((__m512i){0})
#define _mm512_loadu_si512 loadu_si512
#define _mm512_roundscale_ps(a, mode) ((__m512)round_to_nearest(LANES(a)))
#define _mm512_cvtps_ph(a, mode) cvtps_ph(LANES(a))
#define _mm512_cvtepi32_epi8(a) cvtepi32_epi8(LANES(a))
#define _mm512_fmadd_ps(a, b, c) ((__m512)fmadd_ps(LANES(a), LANES(b), LANES(c)))
#define _mm512_max_ps(a, b) ((__m512)max_ps(LANES(a), LANES(b)))
#define _mm512_min_ps(a, b) ((__m512)min_ps(LANES(a), LANES(b)))
#define _mm512_permute_ps(a, order) ((__m512)permute_ps(LANES(a), order))
#define _mm512_shuffle_f32x4(a, b, order) ((__m512)shuffle_f32x4(LANES(a), LANES(b), order))
#define _mm512_cvtph_ps(halves) ((__m512)cvtph_ps(halves))
#define _mm512_cvtepi8_epi32(bytes) cvtepi8_epi32(bytes)
#define _mm512_cvtepu16_epi32(halves) cvtepu16_epi32(halves)
#define _mm512_broadcast_i32x4(four) broadcast_i32x4(four)
#define _mm512_set1_epi16(value) set1_epi16(value)
#define _mm512_madd_epi16(a, b) madd_epi16(LANES(a), LANES(b))
#define _mm512_maddubs_epi16(a, b) maddubs_epi16(LANES(a), LANES(b))
#define _mm512_mask_mov_epi16(rest, mask, a) mask_mov_epi16(LANES(rest), mask, LANES(a))
#define _mm512_permutex2var_epi16(a, indices, b) permutex2var_epi16(LANES(a), LANES(indices), LANES(b))
#define _mm512_shuffle_epi8(a, indices) shuffle_epi8(LANES(a), LANES(indices))
#define _mm512_movepi32_mask(a) movepi32_mask(LANES(a))
#define _mm512_test_epi16_mask(a, b) test_epi16_mask(LANES(a), LANES(b))
#define _mm512_cmpge_epu16_mask(a, b) cmpge_epu16_mask(LANES(a), LANES(b))
// NOLINTEND(bugprone-reserved-identifier)

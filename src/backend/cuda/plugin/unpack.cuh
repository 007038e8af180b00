/* unpack.cuh: each type of weight, from an item to its recipe. Codes and heads have the bits that the file gave them,
 * and quant/quant.c says what they mean. ../layout.c says which bytes go into fragments. */
#pragma once

#include "backend/cuda/plugin/unpack_grids.cuh"

#include <type_traits>

/* cria_iq4_values */
__device__ inline uint4 iq4_values(uint4 nibbles) {
    return look_up(nibbles, {0xBFAD9881, 0xF6EADDCF, 0x26190D01, 0x71594535});
}

/* cria_fp4_values, which are doubled. */
__device__ inline uint4 fp4_values(uint4 nibbles) {
    return look_up(nibbles, {0x03020100, 0x0C080604, 0xFDFEFF00, 0xF4F8FAFC});
}

/* ---- Blocks of 32 to 128 ---- */

__device__ inline void unpack_q1_0(const Item &w, Runs &out) {
    UNROLLED (run, 8) {
        int block = run / 4 * sizeof(cria_block_q1_0);
        out.runs[run] = minus_one(run_from(run, [&](int i, int sixteen) {
            return 2 * spread_bits(w.u16(i, block + 2 + sixteen % 8 * 2) >> 4 * w.t);
        }));
        UNROLLED (i, 2) out.scales[i][run] = __float_as_uint(w.half(i, block));
    }
}

__device__ inline void unpack_q2_0(const Item &w, Runs &out) {
    UNROLLED (run, 8) {
        int block = run / 2 * sizeof(cria_block_q2_0);
        out.runs[run] = minus_one(run_from(run, [&](int i, int sixteen) {
            uint32_t codes = field_of<8>(w.u32(i, block + 2 + sixteen % 4 * 4), w.t);
            return (codes | codes << 6 | codes << 12 | codes << 18) & 3 * EACH_BYTE;
        }));
        UNROLLED (i, 2) out.scales[i][run] = __float_as_uint(w.half(i, block));
    }
}

__device__ inline void unpack_q4_0(const Item &w, Runs &out) {
    UNROLLED (run, 8) {
        out.runs[run] = centred<4>(run_of_nibbles(w, run));
        UNROLLED (i, 2) out.scales[i][run] = __float_as_uint(w.half(i, 2 * run) / 16);
    }
}

__device__ inline void unpack_q4_1(const Item &w, RunsWithMinima &out) {
    UNROLLED (run, 8) {
        out.runs[run] = run_of_nibbles(w, run);
        UNROLLED (i, 2) out.scales[i][run] = w.word(i, run);
    }
}

/* The run's 32 fifth bits are at `at`. */
__device__ inline uint4 run_of_five_bits(const Item &w, int run, int at) {
    auto fifth = [&](int i, int sixteen) { return spread_bits(w.u16(i, at + sixteen % 2 * 2) >> 4 * w.t); };
    return with_high_bits<4>(run_of_nibbles(w, run), run_from(run, fifth));
}

__device__ inline void unpack_q5_0(const Item &w, Runs &out) {
    UNROLLED (run, 8) {
        out.runs[run] = centred<5>(run_of_five_bits(w, run, 6 * run + 2));
        UNROLLED (i, 2) out.scales[i][run] = __float_as_uint(w.half(i, 6 * run) / 8);
    }
}

__device__ inline void unpack_q5_1(const Item &w, RunsWithMinima &out) {
    UNROLLED (run, 8) {
        out.runs[run] = run_of_five_bits(w, run, 8 * run + 4);
        UNROLLED (i, 2) out.scales[i][run] = w.word(i, 2 * run);
    }
}

__device__ inline void unpack_q8_0(const Item &w, Runs &out) {
    UNROLLED (run, 8) {
        out.runs[run] = w.fragment(run);
        UNROLLED (i, 2) out.scales[i][run] = __float_as_uint(w.half(i, 2 * run));
    }
}

__device__ inline void unpack_iq4_nl(const Item &w, Runs &out) {
    UNROLLED (run, 8) {
        out.runs[run] = iq4_values(run_of_nibbles(w, run));
        UNROLLED (i, 2) out.scales[i][run] = __float_as_uint(w.half(i, 2 * run));
    }
}

__device__ inline void unpack_mxfp4(const Item &w, Runs &out) {
    UNROLLED (run, 8) {
        out.runs[run] = fp4_values(run_of_nibbles(w, run));
        UNROLLED (i, 2) {
            uint32_t exponent = w.u8(i, run);
            out.scales[i][run] = exponent < 2 ? 0x00200000U << exponent : (exponent - 1) << 23;
        }
    }
}

__device__ inline void unpack_nvfp4(const Item &w, HalfRuns &out) {
    constexpr int BLOCK_WORDS = sizeof(cria_block_nvfp4) / 4;
    auto nibbles = [&](int i, int sixteen) {
        return w.word(i, sixteen / 4 * BLOCK_WORDS + 1 + sixteen % 4 * 2 + w.t % 2) >> w.t / 2 * 4 & 15 * EACH_BYTE;
    };
    auto scale = [&](int i, int sixteen) {
        uint32_t bits = field_of<8>(w.word(i, sixteen / 4 * BLOCK_WORDS), sixteen % 4);
        return bits == 0x7F ? 0 : from_half((bits & 0x7F) << 7) * 128;
    };
    UNROLLED (run, 8) {
        out.runs[run] = fp4_values(run_from(run, nibbles));
        UNROLLED (i, 2) out.scales[i][run] = to_halves(scale(i, 2 * run), scale(i, 2 * run + 1));
    }
}

/* ---- Blocks of 256 ---- */

__device__ inline void unpack_q2_k(const Item &w, NestedHalfRunsWithMinima &out) {
    UNROLLED (run, 8) out.runs[run] = fields<2>(w.fragment(run / 4), run % 4);
    UNROLLED (i, 2) {
        UNROLLED (word, 4) out.scales[i][word] = w.word(i, word) & 15 * EACH_BYTE;
        auto minimum = [&](int index) { return (float)field_of<4>(w.word(i, w.t), 2 * index + 1); };
        out.minima[i] = {to_halves(minimum(0), minimum(2)), to_halves(minimum(1), minimum(3))};
        out.d[i] = w.half(i, 16), out.dmin[i] = w.half(i, 18);
    }
}

__device__ inline void unpack_q3_k(const Item &w, NestedHalfRuns &out) {
    UNROLLED (run, 8)
        out.runs[run] =
            centred<3>(with_high_bits<2>(fields<2>(w.fragment(1 + run / 4), run % 4), fields<1>(w.fragment(0), run)));
    UNROLLED (i, 2) {
        UNROLLED (word, 4) {
            uint32_t low = w.word(i, word % 2) >> word / 2 * 4 & 15 * EACH_BYTE,
                     high = w.word(i, 2) >> 2 * word & 3 * EACH_BYTE;
            out.scales[i][word] = minus<32>(low | high << 4);
        }
        out.d[i] = w.half(i, 12) / 32;
    }
}

/* Q4_K and Q5_K have the same head: two halves, then eight scales and eight minima of six bits. */
__device__ inline void unpack_six_bit_scales(const Item &w, NestedRunsWithMinima &out) {
    auto four = [](bool is_last, uint32_t own, uint32_t low) {
        return is_last ? (low & 0x0F * EACH_BYTE) | (own >> 2 & 0x30 * EACH_BYTE) : own & 0x3F * EACH_BYTE;
    };
    UNROLLED (i, 2) {
        UNROLLED (word, 2) out.scales[i][word] = four(word, w.word(i, 1), w.word(i, 3));
        uint32_t pair = four(w.t >= 2, w.word(i, 2), w.word(i, 3) >> 4) >> w.t % 2 * 16;
        out.minima[i].x = out.minima[i].y = to_halves((float)field_of<8>(pair, 0), (float)field_of<8>(pair, 1));
        out.d[i] = w.half(i, 0), out.dmin[i] = w.half(i, 2);
    }
}

__device__ inline void unpack_q4_k(const Item &w, NestedRunsWithMinima &out) {
    UNROLLED (run, 8) out.runs[run] = fields<4>(w.fragment(run / 2), run % 2);
    unpack_six_bit_scales(w, out);
}

__device__ inline void unpack_q5_k(const Item &w, NestedRunsWithMinima &out) {
    UNROLLED (run, 8)
        out.runs[run] = with_high_bits<4>(fields<4>(w.fragment(1 + run / 2), run % 2), fields<1>(w.fragment(0), run));
    unpack_six_bit_scales(w, out);
}

__device__ inline void unpack_q6_k(const Item &w, NestedHalfRuns &out) {
    UNROLLED (run, 8) {
        uint4 nibbles = fields<4>(w.fragment(run / 4 * 2 + run % 2), run / 2 % 2);
        out.runs[run] = centred<6>(with_high_bits<4>(nibbles, fields<2>(w.fragment(4 + run / 4), run % 4)));
    }
    UNROLLED (i, 2) {
        UNROLLED (word, 4) out.scales[i][word] = w.word(i, word);
        out.d[i] = w.half(i, 16) / 4;
    }
}

__device__ inline void unpack_iq4_xs(const Item &w, NestedRuns &out) {
    UNROLLED (run, 8) out.runs[run] = iq4_values(run_of_nibbles(w, run));
    UNROLLED (i, 2) {
        out.set_scales(i, [&](int run) { return w.field<4>(i, 4, run) + 16 * w.field<2>(i, 2, run) - 32; });
        out.d[i] = w.half(i, 0);
    }
}

/* The block's scale, at `at`, is its only one. */
__device__ inline void unpack_lone_scale(const Item &w, int at, NestedRuns &out) {
    UNROLLED (i, 2) {
        out.scales[i][0] = out.scales[i][1] = EACH_BYTE;
        out.d[i] = w.half(i, at);
    }
}

/* That digit in base 3 of each byte. Every other byte is taken at once, so that there is room to multiply. */
__device__ inline uint32_t trits(uint32_t fractions, int digit) {
    uint32_t power = digit == 4 ? 81 : field_of<8>(0x1B090301, digit);
    auto of_even_bytes = [=](uint32_t word) { return ((word & 0x00FF00FF) * power & 0x00FF00FF) * 3 & 0x03000300; };
    return of_even_bytes(fractions) >> 8 | of_even_bytes(fractions >> 8);
}

/* The stretch of 32 bytes is a fragment, and those of 16 and 4 are in the head. */
__device__ inline void unpack_tq1_0(const Item &w, NestedRuns &out) {
    auto four = [&](int i, int sixteen) {
        if (sixteen < 10) return trits(word_of(w.fragment(0), sixteen % 2 * 2 + i), sixteen / 2);
        return sixteen < 15 ? trits(w.word(i, w.t), sixteen - 10) : trits(w.word(i, 4), w.t);
    };
    UNROLLED (run, 8) out.runs[run] = minus_one(run_from(run, four));
    unpack_lone_scale(w, 20, out);
}

__device__ inline void unpack_tq2_0(const Item &w, NestedRuns &out) {
    UNROLLED (run, 8) out.runs[run] = minus_one(fields<2>(w.fragment(run / 4), run % 4));
    unpack_lone_scale(w, 0, out);
}

/* ---- All the types ---- */

#define EACH_TYPE(X)                                                                                                   \
    X(Q1_0, unpack_q1_0, Runs)                                                                                         \
    X(Q2_0, unpack_q2_0, Runs)                                                                                         \
    X(Q4_0, unpack_q4_0, Runs)                                                                                         \
    X(Q4_1, unpack_q4_1, RunsWithMinima)                                                                               \
    X(Q5_0, unpack_q5_0, Runs)                                                                                         \
    X(Q5_1, unpack_q5_1, RunsWithMinima)                                                                               \
    X(Q8_0, unpack_q8_0, Runs)                                                                                         \
    X(IQ4_NL, unpack_iq4_nl, Runs)                                                                                     \
    X(MXFP4, unpack_mxfp4, Runs)                                                                                       \
    X(NVFP4, unpack_nvfp4, HalfRuns)                                                                                   \
    X(Q2_K, unpack_q2_k, NestedHalfRunsWithMinima)                                                                     \
    X(Q3_K, unpack_q3_k, NestedHalfRuns)                                                                               \
    X(Q4_K, unpack_q4_k, NestedRunsWithMinima)                                                                         \
    X(Q5_K, unpack_q5_k, NestedRunsWithMinima)                                                                         \
    X(Q6_K, unpack_q6_k, NestedHalfRuns)                                                                               \
    X(IQ4_XS, unpack_iq4_xs, NestedRuns)                                                                               \
    X(TQ1_0, unpack_tq1_0, NestedRuns)                                                                                 \
    X(TQ2_0, unpack_tq2_0, NestedRuns)                                                                                 \
    X(IQ1_S, unpack_iq1_s, NestedRuns)                                                                                 \
    X(IQ1_M, unpack_iq1_m, NestedHalfRuns)                                                                             \
    X(IQ2_XXS, unpack_iq2_xxs, NestedRuns)                                                                             \
    X(IQ2_XS, unpack_iq2_xs, NestedHalfRuns)                                                                           \
    X(IQ2_S, unpack_iq2_s, NestedHalfRuns)                                                                             \
    X(IQ3_XXS, unpack_iq3_xxs, NestedRuns)                                                                             \
    X(IQ3_S, unpack_iq3_s, NestedRuns)

/* Makes `out` ready for that pass of the item's block. Call it for each pass in order. */
template <class Recipe> __device__ void unpack(cria_type type, const Item &w, int pass, Recipe &out) {
    if (pass > 0) return;
#define UNPACK(name, function, ItsRecipe)                                                                              \
    if constexpr (std::is_same<Recipe, ItsRecipe>::value)                                                              \
        if (type == CRIA_TYPE_##name) return function(w, out);
    EACH_TYPE(UNPACK)
    __builtin_unreachable();
}

__device__ inline void unpack(cria_type, const Item &w, int pass, Halves &out) {
    UNROLLED (f, 8) out.fragments[f] = w.fragment(8 * pass + f);
    UNROLLED (i, 2) out.scales[i] = __uint_as_float(w.word(i, 0));
}

/* Calls `use` with a null pointer to the recipe of a type other than F32. */
template <class Use> void with_recipe(cria_type type, Use use) {
#define USE(name, function, Recipe)                                                                                    \
    if (type == CRIA_TYPE_##name) return use(static_cast<Recipe *>(nullptr));
    EACH_TYPE(USE)
    use(static_cast<Halves *>(nullptr));
}

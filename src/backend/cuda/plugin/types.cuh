/* types.cuh: each type of weight, as a lane sees one block of one panel. Codes and heads have the bits that the file
 * gave them (quant/quant.c says what they mean); a constructor turns them into signed bytes or halves, and scales.
 *
 * find_terms gives the block's share of a lane's four results. Its arithmetic is the same in every kernel, and the
 * kernels add the terms in the order of the blocks, so a result does not depend on the batch. */
#pragma once

#include "backend/cuda/plugin/plain.cuh"

/* ---- Memory ---- */

template <int N_WORDS> struct alignas(N_WORDS % 4 == 0 ? 16 : N_WORDS % 2 == 0 ? 8 : 4) Head {
    uint32_t words[N_WORDS];

    __device__ uint32_t u8(int at) const {
        return words[at / 4] >> at % 4 * 8 & 0xFF;
    }
    __device__ uint32_t u16(int at) const {
        return words[at / 4] >> at % 4 * 8 & 0xFFFF;
    }
};

/* In a fragment, x and y are four of the first 16 bytes of outputs g and g + 8; z and w are four of the last 16. */
template <int N_FRAGMENTS, int HEAD_WORDS> struct Stored {
    uint4 fragments[N_FRAGMENTS][WARP];
    Head<HEAD_WORDS> heads[CRIA_CUDA_PANEL_LEN];

    struct Share {
        uint4 fragments[N_FRAGMENTS];
        Head<HEAD_WORDS> heads[2];
    };

    __device__ Share load() const {
        Share share;
        UNROLLED (i, N_FRAGMENTS) share.fragments[i] = fragments[i][this_lane()];
        UNROLLED (i, 2) share.heads[i] = heads[this_quad() + 8 * i];
        return share;
    }
};

/* The rows that a lane needs: quad g supplies the codes of row g, and lane t has results for rows 2t and 2t + 1. */
template <class Input> struct Rows {
    const Input *supplied, *owned[2];

    /* Fragments 2 * pair and 2 * pair + 1. */
    __device__ void load(int pair, uint2 (&out)[2]) const {
        uint4 both = *reinterpret_cast<const uint4 *>(supplied->codes[pair][lane_in_quad()]);
        out[0] = {both.x, both.y}, out[1] = {both.z, both.w};
    }
};

/* ---- Bytes, four to a word ---- */

constexpr uint32_t EACH_BYTE = 0x01010101;

template <class F> __device__ uint4 each_word(uint4 a, uint4 b, F f) {
    return {f(a.x, b.x), f(a.y, b.y), f(a.z, b.z), f(a.w, b.w)};
}

template <class F> __device__ uint4 each_word(uint4 a, F f) {
    return {f(a.x), f(a.y), f(a.z), f(a.w)};
}

__device__ inline uint32_t word_of(uint4 a, int i) {
    return i == 0 ? a.x : i == 1 ? a.y : i == 2 ? a.z : a.w;
}

/* Field `index` of each byte's fields of WIDTH bits. */
template <int WIDTH> __device__ uint4 fields(uint4 a, int index) {
    return each_word(a, [=](uint32_t word) { return word >> index * WIDTH & ((1 << WIDTH) - 1) * EACH_BYTE; });
}

/* Puts a fifth and a sixth bit above nibbles. */
__device__ inline uint4 with_high_bits(uint4 nibbles, uint4 high) {
    return each_word(nibbles, high, [](uint32_t low, uint32_t top) { return low | top << 4; });
}

/* Takes half their range from codes of WIDTH bits. That is cheapest at the top of a byte, so they come out
 * 2^(8 - WIDTH) times too large, and the scale makes up for it exactly. */
template <int WIDTH> __device__ uint4 centred(uint4 codes) {
    return each_word(codes, [](uint32_t word) { return word << (8 - WIDTH) ^ 0x80 * EACH_BYTE; });
}

/* For types whose run of 32 is 16 bytes, with its first half in the low nibbles. A fragment holds two such runs. */
__device__ inline uint4 run_of_nibbles(const uint4 *fragments, int run) {
    uint4 both = fragments[run / 2];
    uint32_t upper = run % 2 ? both.z : both.x, lower = run % 2 ? both.w : both.y;
    return fields<4>({upper, lower, upper >> 4, lower >> 4}, 0);
}

/* Replaces each nibble with that byte of the table. */
__device__ inline uint4 look_up(uint4 nibbles, uint4 table) {
    return each_word(nibbles, [=](uint32_t word) {
        uint32_t indices = __byte_perm(word | word >> 4, 0, 0x20), low_bits = indices & 0x7777;
        uint32_t first = __byte_perm(table.x, table.y, low_bits), last = __byte_perm(table.z, table.w, low_bits);
        return __byte_perm(first, last, 0x3210 | (indices >> 1 & 0x4444));
    });
}

/* cria_iq4_values */
__device__ inline uint4 iq4_values(uint4 nibbles) {
    return look_up(nibbles, {0xBFAD9881, 0xF6EADDCF, 0x26190D01, 0x71594535});
}

/* Calls write(output, input, code, its half of the run) for each of a lane's codes. */
template <class Write> __device__ void each_code(const uint4 (&runs)[8], Write write) {
    UNROLLED (run, 8)
        UNROLLED (i, 16) {
            int word = i / 4, input = 32 * run + word / 2 * 16 + 4 * lane_in_quad() + i % 4;
            write(word % 2, input, (int8_t)(word_of(runs[run], word) >> i % 4 * 8), 2 * run + word / 2);
        }
}

/* ---- A float scale for each run of 32 ---- */

struct RunScaled {
    using Input = cria_cuda_integer_input;
    uint4 runs[8];
    float scales[2][8];

    __device__ void find_terms(const Rows<Input> &x, float (&terms)[4]) const {
        UNROLLED (i, 4) terms[i] = 0;
        uint2 codes[2];
        UNROLLED (run, 8) {
            if (run % 2 == 0) x.load(run / 2, codes);
            int dot[4] = {};
            multiply_32_bytes(dot, runs[run], codes[run % 2]);
            UNROLLED (i, 4) terms[i] = fmaf((float)dot[i], scales[i / 2][run] * x.owned[i % 2]->scales[run], terms[i]);
        }
    }

    /* Calls write(i, input, weight) for each of a lane's weights, where the output is g + 8 * i. */
    template <class Write> __device__ void expand(Write write) const {
        each_code(runs, [&](int i, int input, int code, int half) { write(i, input, scales[i][half / 2] * code); });
    }
};

struct Q4_0 : RunScaled {
    using Block = Stored<4, 4>;
    __device__ Q4_0(const Block::Share &w) {
        UNROLLED (run, 8) {
            runs[run] = centred<4>(run_of_nibbles(w.fragments, run));
            UNROLLED (i, 2) scales[i][run] = from_half(w.heads[i].u16(2 * run)) / 16;
        }
    }
};

struct Q5_0 : RunScaled {
    using Block = Stored<4, 12>;
    __device__ Q5_0(const Block::Share &w) {
        UNROLLED (run, 8) {
            /* The multiplication spreads four bits over four bytes. */
            auto high = [&](int i, int half) {
                return (w.heads[i].u16(6 * run + 2 + 2 * half) >> 4 * lane_in_quad() & 15) * 0x00204081 & EACH_BYTE;
            };
            uint4 fifth_bits = {high(0, 0), high(1, 0), high(0, 1), high(1, 1)};
            runs[run] = centred<5>(with_high_bits(run_of_nibbles(w.fragments, run), fifth_bits));
            UNROLLED (i, 2) scales[i][run] = from_half(w.heads[i].u16(6 * run)) / 8;
        }
    }
};

struct Q8_0 : RunScaled {
    using Block = Stored<8, 4>;
    __device__ Q8_0(const Block::Share &w) {
        UNROLLED (run, 8) {
            runs[run] = w.fragments[run];
            UNROLLED (i, 2) scales[i][run] = from_half(w.heads[i].u16(2 * run));
        }
    }
};

struct IQ4_NL : RunScaled {
    using Block = Stored<4, 4>;
    __device__ IQ4_NL(const Block::Share &w) {
        UNROLLED (run, 8) {
            runs[run] = iq4_values(run_of_nibbles(w.fragments, run));
            UNROLLED (i, 2) scales[i][run] = from_half(w.heads[i].u16(2 * run));
        }
    }
};

struct MXFP4 : RunScaled {
    using Block = Stored<4, 2>;
    __device__ MXFP4(const Block::Share &w) {
        const uint4 doubled_values = {0x03020100, 0x0C080604, 0xFDFEFF00, 0xF4F8FAFC}; /* cria_fp4_values */
        UNROLLED (run, 8) {
            runs[run] = look_up(run_of_nibbles(w.fragments, run), doubled_values);
            UNROLLED (i, 2) {
                uint32_t exponent = w.heads[i].u8(run);
                scales[i][run] = __uint_as_float(exponent < 2 ? 0x00200000U << exponent : (exponent - 1) << 23);
            }
        }
    }
};

/* ---- One float scale for the block, over whole-numbered ones for each 32 or each 16 ---- */

template <int N_SCALES, bool HAS_MINIMA> struct BlockScaled {
    using Input = cria_cuda_integer_input;
    uint4 runs[8];
    int scales[2][N_SCALES];
    float d[2], dmin[2];
    uint2 minima[2]; /* A byte for each run. */

    __device__ void find_dots(const Rows<Input> &x, int (&dots)[4]) const {
        uint2 codes[2];
        UNROLLED (s, N_SCALES) {
            int run = s * 8 / N_SCALES, dot[4] = {};
            if (s % (N_SCALES / 4) == 0) x.load(run / 2, codes);
            uint4 a = runs[run];
            uint2 b = codes[run % 2];
            if (N_SCALES == 8)
                multiply_32_bytes(dot, a, b);
            else
                multiply_16_bytes(dot, s % 2 ? a.z : a.x, s % 2 ? a.w : a.y, s % 2 ? b.y : b.x);
            UNROLLED (i, 4) dots[i] += dot[i] * scales[i / 2][s];
        }
    }

    /* The sum of minimum * code. These are whole numbers below 2^21, so the product of halves is exact. */
    __device__ void find_offsets(const Rows<Input> &x, float (&offsets)[4]) const {
        uint32_t a[2];
        UNROLLED (i, 2) {
            uint32_t pair = (lane_in_quad() < 2 ? minima[i].x : minima[i].y) >> lane_in_quad() % 2 * 16;
            a[i] = to_halves((float)(pair & 0xFF), (float)(pair >> 8 & 0xFF));
        }
        uint2 sums = *reinterpret_cast<const uint2 *>(x.supplied->sums[lane_in_quad()]);
        multiply_16_halves(offsets, {a[0], a[1], a[0], a[1]}, sums);
    }

    __device__ void find_terms(const Rows<Input> &x, float (&terms)[4]) const {
        int dots[4] = {};
        float offsets[4] = {};
        find_dots(x, dots);
        if (HAS_MINIMA) find_offsets(x, offsets);
        UNROLLED (i, 4) {
            float dot = (float)dots[i];
            float term = HAS_MINIMA ? fmaf(dot, d[i / 2], -offsets[i] * dmin[i / 2]) : dot * d[i / 2];
            terms[i] = term * x.owned[i % 2]->scales[0];
        }
    }

    template <class Write> __device__ void expand(Write write) const {
        each_code(runs, [&](int i, int input, int code, int half) {
            float weight = d[i] * scales[i][half * N_SCALES / 16] * code;
            if (HAS_MINIMA) weight -= dmin[i] * ((half < 8 ? minima[i].x : minima[i].y) >> half / 2 % 4 * 8 & 0xFF);
            write(i, input, weight);
        });
    }
};

/* Q4_K and Q5_K have the same head: two halves, then eight scales and eight minima of six bits. */
struct SixBitScaled : BlockScaled<8, true> {
    __device__ SixBitScaled(const Head<4> (&heads)[2]) {
        UNROLLED (i, 2) {
            const uint32_t *words = heads[i].words;
            auto first_four = [](uint32_t own) { return own & 0x3F * EACH_BYTE; };
            auto last_four = [](uint32_t own, uint32_t low) {
                return (low & 0x0F * EACH_BYTE) | (own >> 2 & 0x30 * EACH_BYTE);
            };
            Head<2> bytes = {{first_four(words[1]), last_four(words[1], words[3])}};
            UNROLLED (run, 8) scales[i][run] = bytes.u8(run);
            minima[i] = {first_four(words[2]), last_four(words[2], words[3] >> 4)};
            d[i] = from_half(heads[i].u16(0));
            dmin[i] = from_half(heads[i].u16(2));
        }
    }
};

struct Q4_K : SixBitScaled {
    using Block = Stored<4, 4>;
    __device__ Q4_K(const Block::Share &w) : SixBitScaled(w.heads) {
        UNROLLED (run, 8) runs[run] = fields<4>(w.fragments[run / 2], run % 2);
    }
};

struct Q5_K : SixBitScaled {
    using Block = Stored<5, 4>;
    __device__ Q5_K(const Block::Share &w) : SixBitScaled(w.heads) {
        UNROLLED (run, 8)
            runs[run] = with_high_bits(fields<4>(w.fragments[1 + run / 2], run % 2), fields<1>(w.fragments[0], run));
    }
};

struct Q6_K : BlockScaled<16, false> {
    using Block = Stored<6, 5>;
    __device__ Q6_K(const Block::Share &w) {
        UNROLLED (run, 8) {
            uint4 nibbles = fields<4>(w.fragments[run / 4 * 2 + run % 2], run / 2 % 2);
            runs[run] = centred<6>(with_high_bits(nibbles, fields<2>(w.fragments[4 + run / 4], run % 4)));
        }
        UNROLLED (i, 2) {
            UNROLLED (s, 16) scales[i][s] = (int8_t)w.heads[i].u8(s);
            d[i] = from_half(w.heads[i].u16(16)) / 4;
        }
    }
};

struct IQ4_XS : BlockScaled<8, false> {
    using Block = Stored<4, 2>;
    __device__ IQ4_XS(const Block::Share &w) {
        UNROLLED (run, 8) runs[run] = iq4_values(run_of_nibbles(w.fragments, run));
        UNROLLED (i, 2) {
            const Head<2> &head = w.heads[i];
            UNROLLED (run, 8)
                scales[i][run] = (int)((head.words[1] >> 4 * run & 15) + 16 * (head.u16(2) >> 2 * run & 3)) - 32;
            d[i] = from_half(head.u16(0));
        }
    }
};

/* ---- Halves, with a power of two for the block. F16 and BF16 become these at load. ---- */

struct Halves {
    using Input = cria_cuda_half_input;
    using Block = Stored<16, 1>;
    Block::Share w;

    __device__ Halves(const Block::Share &share) : w(share) {
    }

    __device__ float scale(int i) const {
        return __uint_as_float(w.heads[i].words[0]);
    }

    __device__ void find_terms(const Rows<Input> &x, float (&terms)[4]) const {
        float dots[4] = {};
        uint2 halves[2];
        UNROLLED (f, 16) {
            if (f % 2 == 0) x.load(f / 2, halves);
            multiply_16_halves(dots, w.fragments[f], halves[f % 2]);
        }
        UNROLLED (i, 4) terms[i] = dots[i] * scale(i / 2) * x.owned[i % 2]->scales[0];
    }

    template <class Write> __device__ void expand(Write write) const {
        UNROLLED (f, 16)
            UNROLLED (i, 8) {
                int word = i / 2, input = 16 * f + word / 2 * 8 + 2 * lane_in_quad() + i % 2;
                write(word % 2, input, scale(word % 2) * from_half(word_of(w.fragments[f], word) >> i % 2 * 16));
            }
    }
};

/* Calls `use` with a null pointer to the type's class. Those with panels are in the table of ../layout.c. */
template <class Use> void with_type(cria_type type, Use use) {
    switch (type) {
    case CRIA_TYPE_Q4_0: return use((Q4_0 *)nullptr);
    case CRIA_TYPE_Q5_0: return use((Q5_0 *)nullptr);
    case CRIA_TYPE_Q8_0: return use((Q8_0 *)nullptr);
    case CRIA_TYPE_IQ4_NL: return use((IQ4_NL *)nullptr);
    case CRIA_TYPE_MXFP4: return use((MXFP4 *)nullptr);
    case CRIA_TYPE_Q4_K: return use((Q4_K *)nullptr);
    case CRIA_TYPE_Q5_K: return use((Q5_K *)nullptr);
    case CRIA_TYPE_Q6_K: return use((Q6_K *)nullptr);
    case CRIA_TYPE_IQ4_XS: return use((IQ4_XS *)nullptr);
    case CRIA_TYPE_F16:
    case CRIA_TYPE_BF16: return use((Halves *)nullptr);
    default: return use((PlainRow *)nullptr);
    }
}

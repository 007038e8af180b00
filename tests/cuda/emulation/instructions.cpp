/* The instructions, with the bits that an H100 gives. ../replay_recording.cpp compares them with a recording of one. */
#include "emulation.h"

#include "base/half.h"

namespace {

void require_ampere() {
    if (!is_ampere_or_later()) misuse("an instruction needs compute capability 8.0");
}

void exchange(Registers &r) {
    for (int lane = 0; lane < N_LANES; lane++)
        for (int i = 0; i < 2; i++) r.out[i][lane] = r.in[i][(lane ^ r.in[2][lane]) % N_LANES];
}

void vote(Registers &r) {
    uint32_t is_any = 0;
    for (int lane = 0; lane < N_LANES; lane++) is_any |= r.in[0][lane];
    for (int lane = 0; lane < N_LANES; lane++) r.out[0][lane] = is_any;
}

/* The operands of C += A B, where A is M x K and B is K x 8, gathered from the lanes. A register holds 16 bytes of a
 * row of A, or of a column of B, for each quad. Its inputs are A's registers, then B's, then C's. */
template <class Number, int M, int K> struct Operands {
    static constexpr int PER_REGISTER = 16 / sizeof(Number), N_STEPS = K / PER_REGISTER;
    static constexpr int FIRST_B = M / 8 * N_STEPS, FIRST_C = FIRST_B + N_STEPS;
    Number a[M][K], b[8][K];

    explicit Operands(const Registers &r) {
        for (int step = 0; step < N_STEPS; step++) {
            for (int row = 0; row < M; row++)
                memcpy(a[row] + step * PER_REGISTER, r.in[step * M / 8 + row / 8] + row % 8 * 4, 16);
            for (int column = 0; column < 8; column++)
                memcpy(b[column] + step * PER_REGISTER, r.in[FIRST_B + step] + column * 4, 16);
        }
    }

    /* Sets each result to find(row, column, c). */
    template <class Find> static void set_results(Registers &r, Find find) {
        for (int i = 0; i < M / 4; i++)
            for (int lane = 0; lane < N_LANES; lane++)
                r.out[i][lane] = find(lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2, r.in[FIRST_C + i][lane]);
    }
};

template <int M, int K> void multiply_bytes(Registers &r) {
    Operands<int8_t, M, K> x(r);
    x.set_results(r, [&](int row, int column, uint32_t c) {
        for (int k = 0; k < K; k++) c += x.a[row][k] * x.b[column][k];
        return c;
    });
}

/* A row or a column of halves. */
template <int K> struct Factors {
    float values[K];
    float magnitudes[K]; /* 2 to the stored exponent, or 0 for a zero. */
    bool is_finite = true, is_zero = true;

    void decode(const uint16_t (&halves)[K]) {
        for (int k = 0; k < K; k++) {
            int exponent = halves[k] >> 10 & 31;
            values[k] = from_half(halves[k]);
            magnitudes[k] = values[k] == 0 ? 0 : __uint_as_float((max(exponent, 1) + 127 - 15) << 23);
            is_finite &= exponent < 31, is_zero &= values[k] == 0;
        }
    }
};

/* The products are exact. They and c are cut 25 bits below the largest exponent among them and added, and the sum is
 * cut to a float, always towards zero. */
template <int K> float dot(const Factors<K> &a, const Factors<K> &b, float c) {
    if (!a.is_finite || !b.is_finite || !isfinite(c)) {
        for (int k = 0; k < K; k++) c += a.values[k] * b.values[k];
        return c;
    }
    if (a.is_zero || b.is_zero) return c + 0.0F;
    int32_t top = 0; /* The bits of a power of two. */
    for (int k = 0; k < K; k++) top = max(top, same_bits<int32_t>(a.magnitudes[k] * b.magnitudes[k]));
    if (top == 0) return c + 0.0F;
    float unit = same_bits<float>(max(top, same_bits<int32_t>(c) & 0x7F800000)) * 0x1p-25F, inverse = 1 / unit;
    int32_t products = 0; /* Each is below 2^27. */
    for (int k = 0; k < K; k++) products += (int32_t)(a.values[k] * b.values[k] * inverse);
    double sum = (double)products + (int32_t)(c * inverse);
    return (float)same_bits<double>(same_bits<uint64_t>(sum) >> 29 << 29) * unit;
}

template <int K> void multiply_halves(Registers &r) {
    Operands<uint16_t, 16, K> x(r);
    Factors<K> rows[16], columns[8];
    for (int i = 0; i < 16; i++) rows[i].decode(x.a[i]);
    for (int i = 0; i < 8; i++) columns[i].decode(x.b[i]);
    x.set_results(r, [&](int row, int column, uint32_t c) {
        return __float_as_uint(dot(rows[row], columns[column], __uint_as_float(c)));
    });
}

template <class Result, class... Words> void accumulate(Instruction instruction, Result (&c)[4], Words... factors) {
    uint32_t in[sizeof...(factors) + 4] = {factors...};
    memcpy(in + sizeof...(factors), c, sizeof c);
    execute(instruction, in, sizeof...(factors) + 4, c, 4);
}

} // namespace

bool is_ampere_or_later() {
    return emulated_machine.capability >= 80;
}

float from_half(uint16_t half) {
    return cria_f16_to_f32(half);
}

uint16_t to_half(float value) {
    return cria_f32_to_f16(value);
}

int __dp4a(int a, int b, int c) {
    for (int i = 0; i < 32; i += 8) c = (int)((uint32_t)c + (int8_t)(a >> i) * (int8_t)(b >> i));
    return c;
}

uint32_t __byte_perm(uint32_t a, uint32_t b, uint32_t selectors) {
    uint32_t result = 0;
    for (int i = 0; i < 4; i++) result |= (((uint64_t)b << 32 | a) >> 8 * (selectors >> 4 * i & 7) & 0xFF) << 8 * i;
    return result;
}

uint64_t shuffle_xor(unsigned lanes, uint64_t bits, int mask) {
    if (lanes != 0xFFFFFFFF) misuse("only shuffles of a whole warp are emulated");
    uint32_t in[] = {(uint32_t)bits, (uint32_t)(bits >> 32), (uint32_t)mask}, out[2];
    execute(exchange, in, 3, out, 2);
    return (uint64_t)out[1] << 32 | out[0];
}

int __any_sync(unsigned lanes, int is_true) {
    if (lanes != 0xFFFFFFFF) misuse("only votes of a whole warp are emulated");
    uint32_t in = is_true != 0, out;
    execute(vote, &in, 1, &out, 1);
    return out;
}

void mma_m8n8k16_s8(int &c0, int &c1, uint32_t a, uint32_t b) {
    uint32_t in[] = {a, b, (uint32_t)c0, (uint32_t)c1};
    int out[2];
    execute(multiply_bytes<8, 16>, in, 4, out, 2);
    c0 = out[0], c1 = out[1];
}

void mma_m16n8k16_s8(int (&c)[4], uint32_t a0, uint32_t a1, uint32_t b) {
    require_ampere();
    accumulate(multiply_bytes<16, 16>, c, a0, a1, b);
}

void mma_m16n8k32_s8(int (&c)[4], uint4 a, uint2 b) {
    require_ampere();
    accumulate(multiply_bytes<16, 32>, c, a.x, a.y, a.z, a.w, b.x, b.y);
}

void mma_m16n8k8_f16(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t b) {
    accumulate(multiply_halves<8>, c, a0, a1, b);
}

void mma_m16n8k16_f16(float (&c)[4], uint4 a, uint2 b) {
    require_ampere();
    accumulate(multiply_halves<16>, c, a.x, a.y, a.z, a.w, b.x, b.y);
}

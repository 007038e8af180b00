/* A K block has 256 values in groups. Each group lies on its own grid, whose step and origin are small integers times
 * the block's f16 units. The units follow from the extreme values. The integers are then searched directly, around the
 * grid that would just span the group, so the error that is compared is the one that the decoder will make. */
#include "quant/encode.h"

#include <math.h>

enum { BLOCK_LEN = 256, LONG_GROUP = 32, SHORT_GROUP = 16, LANES = CRIA_ENCODE_LANES };

/* Code c stands for origin + c * step. */
typedef struct {
    float origin, step, highest_code;
} grid;

typedef struct {
    const float *values;
    size_t len;
    float importance[LONG_GROUP];
} group;

/* Adding 2^23 leaves no bits for a fraction, so the addition rounds. */
static float nearest(float x, float highest) {
    return cria_within(x, 0, highest) + 0x1p23F - 0x1p23F;
}

/* A model suffers more from errors in its large weights, so a value counts by its magnitude, above a common floor. */
static group group_of(const float *values, size_t len) {
    group g = {.values = values, .len = len};
    float total = 0;
    for (size_t i = 0; i < len; i++) total += fabsf(values[i]);
    for (size_t i = 0; i < len; i++) g.importance[i] = total / (float)len + fabsf(values[i]);
    return g;
}

static float error_on(grid candidate, const group *g) {
    float inverse = cria_inverse(candidate.step), sums[LANES] = {0};
    for (size_t i = 0; i < g->len; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++) {
            float distance = g->values[i + lane] - candidate.origin;
            float miss = distance - nearest(distance * inverse, candidate.highest_code) * candidate.step;
            sums[lane] += g->importance[i + lane] * miss * miss;
        }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static void round_to(grid chosen, const group *g, uint8_t *codes) {
    float inverse = cria_inverse(chosen.step);
    for (size_t i = 0; i < g->len; i++)
        codes[i] = (uint8_t)nearest((g->values[i] - chosen.origin) * inverse, chosen.highest_code);
}

/* ---- Q4_K and Q5_K: value = scale * step_unit * code - depth * depth_unit, with 6 bits each of scale and depth ----
 */

enum { N_LONG_GROUPS = BLOCK_LEN / LONG_GROUP, HIGHEST_FACTOR = 63 };

typedef struct {
    float step_unit, depth_unit, highest_code;
} affine_units;

typedef struct {
    int scale, depth;
} affine_factors;

static grid affine_grid(affine_units units, affine_factors factors) {
    return (grid){-(float)factors.depth * units.depth_unit, (float)factors.scale * units.step_unit, units.highest_code};
}

static int nearest_factor(float value, float unit) {
    return (int)nearest(value * cria_inverse(unit), HIGHEST_FACTOR);
}

/* A finer step gives up the extremes to serve the rest, so most of the scales tried are below the spanning one. */
static affine_factors search_affine(affine_units units, const group *g, cria_value_range range) {
    int spanning = nearest_factor((range.max - range.min) / units.highest_code, units.step_unit);
    affine_factors best = {spanning, nearest_factor(-range.min, units.depth_unit)};
    float least_error = error_on(affine_grid(units, best), g);
    for (int scale = spanning - 5; scale <= spanning + 1; scale++) {
        float width = (float)scale * units.step_unit * units.highest_code;
        int centred = nearest_factor((width - range.min - range.max) / 2, units.depth_unit);
        for (int depth = centred - 2; depth <= centred + 2; depth++) {
            if (scale < 0 || scale > HIGHEST_FACTOR || depth < 0 || depth > HIGHEST_FACTOR) continue;
            float error = error_on(affine_grid(units, (affine_factors){scale, depth}), g);
            if (!(error < least_error)) continue;
            least_error = error;
            best = (affine_factors){scale, depth};
        }
    }
    return best;
}

/* The last four groups lend their top two bits to the spare bits of the first four. */
static void pack_factors(const affine_factors *factors, uint8_t *out) {
    for (size_t i = 0; i < 4; i++) {
        affine_factors early = factors[i], late = factors[i + 4];
        out[i] = (uint8_t)(early.scale | late.scale >> 4 << 6);
        out[i + 4] = (uint8_t)(early.depth | late.depth >> 4 << 6);
        out[i + 8] = (uint8_t)((late.scale & 15) | (late.depth & 15) << 4);
    }
}

/* Fills the block's units and factors, and leaves the codes to be packed. */
static void encode_affine(const float *values, float highest_code, uint8_t *d, uint8_t *dmin, uint8_t *scales,
                          uint8_t *codes) {
    cria_value_range ranges[N_LONG_GROUPS];
    float widest = 0, deepest = 0;
    for (size_t j = 0; j < N_LONG_GROUPS; j++) {
        ranges[j] = cria_range_of(values + j * LONG_GROUP, LONG_GROUP);
        if (ranges[j].min > 0) ranges[j].min = 0; /* A grid cannot start above zero. */
        if (ranges[j].max - ranges[j].min > widest) widest = ranges[j].max - ranges[j].min;
        if (-ranges[j].min > deepest) deepest = -ranges[j].min;
    }
    affine_units units = {cria_store_f16(d, widest / highest_code / HIGHEST_FACTOR),
                          cria_store_f16(dmin, deepest / HIGHEST_FACTOR), highest_code};
    affine_factors factors[N_LONG_GROUPS];
    for (size_t j = 0; j < N_LONG_GROUPS; j++) {
        group g = group_of(values + j * LONG_GROUP, LONG_GROUP);
        factors[j] = search_affine(units, &g, ranges[j]);
        round_to(affine_grid(units, factors[j]), &g, codes + j * LONG_GROUP);
    }
    pack_factors(factors, scales);
}

/* Each run of 2 * `distance` codes fills `distance` bytes: first their low nibbles, then their high ones. */
static void pack_nibbles(const uint8_t *codes, size_t distance, uint8_t *out) {
    for (const uint8_t *run = codes; run < codes + BLOCK_LEN; run += 2 * distance)
        for (size_t i = 0; i < distance; i++) *out++ = (uint8_t)((run[i] & 15) | run[i + distance] << 4);
}

/* The `width` bits above each code's nibble, in runs of 32 bytes that are filled from their lowest bits up. */
static void pack_high_bits(const uint8_t *codes, size_t width, uint8_t *out) {
    memset(out, 0, BLOCK_LEN * width / 8);
    for (size_t bit = 0; bit < 8 * width; bit += width, codes += 32)
        for (size_t i = 0; i < 32; i++) out[bit / 8 * 32 + i] |= (uint8_t)(codes[i] >> 4 << bit % 8);
}

void cria_encode_q4_k(const float *values, void *block) {
    cria_block_q4_k *b = block;
    uint8_t codes[BLOCK_LEN];
    encode_affine(values, 15, b->d, b->dmin, b->scales, codes);
    pack_nibbles(codes, 32, b->codes);
}

void cria_encode_q5_k(const float *values, void *block) {
    cria_block_q5_k *b = block;
    uint8_t codes[BLOCK_LEN];
    encode_affine(values, 31, b->d, b->dmin, b->scales, codes);
    pack_high_bits(codes, 1, b->high);
    pack_nibbles(codes, 32, b->codes);
}

/* ---- Q6_K: value = scale * unit * (code - 32), with a signed byte of scale ---- */

static grid symmetric_grid(float step) {
    return (grid){-32 * step, step, 63};
}

/* With only 16 values, some coarser grid often happens to lie close to most of them. */
static int search_symmetric(float unit, const group *g) {
    float extreme = cria_extreme_of(g->values, g->len);
    int sign = extreme > 0 ? -1 : 1; /* Codes reach further below zero than above. */
    int spanning = (int)nearest(fabsf(extreme) / 32 * cria_inverse(unit), INT8_MAX), best = spanning;
    float least_error = INFINITY;
    for (int size = spanning - 2; size <= spanning + 20 && size <= INT8_MAX; size++) {
        float error = error_on(symmetric_grid((float)(sign * size) * unit), g);
        if (!(error < least_error)) continue;
        least_error = error;
        best = size;
    }
    return sign * best;
}

void cria_encode_q6_k(const float *values, void *block) {
    cria_block_q6_k *b = block;
    enum { WIDEST_SCALE = 112 }; /* Leaves the widest group room to search too. */
    uint8_t codes[BLOCK_LEN];
    float unit = cria_store_f16(b->d, fabsf(cria_extreme_of(values, BLOCK_LEN)) / 32 / WIDEST_SCALE);
    for (size_t j = 0; j < BLOCK_LEN / SHORT_GROUP; j++) {
        group g = group_of(values + j * SHORT_GROUP, SHORT_GROUP);
        int scale = search_symmetric(unit, &g);
        b->scales[j] = (int8_t)scale;
        round_to(symmetric_grid((float)scale * unit), &g, codes + j * SHORT_GROUP);
    }
    pack_nibbles(codes, 64, b->codes);
    pack_high_bits(codes, 2, b->high);
}

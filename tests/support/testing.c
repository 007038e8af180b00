#include "support/testing.h"

/* SplitMix64 (Steele, Lea and Flood, 2014). */
uint64_t test_random_bits(test_random *random) {
    uint64_t bits = random->state += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

uint32_t test_random_below(test_random *random, size_t bound) {
    return (uint32_t)(test_random_bits(random) % bound);
}

float test_random_f32(test_random *random) {
    return (float)(test_random_bits(random) >> 40) * 0x1p-23F - 1;
}

bool test_is_for_weights(cria_type type) {
    const cria_type_info *info = cria_type_describe(type);
    return info && (info->block_len > 1 || type == CRIA_TYPE_F32 || type == CRIA_TYPE_F16 || type == CRIA_TYPE_BF16);
}

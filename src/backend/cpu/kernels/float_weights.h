/* float_weights.h: reading a panel of F32, F16 or BF16 weights. */
#pragma once

#include "backend/cpu/kernels/product_tile.h"

SIMD_INLINE size_t weight_bytes(cria_type type) {
    return type == CRIA_TYPE_F32 ? 4 : 2;
}

SIMD_INLINE reg_f32 load_weights(cria_type type, const uint8_t *panel, size_t column, size_t reg) {
    const void *field = field_at(strip_at(panel, weight_bytes(type), column, reg), 0, weight_bytes(type));
    if (type == CRIA_TYPE_F16) return reg_load_f16(field);
    return (reg_f32)(type == CRIA_TYPE_BF16 ? (reg_i32)((reg_u32)reg_load_u16(field) << 16) : reg_load(field));
}

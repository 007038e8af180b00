/* outliers.h: which inputs of a quantised product are too large to be rounded with the rest, on any device. */
#pragma once

#include "quant/quant.h"

/* An outlier is more than this many times the mean magnitude. Outliers cost time, so the coarser the weights, whose own
 * error then hides that of the inputs, the fewer there are. A scale for 256 lets one spoil more, so there the limit is
 * lower. */
static inline uint8_t cria_outlier_ratio(cria_type type) {
    const cria_type_info *info = cria_type_describe(type);
    double weight_bits = 8.0 * (double)info->block_bytes / (double)info->block_len;
    if (info->block_len == 256) return weight_bits > 5 ? 5 : 15;
    return weight_bits >= 8 ? 6 : weight_bits > 5 ? 10 : 24;
}

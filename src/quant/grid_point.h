/* grid_point.h: reading a point of the grids in blocks.h. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Coordinate i of 4 or of 8, as an index into the type's values. */
static inline uint32_t cria_grid_coordinate(uint32_t point, size_t n_coordinates, size_t i) {
    static const uint8_t first_bits[] = {0, 8, 4, 12, 2, 10, 6, 14};
    return point >> first_bits[i] & (n_coordinates == 8 ? 3 : 7);
}

/* emulated_amx.h: the part of emulated.h that is AMX. What would fault on the CPU aborts here. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

extern bool emulated_amx_is_faulty;

void emulated_tile_configure(const void *config);
void emulated_tile_release(void);
void emulated_tile_zero(int tile);
void emulated_tile_load(int tile, const void *memory, size_t stride);
void emulated_tile_store(int tile, void *memory, size_t stride);
void emulated_tile_dot(int sums, int left, int right, bool right_is_signed);

#undef _tile_loadd
#undef _tile_stored
#undef _tile_zero
#undef _tile_dpbssd
#undef _tile_dpbsud

// NOLINTBEGIN(bugprone-reserved-identifier)
#define _tile_loadconfig emulated_tile_configure
#define _tile_release emulated_tile_release
#define _tile_zero emulated_tile_zero
#define _tile_loadd emulated_tile_load
#define _tile_stored emulated_tile_store
#define _tile_dpbssd(sums, left, right) emulated_tile_dot(sums, left, right, true)
#define _tile_dpbsud(sums, left, right) emulated_tile_dot(sums, left, right, false)
// NOLINTEND(bugprone-reserved-identifier)

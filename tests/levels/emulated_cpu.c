/* The emulated CPU's state: it has every level, and tile registers. */
#include "backend/cpu/level.h"
#include "levels/emulated_amx.h"

#include <stdlib.h>
#include <string.h>

enum { N_TILES = 8, MAX_ROWS = 16, MAX_ROW_BYTES = 64 };

typedef struct {
    size_t n_rows, row_bytes;
    union {
        int8_t i8[MAX_ROW_BYTES];
        uint8_t u8[MAX_ROW_BYTES];
        uint32_t u32[MAX_ROW_BYTES / 4];
    } rows[MAX_ROWS];
} tile_register;

static _Thread_local tile_register tiles[N_TILES];
bool emulated_amx_is_faulty;

bool cria_cpu_level_runs_here(__attribute__((unused)) cria_cpu_level level) {
    return true;
}

static void fault_unless(bool is_legal) {
    if (!is_legal) abort();
}

static tile_register *configured(int tile) {
    fault_unless(tile < N_TILES && tiles[tile].n_rows > 0 && tiles[tile].row_bytes % 4 == 0);
    return &tiles[tile];
}

void emulated_tile_release(void) {
    memset(tiles, 0, sizeof tiles);
}

void emulated_tile_configure(const void *config) {
    enum { ROW_BYTES_AT = 16, N_ROWS_AT = 48, CONFIG_BYTES = 64 };
    uint8_t bytes[CONFIG_BYTES];
    memcpy(bytes, config, sizeof bytes);
    fault_unless(bytes[0] == 1);
    emulated_tile_release();
    for (size_t i = 0; i < N_TILES; i++) {
        tiles[i].row_bytes = bytes[ROW_BYTES_AT + 2 * i];
        tiles[i].n_rows = bytes[N_ROWS_AT + i];
        fault_unless(tiles[i].row_bytes <= MAX_ROW_BYTES && tiles[i].n_rows <= MAX_ROWS);
        bytes[ROW_BYTES_AT + 2 * i] = bytes[N_ROWS_AT + i] = 0;
    }
    for (size_t i = 1; i < CONFIG_BYTES; i++) fault_unless(bytes[i] == 0);
}

void emulated_tile_zero(int tile) {
    memset(configured(tile)->rows, 0, sizeof tiles[0].rows);
}

void emulated_tile_load(int tile, const void *memory, size_t stride) {
    tile_register *t = configured(tile);
    for (size_t i = 0; i < t->n_rows; i++) memcpy(&t->rows[i], (const char *)memory + i * stride, t->row_bytes);
}

void emulated_tile_store(int tile, void *memory, size_t stride) {
    const tile_register *t = configured(tile);
    for (size_t i = 0; i < t->n_rows; i++) memcpy((char *)memory + i * stride, &t->rows[i], t->row_bytes);
}

void emulated_tile_dot(int sums, int left, int right, bool right_is_signed) {
    tile_register *c = configured(sums);
    const tile_register *a = configured(left), *b = configured(right);
    fault_unless(a != b && b != c && c != a);
    fault_unless(c->n_rows == a->n_rows && a->row_bytes == 4 * b->n_rows && c->row_bytes == b->row_bytes);
    for (size_t m = 0; m < c->n_rows; m++)
        for (size_t k = 0; k < a->row_bytes - emulated_amx_is_faulty; k++)
            for (size_t n = 0; n < c->row_bytes / 4; n++) {
                size_t at = 4 * n + k % 4;
                c->rows[m].u32[n] +=
                    a->rows[m].i8[k] * (right_is_signed ? b->rows[k / 4].i8[at] : b->rows[k / 4].u8[at]);
            }
}

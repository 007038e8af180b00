#include "picture/raster.h"

#include "base/account.h"
#include "base/alloc.h"

cria_status cria_raster_reserve(cria_raster *raster, size_t scratch_bytes_per_pixel, cria_error *err) {
    CRIA_TRY(cria_picture_check_size(raster->width, raster->height, err));
    size_t scratch_bytes = scratch_bytes_per_pixel * raster->width * raster->height;
    if (!cria_account_add(scratch_bytes)) return cria_no_memory(err);
    raster->scratch_bytes = scratch_bytes;
    raster->pixels = cria_calloc(raster->height, cria_raster_row_bytes(raster));
    return raster->pixels ? CRIA_OK : cria_no_memory(err);
}

void cria_raster_deinit(cria_raster *raster) {
    cria_account_remove(raster->scratch_bytes);
    cria_free(raster->pixels);
    *raster = (cria_raster){0};
}

static unsigned scaled(unsigned value, unsigned share) {
    return (value * share + 127) / 255;
}

/* Four bytes a pixel become three, in place. */
static cria_status flatten(cria_raster *raster, cria_error *err) {
    size_t n_pixels = (size_t)raster->width * raster->height;
    bool is_ink = raster->layout == CRIA_RASTER_CMYK;
    uint8_t *pixels = raster->pixels;
    for (size_t i = 0; i < n_pixels; i++) {
        uint8_t pixel[4];
        memcpy(pixel, pixels + 4 * i, 4);
        unsigned white = is_ink ? 0 : 255 - pixel[3];
        if (pixel[3] != 255)
            for (size_t c = 0; c < 3; c++) pixel[c] = (uint8_t)(scaled(pixel[c], pixel[3]) + white);
        memcpy(pixels + 3 * i, pixel, 3);
    }
    if (!(pixels = cria_realloc(pixels, n_pixels, 3))) return cria_no_memory(err);
    raster->pixels = pixels;
    raster->layout = CRIA_RASTER_RGB;
    return CRIA_OK;
}

/* What each orientation does to the stored pixels: it mirrors them, and then may exchange rows and columns. */
static const struct {
    bool mirrors_x, mirrors_y, transposes;
} TURNS[] = {
    [2] = {.mirrors_x = true},
    [3] = {.mirrors_x = true, .mirrors_y = true},
    [4] = {.mirrors_y = true},
    [5] = {.transposes = true},
    [6] = {.mirrors_y = true, .transposes = true},
    [7] = {.mirrors_x = true, .mirrors_y = true, .transposes = true},
    [8] = {.mirrors_x = true, .transposes = true},
};

static cria_status turn_upright(cria_raster *raster, cria_error *err) {
    enum { BAND = 64 }; /* Columns at a time, so that the rows which they may become stay in the cache. */
    size_t width = raster->width, height = raster->height;
    uint8_t *turned = cria_malloc(width * height, 3);
    if (!turned) return cria_no_memory(err);
    __auto_type turn = TURNS[raster->orientation];
    for (size_t left = 0; left < width; left += BAND)
        for (size_t y = 0; y < height; y++)
            for (size_t x = left; x < cria_min(left + BAND, width); x++) {
                size_t u = turn.mirrors_x ? width - 1 - x : x, v = turn.mirrors_y ? height - 1 - y : y;
                size_t place = turn.transposes ? u * height + v : v * width + u;
                memcpy(turned + 3 * place, raster->pixels + 3 * (y * width + x), 3);
            }
    cria_free(raster->pixels);
    raster->pixels = turned;
    if (turn.transposes) raster->width = (uint32_t)height, raster->height = (uint32_t)width;
    return CRIA_OK;
}

cria_status cria_raster_to_picture(cria_raster *raster, cria_picture *out, cria_error *err) {
    if (raster->layout != CRIA_RASTER_RGB) CRIA_TRY(flatten(raster, err));
    if (raster->orientation > 1) CRIA_TRY(turn_upright(raster, err));
    *out = (cria_picture){raster->width, raster->height, raster->pixels};
    raster->pixels = NULL;
    return CRIA_OK;
}

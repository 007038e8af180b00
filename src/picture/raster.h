/* raster.h: pixels as a file stores them, on their way to being a picture. Each format's reader fills one in. */
#pragma once

#include "base/span.h"
#include "base/status.h"
#include "picture/picture.h"

typedef enum {
    CRIA_RASTER_RGB,
    CRIA_RASTER_RGBA,
    CRIA_RASTER_CMYK, /* As JPEG files have it: 0 is full ink. */
} cria_raster_layout;

typedef struct {
    uint32_t width, height;
    cria_raster_layout layout;
    uint8_t *pixels;
    unsigned orientation; /* EXIF's number. 0: the file gives none. */
    size_t scratch_bytes; /* That a format's library allocates by itself, and that the thread's account pays for. */
} cria_raster;

static inline size_t cria_raster_row_bytes(const cria_raster *raster) {
    return (size_t)raster->width * (raster->layout == CRIA_RASTER_RGB ? 3 : 4);
}

/* Checks the size that a reader has set, and gives the raster zeroed pixels. */
cria_status cria_raster_reserve(cria_raster *raster, size_t scratch_bytes_per_pixel, cria_error *err);
/* On success the pixels belong to `out`. */
cria_status cria_raster_to_picture(cria_raster *raster, cria_picture *out, cria_error *err);
void cria_raster_deinit(cria_raster *raster);

/* From 1 to 8, or 0 if the data have none that can be read. */
unsigned cria_exif_orientation(cria_str exif);

/* Each takes a zeroed raster, which the caller deinits even after a failure. With CRIA_ERR_CORRUPT the message is only
 * the cause. */
#define CRIA_CUT_SHORT "it is cut short"
cria_status cria_read_gif(cria_str file, cria_raster *out, cria_error *err);
cria_status cria_read_jpeg(cria_str file, cria_raster *out, cria_error *err);
cria_status cria_read_png(cria_str file, cria_raster *out, cria_error *err);
cria_status cria_read_webp(cria_str file, cria_raster *out, cria_error *err);

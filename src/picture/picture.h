/* picture.h: pictures as people have them, decoded to plain RGB and resized. The pixels are the same on every CPU.
 * Ownership: the caller deinits what decode and resize fill in.
 * Threads:   any number. Nothing here changes a picture that it is given.
 * Failure:   *out is zeroed, and nothing stays allocated. */
#pragma once

#include "base/sha256.h"

enum { CRIA_PICTURE_MAX_SIDE = 65535, CRIA_PICTURE_MAX_PIXELS = 1 << 27 };

/* Upright and opaque. A zeroed one is empty. */
typedef struct {
    uint32_t width, height;
    uint8_t *pixels; /* [height][width][red, green, blue] */
} cria_picture;

void cria_picture_deinit(cria_picture *picture);

static inline size_t cria_picture_size_bytes(const cria_picture *picture) {
    return (size_t)picture->width * picture->height * 3;
}

/* CRIA_ERR_LIMIT past the limits above, and CRIA_ERR_INVALID for a side of 0. */
cria_status cria_picture_check_size(uint32_t width, uint32_t height, cria_error *err);

/* Reads a JPEG, PNG, WebP or GIF file, or the first frame of an animation. It is turned as its EXIF data say, and laid
 * on white. Fails with CRIA_ERR_UNSUPPORTED for another kind of file, CRIA_ERR_CORRUPT for a damaged one, and
 * CRIA_ERR_LIMIT, before decoding, for one that is too large. The caller says which picture the message is about. */
cria_status cria_picture_decode(cria_str file, cria_picture *out, cria_error *err);

/* Of its size and its pixels, so the format that it came in does not matter. */
cria_digest cria_picture_digest(const cria_picture *picture);

/* The numbers are Pillow's, which a processor's config gives as "resample". */
typedef enum { CRIA_FILTER_LANCZOS = 1, CRIA_FILTER_BILINEAR = 2, CRIA_FILTER_BICUBIC = 3 } cria_filter;

/* Gives Pillow's pixels, for resizing across and then down, as torchvision does. It needs little memory but `out`. */
cria_status cria_picture_resize(const cria_picture *picture, uint32_t width, uint32_t height, cria_filter filter,
                                cria_picture *out, cria_error *err);

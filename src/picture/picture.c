#include "picture/picture.h"

#include "base/status.h"

#include <endian.h>
#include <inttypes.h>

void cria_picture_deinit(cria_picture *picture) {
    cria_free(picture->pixels);
    *picture = (cria_picture){0};
}

cria_status cria_picture_check_size(uint32_t width, uint32_t height, cria_error *err) {
    if (width == 0 || height == 0)
        return cria_fail(err, CRIA_ERR_INVALID, "a picture of %" PRIu32 " x %" PRIu32 " has no pixels", width, height);
    if (width > CRIA_PICTURE_MAX_SIDE || height > CRIA_PICTURE_MAX_SIDE || width * height > CRIA_PICTURE_MAX_PIXELS)
        return cria_fail(err, CRIA_ERR_LIMIT,
                         "the picture is %" PRIu32 " x %" PRIu32
                         ", but the limit is %d pixels a side and %d million in all; make it smaller",
                         width, height, CRIA_PICTURE_MAX_SIDE, CRIA_PICTURE_MAX_PIXELS / 1000000);
    return CRIA_OK;
}

cria_digest cria_picture_digest(const cria_picture *picture) {
    uint32_t sides[] = {htole32(picture->width), htole32(picture->height)};
    cria_str parts[] = {{(const char *)sides, sizeof sides},
                        {(const char *)picture->pixels, cria_picture_size_bytes(picture)}};
    return cria_sha256(parts, 2);
}

/* image.h: what a cria_image holds. Only its count of users changes. */
#pragma once

#include "load/vision/vision.h"

#include <stdatomic.h>

struct cria_image {
    cria_image_info info;
    const cria_vision *vision;
    cria_image_layout layout;
    cria_digest digest; /* Of the pixels and the layout. An engine takes the images of only one tower. */
    cria_picture picture;
    bool is_resized; /* The picture has the layout's size already. */
    cria_buffer text;
    atomic_size_t n_users;
};

/* cria_image_destroy releases it again. */
cria_image *cria_image_share(cria_image *image);
/* For an image that is not resized. The caller deinits `out`. */
cria_status cria_image_resize(const cria_image *image, cria_picture *out, cria_error *err);

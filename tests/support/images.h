/* images.h: the pictures that TEST_PICTURES names, with commas between them. They come in pairs of one size. */
#pragma once

#include "cria.h"

enum { TEST_MAX_IMAGES = 4 };

/* It has none if the variable is not set. */
typedef struct {
    cria_image *images[TEST_MAX_IMAGES];
    cria_token_span tokens[TEST_MAX_IMAGES]; /* Of each one's text. */
    size_t len;
} test_images;

test_images test_images_create(const cria_model *model);
void test_images_destroy(test_images *images);

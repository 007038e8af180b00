#include "support/images.h"

#include "base/file.h"
#include "base/span.h"
#include "support/driver.h"

test_images test_images_create(const cria_model *model) {
    test_images all = {0};
    const char *list = getenv("TEST_PICTURES");
    for (size_t len; list && *list && all.len < TEST_MAX_IMAGES; list += len + (list[len] == ','), all.len++) {
        char *path = strndup(list, len = strcspn(list, ","));
        cria_buffer file = {0};
        cria_error err = {0};
        cria_image **image = &all.images[all.len];
        require(cria_file_read(path, SIZE_MAX, &file, &err) == CRIA_OK &&
                    cria_image_create(model, cria_buffer_view(&file), image, &err) == CRIA_OK &&
                    cria_tokenize(model, cria_image_describe(*image)->text, CRIA_PARSE_SPECIAL, &all.tokens[all.len],
                                  &err) == CRIA_OK,
                err.message);
        cria_buffer_deinit(&file);
        free(path);
    }
    return all;
}

void test_images_destroy(test_images *images) {
    for (size_t i = 0; i < images->len; i++) {
        cria_image_destroy(images->images[i]);
        cria_free(images->tokens[i].data);
    }
}

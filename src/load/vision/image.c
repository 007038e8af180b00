#include "load/vision/image.h"

#include "load/loaded.h"

#include <inttypes.h>

/* An image that is cached is never resized, so that waits for the engine. But a small file can hold a huge picture, and
 * a request many of them, so one with more than this many times the tower's pixels is resized at once. */
enum { MOST_KEPT_SURPLUS = 4 };

cria_status cria_image_resize(const cria_image *image, cria_picture *out, cria_error *err) {
    cria_filter filter = image->vision->tower.settings.filter;
    cria_extent first = image->layout.interim, last = image->layout.resized;
    if (cria_area(first) == 0) return cria_picture_resize(&image->picture, last.width, last.height, filter, out, err);
    cria_picture interim;
    CRIA_TRY(cria_picture_resize(&image->picture, first.width, first.height, filter, &interim, err));
    cria_status status = cria_picture_resize(&interim, last.width, last.height, filter, out, err);
    cria_picture_deinit(&interim);
    return status;
}

static cria_status check_positions(const cria_tower *tower, cria_extent cells, cria_error *err) {
    if (!tower->position_table) return CRIA_OK;
    cria_extent patches = {cells.width * tower->settings.cell_len, cells.height * tower->settings.cell_len};
    cria_position_tap taps[CRIA_MAX_POSITION_TAPS] = {0};
    tower->family->find_position(tower, patches, (cria_point){patches.width - 1, patches.height - 1}, taps);
    for (size_t i = 0; i < CRIA_COUNT(taps); i++)
        if (taps[i].weight != 0 && taps[i].row >= cria_tensor_n_rows(tower->position_table))
            return cria_fail(err, CRIA_ERR_LIMIT,
                             "it has %" PRIu32 " x %" PRIu32 " patches, more than the tower has positions for",
                             patches.width, patches.height);
    return CRIA_OK;
}

static cria_status lay_out(cria_image *image, cria_error *err) {
    const cria_tower *tower = &image->vision->tower;
    cria_extent size = {image->picture.width, image->picture.height};
    CRIA_TRY(tower->family->lay_out(&tower->settings, size, &image->layout, err));
    CRIA_TRY(cria_picture_check_size(image->layout.resized.width, image->layout.resized.height, err));
    cria_extent cells = cria_tile_cells(&tower->settings, &image->layout);
    if (cria_area(cells) == 0 || cria_area(cells) > cria_most_cells(&tower->settings))
        return cria_fail(err, CRIA_ERR_LIMIT,
                         "at %" PRIu32 " x %" PRIu32
                         " pixels it would take %zu tokens, and the limit is %zu (`image_max_tokens`)",
                         size.width, size.height, cria_area(cells), cria_most_cells(&tower->settings));
    image->info =
        (cria_image_info){size.width, size.height, .n_tokens = cria_image_n_cells(&tower->settings, &image->layout)};
    return check_positions(tower, cells, err);
}

static cria_status init_image(cria_image *image, const cria_model *model, cria_str file, cria_error *err) {
    const cria_vision *vision = image->vision = model->vision;
    CRIA_TRY(cria_picture_decode(file, &image->picture, err));
    CRIA_TRY(lay_out(image, err));
    vision->tower.family->spell(&vision->tower.settings, &image->layout,
                                cria_tokenizer_bytes(model->tokenizer, vision->placeholder), &image->text);
    if (image->text.failed) return cria_no_memory(err);
    image->info.text = cria_buffer_view(&image->text);

    cria_digest pixels = cria_picture_digest(&image->picture);
    const cria_str parts[] = {{(const char *)&pixels, sizeof pixels},
                              {(const char *)&image->layout, sizeof image->layout}};
    image->digest = cria_sha256(parts, CRIA_COUNT(parts));

    if ((size_t)image->info.width * image->info.height <= MOST_KEPT_SURPLUS * cria_area(image->layout.resized))
        return CRIA_OK;
    cria_picture resized;
    CRIA_TRY(cria_image_resize(image, &resized, err));
    cria_picture_deinit(&image->picture);
    image->picture = resized;
    image->is_resized = true;
    return CRIA_OK;
}

cria_status cria_image_create(const cria_model *model, cria_str file, cria_image **out, cria_error *err) {
    *out = NULL;
    if (!model->vision)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                         "this model cannot see images; load one that can, with its projector (`projector_path`)");
    cria_image *image = cria_calloc(1, sizeof *image);
    if (!image) return cria_no_memory(err);
    image->n_users = 1;
    cria_status status = init_image(image, model, file, err);
    if (status == CRIA_OK)
        *out = image;
    else
        cria_image_destroy(image);
    return status;
}

cria_image *cria_image_share(cria_image *image) {
    image->n_users++;
    return image;
}

void cria_image_destroy(cria_image *image) {
    if (!image || --image->n_users > 0) return;
    cria_picture_deinit(&image->picture);
    cria_buffer_deinit(&image->text);
    cria_free(image);
}

const cria_image_info *cria_image_describe(const cria_image *image) {
    return &image->info;
}

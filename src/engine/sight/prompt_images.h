/* prompt_images.h: where a request's images lie in its prompt. Nothing in it changes after init.
 * Ownership: zeroed means none; deinit after a failure too. */
#pragma once

#include "cache/prefix.h"
#include "load/vision/image.h"

/* What a run of an image's rows is a part of. */
typedef struct {
    const cria_image *image;
    uint32_t tile, first_cell;
    cria_extent cells; /* Of the tile. */
    /* Under M-RoPE an image advances the position only by its longer side. This is how far the position has fallen
     * behind the slot before this run. */
    uint32_t lag;
} cria_run_source;

typedef struct {
    cria_image_span held;
    cria_image_runs runs;
    const cria_run_source *sources; /* One for each run. */
    uint32_t last_lag;              /* After the last. */
} cria_prompt_images;

/* Gives the images the prompt's placeholders in order. `vision` is the engine's, and may be NULL. */
cria_status cria_prompt_images_init(cria_prompt_images *out, const cria_vision *vision, cria_image_span images,
                                    cria_token_span prompt, cria_arena *arena, cria_error *err);
void cria_prompt_images_deinit(cria_prompt_images *images);

static inline const cria_run_source *cria_source_of_run(const cria_prompt_images *images, const cria_image_run *run) {
    return &images->sources[run - images->runs.data];
}

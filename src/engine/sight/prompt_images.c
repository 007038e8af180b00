#include "engine/sight/prompt_images.h"

typedef struct {
    const cria_vision *vision;
    cria_token_span prompt;
    cria_image_run *runs;
    cria_run_source *sources;
    size_t n_runs;
    uint32_t position, lag;
} placer;

static uint32_t run_len(const cria_image *image) {
    const cria_tower *tower = &image->vision->tower;
    cria_extent cells = cria_tile_cells(&tower->settings, &image->layout);
    return tower->family->breaks_lines ? cells.width : (uint32_t)cria_area(cells);
}

static void skip_text(placer *p) {
    while (p->position < p->prompt.len && p->prompt.data[p->position] != p->vision->placeholder) p->position++;
}

/* False unless each of the image's runs has its placeholders, one after another. */
static bool place_image(placer *p, const cria_image *image) {
    cria_extent cells = cria_tile_cells(&p->vision->tower.settings, &image->layout);
    uint32_t len = run_len(image), area = (uint32_t)cria_area(cells);
    for (uint32_t row = 0; row < image->info.n_tokens; row += len) {
        skip_text(p);
        cria_range positions = {p->position, p->position + len};
        for (; p->position < positions.end; p->position++)
            if (p->position == p->prompt.len || p->prompt.data[p->position] != p->vision->placeholder) return false;
        p->runs[p->n_runs] = (cria_image_run){positions, row, &image->digest};
        p->sources[p->n_runs++] = (cria_run_source){image, row / area, row % area, cells, p->lag};
        p->lag += len - cria_max(cells.width, len / cells.width);
    }
    return true;
}

static cria_status check_images(const cria_vision *vision, cria_image_span images, size_t n_prompt, size_t *n_runs,
                                cria_error *err) {
    size_t n_rows = 0;
    for (size_t i = 0; i < images.len; i++) {
        if (!images.data[i] || images.data[i]->vision != vision)
            return cria_fail(err, CRIA_ERR_INVALID, "image %zu was not made for the engine's cria_model", i);
        n_rows += images.data[i]->info.n_tokens;
        *n_runs += images.data[i]->info.n_tokens / run_len(images.data[i]);
    }
    if (n_rows <= n_prompt) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID,
                     "the images have %zu tokens, and the prompt only %zu; it must hold their texts", n_rows, n_prompt);
}

cria_status cria_prompt_images_init(cria_prompt_images *out, const cria_vision *vision, cria_image_span images,
                                    cria_token_span prompt, cria_arena *arena, cria_error *err) {
    if (images.len == 0) return CRIA_OK;
    size_t n_runs = 0;
    CRIA_TRY(check_images(vision, images, prompt.len, &n_runs, err));
    cria_image **held = cria_arena_alloc(arena, images.len, sizeof *held);
    placer p = {vision, prompt, .runs = cria_arena_alloc(arena, n_runs, sizeof *p.runs),
                .sources = cria_arena_alloc(arena, n_runs, sizeof *p.sources)};
    if (!held || !p.runs || !p.sources) return cria_no_memory(err);
    for (size_t i = 0; i < images.len; i++)
        if (!place_image(&p, images.data[i]))
            return cria_fail(err, CRIA_ERR_INVALID,
                             "the prompt lacks placeholders of image %zu; it must hold its text whole", i);
    skip_text(&p);
    if (p.position < prompt.len)
        return cria_fail(err, CRIA_ERR_INVALID, "the prompt has more placeholders than its images have tokens");
    for (size_t i = 0; i < images.len; i++) held[i] = cria_image_share(images.data[i]);
    *out = (cria_prompt_images){{held, images.len}, {p.runs, n_runs}, p.sources, p.lag};
    return CRIA_OK;
}

void cria_prompt_images_deinit(cria_prompt_images *images) {
    for (size_t i = 0; i < images->held.len; i++) cria_image_destroy(images->held.data[i]);
    *images = (cria_prompt_images){0};
}

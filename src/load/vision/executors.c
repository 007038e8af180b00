#include "load/vision/executors.h"

enum { FIRST_KEEPER_PASS = 1 };

uint32_t cria_pass_max_rows(const cria_vision *vision, size_t pass) {
    uint32_t cell_len = vision->passes.data[pass].kind == CRIA_PASS_PROJECTS ? vision->tower.settings.cell_len : 1;
    return CRIA_MOST_PIECE_PATCHES / (cell_len * cell_len);
}

size_t cria_tower_row_floats(const cria_vision *vision) {
    const cria_graph *projector = vision->tower.projector;
    return vision->n_parts * cria_width(projector, projector->exports.data[0].value);
}

size_t cria_tower_input_floats(const cria_vision *vision) {
    const cria_tower *tower = &vision->tower;
    return CRIA_MOST_PIECE_PATCHES *
           (cria_width(tower->encoder, tower->pixels) + cria_width(tower->encoder, tower->positions));
}

size_t cria_tower_most_held_rows(const cria_vision *vision, cria_cache_shape cache) {
    size_t n_pooled = (size_t)cache.n_pages * CRIA_PAGE_LEN;
    size_t largest = cria_min(cria_most_cells(&vision->tower.settings), n_pooled);
    return cria_max(cria_min(cache.n_sequences * largest, n_pooled), 2 * largest);
}

uint64_t cria_tower_host_bytes(const cria_vision *vision, cria_cache_shape cache) {
    const cria_tower_settings *settings = &vision->tower.settings;
    size_t n_encoding = cria_most_patches(settings) * vision->passes.floats_per_patch + cria_tower_input_floats(vision);
    size_t n_rows = cria_tower_most_held_rows(vision, cache) + cache.max_rows;
    return sizeof(float) * (n_encoding + n_rows * cria_tower_row_floats(vision));
}

cria_status cria_tower_executors_init(cria_tower_executors *t, const cria_vision *vision, const cria_backend *backend,
                                      cria_upload_options upload, cria_executor_options options, cria_executor *target,
                                      cria_error *err) {
    uint32_t max_patches = (uint32_t)cria_most_patches(&vision->tower.settings);
    /* A cache in F32 asks for precision. A type that was chosen to save memory would save none here. */
    bool is_precise = options.key_type == CRIA_TYPE_F32 && options.value_type == CRIA_TYPE_F32;
    cria_type type = is_precise ? CRIA_TYPE_F32 : CRIA_TYPE_I16;
    upload.has_many_rows = !is_precise;
    *t = (cria_tower_executors){vision, backend, upload,
                                .options = {.max_rows = CRIA_MOST_PIECE_PATCHES,
                                            .max_outputs = 1,
                                            .max_runs = 1,
                                            .max_positions = max_patches,
                                            .n_pages[CRIA_POOL_FULL] = cria_ceil_div(max_patches, CRIA_PAGE_LEN),
                                            .key_type = type,
                                            .value_type = type,
                                            .n_threads = options.n_threads,
                                            .poison = options.poison,
                                            .companion = target},
                                .loaded = cria_calloc(vision->passes.len, sizeof *t->loaded)};
    return t->loaded ? CRIA_OK : cria_no_memory(err);
}

static void unload(const cria_tower_executors *t, cria_loaded_pass *loaded) {
    if (loaded->executor) t->backend->destroy_executor(loaded->executor);
    if (loaded->weights) t->backend->destroy_weights(loaded->weights);
}

void cria_tower_executors_deinit(cria_tower_executors *t) {
    if (!t->loaded) return;
    for (size_t pass = 0; pass < t->vision->passes.len; pass++)
        if (pass != FIRST_KEEPER_PASS) unload(t, &t->loaded[pass]);
    unload(t, &t->loaded[FIRST_KEEPER_PASS]); /* Last, as the others' companion. */
    cria_free(t->loaded);
    *t = (cria_tower_executors){0};
}

cria_status cria_tower_executors_get(cria_tower_executors *t, size_t pass, cria_executor **out, cria_error *err) {
    const cria_pass *it = &t->vision->passes.data[pass];
    cria_loaded_pass *loaded = &t->loaded[it->kind == CRIA_PASS_KEEPS ? FIRST_KEEPER_PASS : pass];
    if (!loaded->executor) {
        cria_executor_options options = t->options;
        options.max_rows = cria_pass_max_rows(t->vision, pass);
        options.shares_buffers = t->vision->tower.keeper && it->kind != CRIA_PASS_KEEPS;
        if (options.shares_buffers) CRIA_TRY(cria_tower_executors_get(t, FIRST_KEEPER_PASS, &options.companion, err));
        if (!loaded->weights) CRIA_TRY(t->backend->upload(it->graph, t->upload, &loaded->weights, err));
        CRIA_TRY(t->backend->create_executor(loaded->weights, it->graph, options, &loaded->executor, err));
    }
    *out = loaded->executor;
    return CRIA_OK;
}

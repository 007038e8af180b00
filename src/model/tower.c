/* From a projector's checkpoint to its family, its settings and its graphs. */
#include "model/tower_blocks.h"

#include <inttypes.h>
#include <math.h>

enum { MAX_PATCH_LEN = 256, MAX_CELL_LEN = 16, MAX_PATCHES = 1 << 18 };

/* The build defines EACH_FAMILY as FAMILY(name) for each file of towers/. */
#define FAMILY(name) extern const cria_tower_family cria_##name##_towers[];
EACH_FAMILY
#undef FAMILY
#define FAMILY(name) cria_##name##_towers,
static const cria_tower_family *const FAMILIES[] = {EACH_FAMILY};

const cria_tower_family *cria_tower_family_find(cria_architecture_key key, cria_str value) {
    for (size_t i = 0; i < CRIA_COUNT(FAMILIES); i++)
        for (const cria_tower_family *family = FAMILIES[i]; family->name; family++)
            if (cria_str_is(value, key == CRIA_BY_GGUF_NAME ? family->name : family->model_type)) return family;
    return NULL;
}

static cria_status find_family(const cria_metadata *keys, const cria_tower_family **out, cria_error *err) {
    bool sees = false;
    cria_str type = {0};
    CRIA_TRY(cria_metadata_bool(keys, "clip.has_vision_encoder", &sees, err));
    CRIA_TRY(cria_metadata_string(keys, "clip.projector_type", &type, err));
    CRIA_TRY(cria_metadata_string(keys, "clip.vision.projector_type", &type, err));
    if (!sees) return cria_fail(err, CRIA_ERR_INVALID, "this is no projector for images; give the model's mmproj file");
    *out = cria_tower_family_find(CRIA_BY_GGUF_NAME, type);
    if (*out) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                     "cria cannot run a tower of the type \"%.*s\"; docs/models.md lists those that it can",
                     CRIA_STR_ARG(type));
}

/* ---- Settings ---- */

static void read_channels(cria_builder *b, const char *key, float out[3]) {
    const cria_meta_entry *entry = cria_setting(b, key);
    for (size_t i = 0; i < 3; i++) {
        double value = 0;
        if (!entry || entry->len != 3 || !cria_meta_entry_real(entry, i, &value) || !(fabs(value) < 1e6))
            cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "clip.vision.%s must list three numbers", key);
        else
            out[i] = (float)value;
    }
}

static void apply_options(cria_builder *b, cria_tower_settings *settings, cria_tower_options options) {
    if (options.max_tokens && options.min_tokens > options.max_tokens)
        cria_graph_fail(b->g, CRIA_ERR_INVALID, "`image_min_tokens` is %" PRIu32 ", which is above `image_max_tokens`",
                        options.min_tokens);
    if (options.min_tokens) settings->min_tokens = options.min_tokens;
    if (options.max_tokens) settings->max_tokens = options.max_tokens;
    if (!settings->max_tokens || settings->min_tokens <= settings->max_tokens) return;
    settings->min_tokens = settings->max_tokens = options.max_tokens ? options.max_tokens : settings->min_tokens;
}

static void check_settings(cria_builder *b, const cria_tower_settings *s) {
    bool is_sound = s->filter <= CRIA_FILTER_BICUBIC && s->patch_len <= MAX_PATCH_LEN && s->cell_len > 0 &&
                    s->cell_len <= MAX_CELL_LEN && s->tile_len <= CRIA_TOWER_MAX_SIDE &&
                    s->longest_edge <= CRIA_TOWER_MAX_SIDE && s->window_len <= CRIA_TOWER_MAX_SIDE &&
                    s->deviation[0] > 0 && s->deviation[1] > 0 && s->deviation[2] > 0;
    if (!is_sound || cria_most_cells(s) == 0 || (s->tile_len && s->tile_len < cria_cell_pixels(s)))
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "the sizes of the tower's images, or their deviations, are impossible");
    else if (cria_most_patches(s) > MAX_PATCHES)
        cria_graph_fail(b->g, CRIA_ERR_LIMIT,
                        "an image could have %zu patches, and the limit is %d; lower `image_max_tokens`",
                        cria_most_patches(s), MAX_PATCHES);
}

static void read_settings(cria_builder *b, cria_tower_options options) {
    cria_tower_settings *settings = &b->tower->settings;
    b->d_model = cria_count(b, "embedding_length");
    b->n_layers = b->n_blocks = cria_count_or(b, "block_count", 0);
    if (b->n_layers > CRIA_MAX_LAYERS)
        cria_graph_fail(b->g, CRIA_ERR_LIMIT, "block_count is %zu; the limit is %d", b->n_layers, CRIA_MAX_LAYERS);
    settings->patch_len = (uint32_t)cria_count(b, "patch_size");
    read_channels(b, "image_mean", settings->mean);
    read_channels(b, "image_std", settings->deviation);
    b->tower->family->read_settings(b, settings);
    settings->filter = (cria_filter)cria_count_or(b, "resample", settings->filter);
    apply_options(b, settings, options);
    check_settings(b, settings);
}

/* ---- Graphs ---- */

static cria_status describe_graphs(cria_builder *b, cria_tower_options options, cria_error *err) {
    cria_tower *tower = b->tower;
    CRIA_TRY(cria_graph_create(&tower->encoder, err));
    CRIA_TRY(cria_graph_create(&tower->projector, err));
    b->g = tower->encoder;
    read_settings(b, options);
    CRIA_TRY(cria_builder_status(b, err));
    tower->family->encode(b);
    CRIA_TRY(cria_graph_finish(tower->encoder, err));

    b->g = tower->projector;
    size_t n_patches = (size_t)tower->settings.cell_len * tower->settings.cell_len;
    for (size_t i = 0; i < tower->handed_over.len; i++)
        cria_import(b->g, n_patches * cria_width(tower->encoder, tower->handed_over.data[i]));
    tower->family->project(b);
    return cria_builder_finish(b, &tower->projector, err);
}

cria_status cria_tower_open(cria_tower *tower, const cria_checkpoint *projector, cria_tower_options options,
                            cria_error *err) {
    CRIA_TRY(find_family(&projector->metadata, &tower->family, err));
    CRIA_TRY(cria_tower_mend(tower->family, projector, &tower->checkpoint, err));
    cria_architecture keys = cria_tower_keys(tower->family);
    cria_builder b = {.checkpoint = &tower->checkpoint,
                      .architecture = &keys,
                      .tower = tower,
                      .n_streams = 1,
                      .block_name = "v.blk",
                      .loop.n_passes = 1,
                      .layer = CRIA_NO_LAYER};
    cria_status status = describe_graphs(&b, options, err);
    cria_map_deinit(&b.used);
    return status;
}

void cria_tower_close(cria_tower *tower) {
    cria_graph_destroy(tower->projector);
    cria_graph_destroy(tower->encoder);
    cria_graph_destroy(tower->keeper);
    cria_free(tower->attentions.data);
    cria_free(tower->handed_over.data);
    cria_checkpoint_close(&tower->checkpoint);
    *tower = (cria_tower){0};
}

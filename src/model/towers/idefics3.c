/* Idefics3 and SmolVLM (Marafioti et al. 2025). SigLIP encodes each square tile of a picture, and then an overview. */
#include "model/tower_blocks.h"

/* ---- Pictures ---- */

static void read_settings(cria_builder *b, cria_tower_settings *settings) {
    settings->filter = CRIA_FILTER_LANCZOS;
    settings->cell_len = (uint32_t)cria_count(b, "projector.scale_factor");
    settings->tile_len = (uint32_t)cria_count(b, "image_size");
    /* Older files lack the key. Every model of the family has four tiles to an edge. */
    settings->longest_edge = (uint32_t)cria_count_or(b, "preproc_image_size", 4 * (size_t)settings->tile_len);
}

/* The shorter side in proportion, by the processor's own arithmetic. */
static cria_extent with_longer_side(cria_extent picture, size_t len) {
    double ratio = (double)picture.width / picture.height;
    if (picture.width >= picture.height) return (cria_extent){(uint32_t)len, (uint32_t)((double)len / ratio)};
    return (cria_extent){(uint32_t)((double)len * ratio), (uint32_t)len};
}

static cria_image_layout layout_for_edge(uint32_t tile_len, cria_extent picture, uint32_t edge) {
    cria_extent interim = with_longer_side(picture, edge);
    uint32_t *shorter = picture.width >= picture.height ? &interim.height : &interim.width;
    *shorter = cria_max(1, cria_round_up(*shorter, 2));
    cria_extent resized = with_longer_side(interim, cria_round_up(cria_max(edge, *shorter), tile_len));
    resized.width = cria_round_up(cria_max(1, resized.width), tile_len);
    resized.height = cria_round_up(cria_max(1, resized.height), tile_len);
    return (cria_image_layout){
        interim, resized, {tile_len, tile_len}, cria_area(resized) > (size_t)tile_len * tile_len};
}

/* Too many tokens take a tile off the longer side. */
static cria_status lay_out(const cria_tower_settings *settings, cria_extent picture, cria_image_layout *out,
                           CRIA_UNUSED cria_error *err) {
    for (uint32_t edge = settings->longest_edge;; edge = (edge - 1) / settings->tile_len * settings->tile_len) {
        *out = layout_for_edge(settings->tile_len, picture, edge);
        bool is_few = !settings->max_tokens || cria_image_n_cells(settings, out) <= settings->max_tokens;
        if (is_few || edge <= settings->tile_len) return CRIA_OK;
    }
}

static void spell(const cria_tower_settings *settings, const cria_image_layout *layout, cria_str placeholder,
                  cria_buffer *out) {
    static const char border[] = "<fake_token_around_image>";
    size_t n_cells = cria_area(cria_tile_cells(settings, layout));
    cria_extent tiles = layout->n_overviews ? cria_image_tiles(layout) : (cria_extent){0};
    for (size_t y = 1; y <= tiles.height; y++) {
        for (size_t x = 1; x <= tiles.width; x++) {
            cria_buffer_printf(out, "%s<row_%zu_col_%zu>", border, y, x);
            cria_spell_rows(placeholder, n_cells, out);
        }
        cria_buffer_printf(out, "%s", y < tiles.height ? "\n" : "\n\n");
    }
    cria_buffer_printf(out, "%s<global-img>", border);
    cria_spell_rows(placeholder, n_cells, out);
    cria_buffer_printf(out, "%s", border);
}

/* ---- Equations ---- */

static void project(cria_builder *b) {
    cria_give_rows(b, cria_dense(b, cria_cell(b, 0), "mm.model.fc"));
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {{"mm.model.fc", "connector.modality_projection.proj", NULL}, {0}};

static void import(cria_importer *im, const json_t *image_processor) {
    cria_import_tower_sizes(im);
    cria_import_tower_activation(im, "hidden_act", "gelu_pytorch_tanh");
    cria_import_weights(im, cria_siglip_names);
    cria_import_weights(im, NAMES);
    size_t tile_len = cria_config_count(im, "image_size");
    im->config = im->root;
    cria_set_count(im, "projector.scale_factor", cria_config_count(im, "scale_factor"));
    cria_turn_to_processor(im, image_processor);
    cria_config_expect(im, "do_image_splitting", "true");
    cria_config_expect_count(im, "max_image_size.longest_edge", tile_len);
    cria_set_count(im, "preproc_image_size", cria_config_count(im, "size.longest_edge"));
}

static const cria_default DEFAULTS[] = {{"hidden_size", 1152},
                                        {"intermediate_size", 3072},
                                        {"num_hidden_layers", 12},
                                        {"num_attention_heads", 16},
                                        {"layer_norm_eps", 1e-6},
                                        {"scale_factor", 2},
                                        {0}};

#define IDEFICS3(type)                                                                                                 \
    {                                                                                                                  \
        "idefics3", type, DEFAULTS, .marker = "<image>", .placeholders = "<image>", .import = import,                  \
                                    .read_settings = read_settings, .lay_out = lay_out, .spell = spell,                \
                                    .find_position = cria_siglip_position, .encode = cria_siglip, .project = project   \
    }

const cria_tower_family cria_idefics3_towers[] = {IDEFICS3("idefics3"), IDEFICS3("smolvlm"), {0}};

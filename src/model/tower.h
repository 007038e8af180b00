/* tower.h: what turns a picture into rows for a language model, and what a file of towers/ provides. Whatever its file,
 * a tower is a checkpoint in the terms of llama.cpp's projectors. See docs/contributing/adding-a-tower.md.
 *
 * A picture is resized and cut into tiles, each of which is encoded alone. A tile is a grid of cells, and a cell a
 * square of patches. The encoder is a graph with a row for each patch. The projector has one for each cell, which
 * becomes a row of the language model. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "format/checkpoint.h"
#include "graph/graph.h"
#include "model/architecture.h"
#include "picture/picture.h"

enum { CRIA_TOWER_MAX_SIDE = 1 << 14 }; /* Of the lengths in a tower's settings. */

typedef struct {
    uint32_t width, height;
} cria_extent;

typedef struct {
    uint32_t x, y;
} cria_point;

typedef struct {
    uint32_t patch_len;  /* In pixels. */
    uint32_t cell_len;   /* In patches. */
    uint32_t window_len; /* In cells, if some layers attend only within such squares. Otherwise 0. */
    cria_filter filter;
    float mean[3], deviation[3]; /* Of each channel, on a scale from 0 to 1. */
    uint32_t tile_len;           /* In pixels, if all tiles are squares of one size. Otherwise 0. */
    uint32_t longest_edge;       /* In pixels, for a family that goes by it. */
    /* The bounds on an image's cells, for a family that goes by them. Without tile_len no tile may have more. */
    uint32_t min_tokens, max_tokens;
    uint32_t min_pixels, max_pixels; /* Optional: the areas that those were rounded from. */
} cria_tower_settings;

/* What becomes of a picture of some size. All are in pixels. */
typedef struct {
    cria_extent interim; /* Optional: it is first resized to this. */
    cria_extent resized; /* Whole tiles. */
    cria_extent tile;    /* What lies past its last whole cell is not seen. */
    /* Last comes all of the resized picture, resized again to one tile. */
    uint32_t n_overviews; /* 0 or 1. */
} cria_image_layout;

enum { CRIA_MAX_POSITION_TAPS = 4 };

/* A row of the table of positions, and its share. One of 0 is not read. */
typedef struct {
    size_t row;
    float weight;
} cria_position_tap;

typedef struct cria_tower cria_tower;

/* A file towers/NAME.c defines the array cria_NAME_towers: a row for each model type, then a zeroed one. */
typedef struct {
    const char *name;             /* clip.projector_type. The first row with a name serves GGUF files. */
    const char *model_type;       /* At the top of config.json. */
    const cria_default *defaults; /* For vision_config and for the keys under clip.vision. Ends with a zeroed entry. */
    const char *marker;           /* What chat templates write for an image. `spell` replaces all of it. */
    /* The token that holds a row's place in a prompt: the first of these that the vocabulary has. Spaces part them. */
    const char *placeholders;
    bool breaks_lines; /* Other tokens come between a tile's lines of rows. */

    /* Translates a folder's tower as llama.cpp's converter does. im->config is vision_config. */
    void (*import)(cria_importer *im, const json_t *image_processor);
    /* Optional: what the equations take in place of a tensor of im->stored, under its own name. NULL drops it. */
    const cria_tensor *(*mend)(cria_importer *im, const cria_tensor *tensor);
    /* patch_len, mean and deviation have been read. What the user asks of min_tokens and max_tokens applies later. */
    void (*read_settings)(cria_builder *b, cria_tower_settings *settings);
    cria_status (*lay_out)(const cria_tower_settings *settings, cria_extent picture, cria_image_layout *out,
                           cria_error *err);
    /* Appends the text that stands for an image in a prompt, with a placeholder for each cell. */
    void (*spell)(const cria_tower_settings *settings, const cria_image_layout *layout, cria_str placeholder,
                  cria_buffer *out);
    /* Optional: sets the zeroed taps that make up the position of a patch, in a tile of so many patches. */
    void (*find_position)(const cria_tower *tower, cria_extent patches, cria_point patch, cria_position_tap *taps);

    /* The equations, in the blocks of tower_blocks.h. */
    void (*encode)(cria_builder *b);
    void (*project)(cria_builder *b);
} cria_tower_family;

/* An attention of the encoder, which reads the keys and values that the tile's rows have left in the keeper. */
typedef struct {
    cria_value keys, values, result;
    bool is_windowed;
} cria_tower_attention;

/* Zeroed means empty. Nothing in it changes after it has been opened, and it must stay at its address. */
struct cria_tower {
    const cria_tower_family *family;
    cria_tower_settings settings;
    cria_checkpoint checkpoint; /* Mended. */

    cria_graph *encoder;
    cria_value pixels, positions;      /* Its imports. The second may be "none". */
    const cria_tensor *position_table; /* The host reads it, for those. */
    CRIA_ARRAY(cria_tower_attention) attentions;
    CRIA_ARRAY(cria_value) handed_over; /* To the projector, which imports them in this order, a cell to a row. */
    /* Imports keys and values and caches them. That one layer serves each attention in turn. NULL if there is none. */
    cria_graph *keeper;
    cria_graph *projector; /* Its first export is an image's embeddings. Any others are added after the first layers. */
};

/* Fills the empty `out` with the projector that llama.cpp's converter would make of a folder, whose safetensors files
 * are `stored`. They must outlive it. CRIA_ERR_NOT_FOUND if the folder's model has no tower. */
cria_status cria_tower_import(const char *folder, const cria_checkpoint *stored, cria_checkpoint *out, cria_error *err);

typedef struct {
    uint32_t min_tokens, max_tokens; /* 0: the tower's own. */
} cria_tower_options;

/* `projector` must outlive the tower, and no weight is read from it. Close is needed also after a failure. */
cria_status cria_tower_open(cria_tower *tower, const cria_checkpoint *projector, cria_tower_options options,
                            cria_error *err);
void cria_tower_close(cria_tower *tower);

/* NULL if there is none. The key is clip.projector_type or config.json's model_type. */
const cria_tower_family *cria_tower_family_find(cria_architecture_key key, cria_str value);

/* What builders and importers take for an architecture. */
static inline cria_architecture cria_tower_keys(const cria_tower_family *family) {
    return (cria_architecture){.name = "clip.vision", .defaults = family->defaults};
}

/* Fills the empty `out` with the view of a projector that the equations read (tower_mend.c). */
cria_status cria_tower_mend(const cria_tower_family *family, const cria_checkpoint *projector, cria_checkpoint *out,
                            cria_error *err);

/* A file may also have a tower for sound, or a language model. */
static inline bool cria_is_tower_tensor(const char *name) {
    return strncmp(name, "v.", 2) == 0 || (strncmp(name, "mm.", 3) == 0 && strncmp(name, "mm.a.", 5) != 0);
}

/* ---- Sizes ---- */

static inline uint32_t cria_cell_pixels(const cria_tower_settings *settings) {
    return settings->patch_len * settings->cell_len;
}

static inline cria_extent cria_tile_cells(const cria_tower_settings *settings, const cria_image_layout *layout) {
    return (cria_extent){layout->tile.width / cria_cell_pixels(settings),
                         layout->tile.height / cria_cell_pixels(settings)};
}

/* Without the overview. */
static inline cria_extent cria_image_tiles(const cria_image_layout *layout) {
    return (cria_extent){layout->resized.width / layout->tile.width, layout->resized.height / layout->tile.height};
}

static inline size_t cria_area(cria_extent extent) {
    return (size_t)extent.width * extent.height;
}

static inline size_t cria_image_n_cells(const cria_tower_settings *settings, const cria_image_layout *layout) {
    return (cria_area(cria_image_tiles(layout)) + layout->n_overviews) * cria_area(cria_tile_cells(settings, layout));
}

/* The most that a tile can have. */
static inline size_t cria_most_cells(const cria_tower_settings *settings) {
    size_t side = settings->tile_len / cria_cell_pixels(settings);
    return side ? side * side : settings->max_tokens;
}

static inline size_t cria_most_patches(const cria_tower_settings *settings) {
    return cria_most_cells(settings) * settings->cell_len * settings->cell_len;
}

/* layers.h: models whose layers are of several kinds. config.json lists the kinds. GGUF has a number for each layer,
 * such as its cache heads, which is 0 where the layer lacks that part. */
#pragma once

#include "model/import/importer.h"

/* Bits, so that they form sets. */
enum {
    CRIA_LAYER_FULL = 1 << 0,
    CRIA_LAYER_SLIDING = 1 << 1,
    CRIA_LAYER_RECURRENT = 1 << 2,
    CRIA_LAYER_CONV = 1 << 3,
    CRIA_LAYER_MLP = 1 << 4,
    CRIA_LAYER_EXPERTS = 1 << 5,
};

typedef struct {
    size_t len;
    uint8_t kinds[CRIA_MAX_LAYERS];
} cria_layers;

/* From a list of names, or a string with a letter for each layer. A kind that is not `allowed` is refused, and so is
 * a length other than im->n_blocks, once that is set. */
cria_layers cria_config_layers(cria_importer *im, const char *key, unsigned allowed);
bool cria_has_layer(const cria_layers *layers, unsigned kinds);
/* Lists `value` for each block of one of these kinds, and 0 for the others. */
void cria_set_for_layers(cria_importer *im, const char *key, const cria_layers *layers, unsigned kinds, size_t value);

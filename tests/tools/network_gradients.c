/* network_gradients: runs tuning's network forward and back on random numbers, and prints all of them as JSON, for
 * tests/python/tune/test_fit.py to check. */
#include "support/driver.h"
#include "tune/network.h"

enum { D_MODEL = 6, D_STATE = 4 };
static const size_t N_GUESSES[CRIA_TRAINED_GUESSES] = {5, 3, 2};

static json_t *list_of(cria_grid grid) {
    json_t *rows = json_array();
    for (size_t row = 0; row < grid.n_rows; row++) {
        json_t *values = json_array();
        for (size_t i = 0; i < grid.width; i++) json_array_append_new(values, json_real(cria_grid_row(grid, row)[i]));
        json_array_append_new(rows, values);
    }
    return rows;
}

int main(void) {
    cria_arena arena = {0};
    cria_dice dice = {0};
    cria_network network;
    cria_unrolling batch;
    require(cria_algebra_load(1, NULL) == CRIA_OK, "there is no OpenBLAS");
    require(cria_network_init(&network, D_MODEL, D_STATE, &dice, &arena) &&
                cria_unrolling_init(&batch, &network, N_GUESSES, &arena),
            "out of memory");
    for (size_t role = 0; role < CRIA_N_DENSE; role++) cria_dice_fill(&dice, network.layers[role].biases.values, 0.5F);
    cria_dice_fill(&dice, batch.features, 1);
    cria_dice_fill(&dice, batch.embeddings, 1);
    cria_dice_fill(&dice, batch.gradients.states, 1);
    cria_network_run(&network, &batch);
    json_t *layers = json_array();
    json_t *all =
        json_pack("{so so so so so}", "features", list_of(batch.features), "embeddings", list_of(batch.embeddings),
                  "states", list_of(batch.values.states), "slopes", list_of(batch.gradients.states), "layers", layers);
    cria_network_differentiate(&network, &batch);
    for (const cria_dense_layer *layer = network.layers; layer < network.layers + CRIA_N_DENSE; layer++)
        json_array_append_new(layers, json_pack("{s[oo] s[oo]}", "values", list_of(layer->weights.values),
                                                list_of(layer->biases.values), "gradients",
                                                list_of(layer->weights.gradient), list_of(layer->biases.gradient)));
    json_dumpf(all, stdout, JSON_COMPACT);
    json_decref(all);
    cria_arena_deinit(&arena);
    return 0;
}

#include "tune/network.h"

#include "base/span.h"
#include "model/drafters/tuned.h"

#include <math.h>

bool cria_network_init(cria_network *network, size_t d_model, size_t d_state, cria_dice *dice, cria_arena *arena) {
    size_t d_hidden = 3 * d_state / 2;
    const struct {
        size_t n_inputs, n_outputs;
        float gain;
    } shapes[CRIA_N_DENSE] = {
        [CRIA_ENCODER] = {CRIA_N_TUNED_TAPS * d_model, d_state, 0.5F},
        [CRIA_EMBEDDER] = {d_model, d_state, 0.5F},
        [CRIA_CARRY] = {2 * d_state, d_state, 0.2F},
        [CRIA_GATE] = {2 * d_state, d_hidden, 0.7F},
        [CRIA_UP] = {2 * d_state, d_hidden, 0.7F},
        [CRIA_DOWN] = {d_hidden, d_state, 0.1F},
    };
    for (size_t role = 0; role < CRIA_N_DENSE; role++) {
        cria_dense_layer *layer = &network->layers[role];
        if (!cria_parameters_init(&layer->weights, shapes[role].n_outputs, shapes[role].n_inputs, arena) ||
            !cria_parameters_init(&layer->biases, 1, shapes[role].n_outputs, arena))
            return false;
        cria_dice_fill(dice, layer->weights.values, shapes[role].gain / sqrtf((float)shapes[role].n_inputs));
    }
    /* So that the cell starts as a plain perceptron, and grows its products from there. */
    for (size_t i = 0; i < d_hidden; i++) network->layers[CRIA_UP].biases.values.data[i] = 1;
    return true;
}

/* ---- Batches ---- */

static bool init_signals(cria_signals *s, const cria_network *network, size_t n_starts, size_t n_rows,
                         cria_arena *arena) {
    size_t d_state = network->layers[CRIA_DOWN].weights.values.n_rows;
    size_t d_hidden = network->layers[CRIA_DOWN].weights.values.width;
    cria_grid_order orders[] = {{&s->first_states, n_starts, d_state}, {&s->both, n_rows, 2 * d_state},
                                {&s->gate, n_rows, d_hidden},          {&s->up, n_rows, d_hidden},
                                {&s->hidden, n_rows, d_hidden},        {&s->states, n_rows, d_state}};
    return cria_grids_alloc(arena, orders, CRIA_COUNT(orders));
}

bool cria_unrolling_init(cria_unrolling *u, const cria_network *network, const size_t n_guesses[CRIA_TRAINED_GUESSES],
                         cria_arena *arena) {
    size_t n_rows = 0;
    for (size_t k = 0; k < CRIA_TRAINED_GUESSES; k++) n_rows += u->n_guesses[k] = n_guesses[k];
    u->features = cria_grid_alloc(arena, n_guesses[0], network->layers[CRIA_ENCODER].weights.values.width);
    u->embeddings = cria_grid_alloc(arena, n_rows, network->layers[CRIA_EMBEDDER].weights.values.width);
    u->guessed_rows = cria_arena_alloc(arena, n_rows, sizeof *u->guessed_rows);
    u->norm_factors = cria_arena_alloc(arena, n_rows, sizeof *u->norm_factors);
    return u->features.data && u->embeddings.data && u->guessed_rows && u->norm_factors &&
           init_signals(&u->values, network, n_guesses[0], n_rows, arena) &&
           init_signals(&u->gradients, network, n_guesses[0], n_rows, arena);
}

void cria_unrolling_load(cria_unrolling *u, const cria_dataset *data, const uint32_t *starts) {
    for (size_t i = 0; i < u->n_guesses[0]; i++)
        cria_dataset_read_features(data, starts[i], cria_grid_row(u->features, i));
    for (size_t k = 0, row = 0; k < CRIA_TRAINED_GUESSES; k++)
        for (size_t i = 0; i < u->n_guesses[k]; i++, row++) {
            uint32_t embedding = data->embedding_rows[cria_dataset_token(data, starts[i] + k)];
            cria_grid_copy(cria_grid_rows(data->embeddings, embedding, 1), cria_grid_rows(u->embeddings, row, 1));
            u->guessed_rows[row] = starts[i] + k + 1;
        }
}

static size_t first_row_of(const cria_unrolling *u, size_t k) {
    size_t row = 0;
    while (k-- > 0) row += u->n_guesses[k];
    return row;
}

/* The rows of the k-th guesses, with the states that they start from as `first_states`. */
static cria_signals guesses_of(const cria_unrolling *u, const cria_signals *all, size_t k) {
    size_t first = first_row_of(u, k), n = u->n_guesses[k];
    return (cria_signals){k ? cria_grid_rows(all->states, first_row_of(u, k - 1), n) : all->first_states,
                          cria_grid_rows(all->both, first, n),
                          cria_grid_rows(all->gate, first, n),
                          cria_grid_rows(all->up, first, n),
                          cria_grid_rows(all->hidden, first, n),
                          cria_grid_rows(all->states, first, n)};
}

static cria_grid token_half(const cria_signals *s) {
    return cria_grid_columns(s->both, s->states.width, s->states.width);
}

/* ---- Forward ---- */

static void add_dense(const cria_dense_layer *layer, cria_grid x, cria_grid sum) {
    cria_grid_multiply_add(CRIA_A_BT, x, layer->weights.values, sum);
    for (size_t row = 0; row < sum.n_rows; row++)
        cria_add_scaled(cria_grid_row(sum, row), layer->biases.values.data, 1, sum.width);
}

static void dense(const cria_dense_layer *layer, cria_grid x, cria_grid out) {
    cria_grid_clear(out);
    add_dense(layer, x, out);
}

static void run_cell(const cria_dense_layer *layers, cria_signals v, float *norm_factors) {
    cria_grid_copy(v.first_states, cria_grid_columns(v.both, 0, v.states.width));
    for (size_t row = 0; row < v.both.n_rows; row++)
        norm_factors[row] = cria_rms_normalise(cria_grid_row(v.both, row), v.states.width, CRIA_TUNED_EPSILON);
    dense(&layers[CRIA_GATE], v.both, v.gate);
    dense(&layers[CRIA_UP], v.both, v.up);
    for (size_t i = 0; i < v.hidden.n_rows * v.hidden.width; i++)
        v.hidden.data[i] = (float)(v.gate.data[i] > 0) * v.gate.data[i] * v.up.data[i];
    dense(&layers[CRIA_CARRY], v.both, v.states);
    add_dense(&layers[CRIA_DOWN], v.hidden, v.states);
}

void cria_network_run(const cria_network *network, cria_unrolling *u) {
    dense(&network->layers[CRIA_ENCODER], u->features, u->values.first_states);
    dense(&network->layers[CRIA_EMBEDDER], u->embeddings, token_half(&u->values));
    for (size_t k = 0; k < CRIA_TRAINED_GUESSES; k++)
        run_cell(network->layers, guesses_of(u, &u->values, k), u->norm_factors + first_row_of(u, k));
}

/* ---- Backward. `v` has the values and `g` their gradients. ---- */

static void differentiate_cell(const cria_dense_layer *layers, cria_signals v, cria_signals g,
                               const float *norm_factors) {
    cria_grid_multiply(CRIA_A_B, g.states, layers[CRIA_DOWN].weights.values, g.hidden);
    for (size_t i = 0; i < g.hidden.n_rows * g.hidden.width; i++) {
        float passed = (float)(v.gate.data[i] > 0) * g.hidden.data[i];
        g.gate.data[i] = passed * v.up.data[i];
        g.up.data[i] = passed * v.gate.data[i];
    }
    cria_grid_multiply(CRIA_A_B, g.states, layers[CRIA_CARRY].weights.values, g.both);
    cria_grid_multiply_add(CRIA_A_B, g.gate, layers[CRIA_GATE].weights.values, g.both);
    cria_grid_multiply_add(CRIA_A_B, g.up, layers[CRIA_UP].weights.values, g.both);
    /* A norm passes only the part of the gradient that is at right angles to its result. */
    for (size_t row = 0, width = g.states.width; row < g.both.n_rows; row++) {
        const float *normed = cria_grid_row(v.both, row), *gradient = cria_grid_row(g.both, row);
        float *before = cria_grid_row(g.first_states, row), along = cria_dot(normed, gradient, width) / (float)width;
        cria_add_scaled(before, gradient, norm_factors[row], width);
        cria_add_scaled(before, normed, -along * norm_factors[row], width);
    }
}

static void differentiate_dense(cria_dense_layer *layer, cria_grid x, cria_grid out_gradient) {
    cria_grid_multiply(CRIA_AT_B, out_gradient, x, layer->weights.gradient);
    cria_grid_clear(layer->biases.gradient);
    for (size_t row = 0; row < x.n_rows; row++)
        cria_add_scaled(layer->biases.gradient.data, cria_grid_row(out_gradient, row), 1, out_gradient.width);
}

void cria_network_differentiate(cria_network *network, cria_unrolling *u) {
    const cria_signals *v = &u->values, *g = &u->gradients;
    cria_dense_layer *layers = network->layers;
    cria_grid_clear(g->first_states);
    for (size_t k = CRIA_TRAINED_GUESSES; k-- > 0;)
        differentiate_cell(layers, guesses_of(u, v, k), guesses_of(u, g, k), u->norm_factors + first_row_of(u, k));
    differentiate_dense(&layers[CRIA_DOWN], v->hidden, g->states);
    differentiate_dense(&layers[CRIA_CARRY], v->both, g->states);
    differentiate_dense(&layers[CRIA_GATE], v->both, g->gate);
    differentiate_dense(&layers[CRIA_UP], v->both, g->up);
    differentiate_dense(&layers[CRIA_EMBEDDER], u->embeddings, token_half(g));
    differentiate_dense(&layers[CRIA_ENCODER], u->features, g->first_states);
}

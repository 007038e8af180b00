/* network.h: the equations of model/drafters/tuned.c up to the head, over a batch, and their gradients.
 * Ownership: all lies in the arenas. */
#pragma once

#include "tune/dataset.h"
#include "tune/descent.h"

typedef enum { CRIA_ENCODER, CRIA_EMBEDDER, CRIA_CARRY, CRIA_GATE, CRIA_UP, CRIA_DOWN, CRIA_N_DENSE } cria_dense_role;

typedef struct {
    cria_parameters weights, biases; /* A row of weights for each output, and one row of biases. */
} cria_dense_layer;

typedef struct {
    cria_dense_layer layers[CRIA_N_DENSE];
} cria_network;

/* With random weights. False when memory runs out. */
bool cria_network_init(cria_network *network, size_t d_model, size_t d_state, cria_dice *dice, cria_arena *arena);

/* The values between the layers, or the gradients with respect to them. `first_states` has a row for each start. The
 * others have one for each guess: all the first guesses, then the second, and so on. */
typedef struct {
    cria_grid first_states;
    cria_grid both; /* The normalised state, and the token. */
    cria_grid gate, up, hidden, states;
} cria_signals;

/* Guesses from a batch of starts. The k-th guess is made for the first n_guesses[k] of them, which never rises. */
typedef struct {
    size_t n_guesses[CRIA_TRAINED_GUESSES];
    cria_grid features, embeddings;
    uint32_t *guessed_rows; /* Of the dataset, for each guess. */
    float *norm_factors;
    cria_signals values, gradients;
} cria_unrolling;

bool cria_unrolling_init(cria_unrolling *u, const cria_network *network, const size_t n_guesses[CRIA_TRAINED_GUESSES],
                         cria_arena *arena);
/* Sets the inputs. Each guess is given the true tokens before it, since it counts only if those were guessed. */
void cria_unrolling_load(cria_unrolling *u, const cria_dataset *data, const uint32_t *starts);

/* From the inputs to values.states. */
void cria_network_run(const cria_network *network, cria_unrolling *u);
/* From gradients.states, which it changes, to the gradients of all parameters. */
void cria_network_differentiate(cria_network *network, cria_unrolling *u);

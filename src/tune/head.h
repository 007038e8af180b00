/* head.h: the model's own head, cut down so that a guess costs little: to the commoner tokens, and to the directions of
 * the state that move their logits most. It is worked out and not trained, so it also knows the tokens that the
 * replies happen to lack. */
#pragma once

#include "tune/dataset.h"

typedef struct {
    cria_token *tokens; /* For each row of the weights, the commonest first. */
    uint32_t *places;   /* For each token of the vocabulary: its row, or one past the last. */
    float *masses;      /* For each row: its token's probability, summed over the dataset. */
    cria_grid weights, biases;
    cria_grid states; /* For each row of the dataset: what it must read to give the model's logits. Of variance 1. */
} cria_small_head;

/* `full` is the model's head. All that is made lies in the arena. */
cria_status cria_small_head_init(cria_small_head *head, const cria_dataset *data, const cria_tensor *full,
                                 cria_arena *arena, cria_error *err);

/* train_network.h: teaches the network to give, through the small head, the tokens that the model thought likeliest. */
#pragma once

#include "tune/head.h"
#include "tune/network.h"

/* Reads no held-out reply. The network lies in the arena. */
cria_status cria_train_network(const cria_dataset *data, const cria_small_head *head, cria_progress progress,
                               cria_arena *arena, cria_network *out, cria_error *err);

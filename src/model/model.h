/* model.h: the architectures that cria knows. Whatever its file, a model is a checkpoint in GGUF's terms. */
#pragma once

#include "format/checkpoint.h"
#include "graph/graph.h"

/* Describes the forward pass of a checkpoint as a finished graph, which borrows its tensors. n_ctx is the most
 * positions that one sequence may have, which some kinds of rope depend on. The tensors used do not depend on it. */
cria_status cria_model_build_graph(const cria_checkpoint *checkpoint, uint32_t n_ctx, cria_graph **out,
                                   cria_error *err);

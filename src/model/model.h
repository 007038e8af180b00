/* model.h: the architectures that cria knows. Whatever its file, a model is a checkpoint in GGUF's terms.
 * Threads: any. Nothing here changes a checkpoint that it reads. */
#pragma once

#include "format/checkpoint.h"
#include "graph/graph.h"

/* Fills the empty `out` with what llama.cpp's converter would make of a Hugging Face folder, whose safetensors files
 * are `stored`: settings, tokenizer and tensors. `stored` must outlive it. `name` is the model's, for people. */
cria_status cria_model_import(const char *folder, const char *name, const cria_checkpoint *stored, cria_checkpoint *out,
                              cria_error *err);

/* Sets n_layers, d_model, n_ctx_train and pooling. */
cria_status cria_model_read_sizes(const cria_checkpoint *checkpoint, cria_model_info *info, cria_error *err);

/* Describes the forward pass of a checkpoint as a finished graph, which borrows its tensors.
 * `pooled` is optional, and gets the graph that follows pooling (pooled.h), or NULL. */
cria_status cria_model_build_graphs(const cria_checkpoint *checkpoint, cria_graph **out, cria_graph **pooled,
                                    cria_error *err);

/* The same for a model whose tower gives so many parts for each of an image's rows. They are the graph's imports. */
cria_status cria_model_build_seeing_graph(const cria_checkpoint *checkpoint, size_t n_image_parts, cria_graph **out,
                                          cria_error *err);

static inline cria_status cria_model_build_graph(const cria_checkpoint *checkpoint, cria_graph **out, cria_error *err) {
    return cria_model_build_graphs(checkpoint, out, NULL, err);
}

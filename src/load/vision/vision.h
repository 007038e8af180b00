/* vision.h: a model's tower, found and checked against the model. It holds no weights: an engine takes those in when it
 * meets its first image (executors.h). Nothing in it changes after loading. */
#pragma once

#include "load/vision/passes.h"
#include "load/vision/projector.h"

typedef struct {
    cria_projector projector;
    cria_tower tower;
    cria_passes passes;
    size_t n_parts; /* What it gives for each row, each as wide as the model. */
    cria_token placeholder;
} cria_vision;

/* For a model that has its source, sizes and tokenizer, and was loaded from `path`. *out is NULL if it has no tower, or
 * one that nobody asked for and that cannot run, which the log then says. */
cria_status cria_vision_create(const cria_model *model, const char *path, const cria_model_options *options,
                               cria_vision **out, cria_error *err);
void cria_vision_destroy(cria_vision *vision);

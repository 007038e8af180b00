/* choice.h: which of a repository's files a name stands for. */
#pragma once

#include "hub/cache.h"
#include "hub/hub.h"

#define CRIA_HUB_WEIGHTS "model.safetensors"
#define CRIA_HUB_WEIGHT_INDEX "model.safetensors.index.json"

/* Gives the name of a GGUF file or of its first part, or NULL for the repository's safetensors folder. `quant` may be
 * empty. The name lives as long as the revision and the options. */
cria_status cria_hub_choose(const cria_repository *repository, const cria_revision *revision, const char *quant,
                            cria_hub_options options, const char **gguf, cria_error *err);
/* The drafter beside the model that `quant` stands for, of that type if there is one. NULL if there is none. */
const char *cria_hub_choose_drafter(const cria_revision *revision, const char *quant);
/* The projector for a GGUF file. NULL if there is none. */
const char *cria_hub_choose_projector(const cria_revision *revision, const char *gguf);

/* True for the files of a safetensors folder that cria reads, apart from the weights. */
bool cria_hub_is_setting(const char *name);
/* And for those that only its tower needs. */
bool cria_hub_is_tower_setting(const char *name);

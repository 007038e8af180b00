/* kinds.h: telling a drafter's folder from a language model's. model/drafter.h does the same for checkpoints. */
#pragma once

#include "model/import/importer.h"

/* NULL unless config.json is a drafter's, whose nested settings are then moved to its top level. */
const cria_architecture *cria_recognise_drafter(cria_importer *im, json_t *root);

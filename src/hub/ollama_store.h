/* ollama_store.h: the models that Ollama has downloaded or created, which cria only reads.
 *
 *     manifests/HOST/NAMESPACE/MODEL/TAG  JSON that lists the model's layers
 *     blobs/sha256-HASH                   a layer: weights, a projector, an adapter, or a part of the Modelfile */
#pragma once

#include "hub/catalog.h"

cria_status cria_ollama_list(cria_catalog *catalog, cria_error *err);

#include "load/assist.h"

#include "backend/ranks/ranks.h"
#include "load/fingerprint.h"

#include <xxhash.h>

uint64_t cria_hash_for_ranks(const cria_source *source, const cria_adapters *adapters) {
    uint64_t hash = cria_source_hash(source);
    for (size_t i = 0; i < cria_adapters_list(adapters).len; i++)
        hash = XXH3_64bits_withSeed(cria_adapters_digest(adapters, i), sizeof(cria_digest), hash);
    return hash;
}

static cria_status add_tensors(cria_checkpoint *to, const cria_checkpoint *from, cria_error *err) {
    for (size_t i = 0; i < from->tensors.len; i++) CRIA_TRY(cria_checkpoint_add(to, *from->tensors.data[i], err));
    return CRIA_OK;
}

cria_status cria_model_assist(const char *path, const char *quant, cria_adapter_span adapters, uint32_t n_threads,
                              cria_error *err) {
    cria_source source = {0};
    cria_adapters *loaded = NULL;
    cria_checkpoint named = {0}; /* Whatever the first rank's graphs may name. */
    cria_status status = cria_source_open(&source, path, (cria_source_options){.quant = quant}, err);
    if (status == CRIA_OK)
        status = cria_adapters_load(adapters, (cria_adapter_base){source.checkpoint, .path = path}, 0, &loaded, err);
    if (status == CRIA_OK) status = add_tensors(&named, source.checkpoint, err);
    if (status == CRIA_OK && loaded) status = add_tensors(&named, cria_adapters_tensors(loaded), err);
    if (status == CRIA_OK) status = cria_rank_work(&named, cria_hash_for_ranks(&source, loaded), n_threads, err);
    cria_checkpoint_close(&named);
    cria_adapters_destroy(loaded);
    cria_source_close(&source);
    return status;
}

#include "load/assist.h"

#include "backend/ranks/ranks.h"
#include "load/source.h"

cria_status cria_model_assist(const char *path, const char *quant, uint32_t n_threads, cria_error *err) {
    cria_source source = {0};
    cria_status status = cria_source_open(&source, path, (cria_source_options){.quant = quant}, err);
    if (status == CRIA_OK) status = cria_rank_work(source.checkpoint, cria_source_hash(&source), n_threads, err);
    cria_source_close(&source);
    return status;
}

#include "model/import/importer.h"

void *cria_import_alloc(cria_importer *im, size_t count, size_t size) {
    if (cria_import_failed(im)) return NULL;
    void *memory = cria_arena_alloc(&im->out->arena, count, size);
    if (!memory) cria_import_fail(im, CRIA_ERR_NO_MEMORY, "out of memory");
    return memory;
}

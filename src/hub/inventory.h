/* inventory.h: which models one repository's part of the hub cache holds, and whose each of its files is.
 *
 *     OWNER/REPO:LABEL       a GGUF file with its parts, in every revision that has it
 *     OWNER/REPO             the files that are not GGUF: a folder of safetensors, or what another program uses
 *     OWNER/REPO:MIX         that folder's kept matrices (load/kept.h)
 *     OWNER/REPO:unfinished  downloads that were interrupted
 *
 * Projectors, drafters and a few small files beside GGUF models belong to the repository, and go with its last model.
 * Ownership: deinit releases an inventory, also after a failure. Its models stay in the catalog. */
#pragma once

#include "base/walk.h"
#include "hub/cache.h"
#include "hub/catalog.h"

#define CRIA_NOBODY UINT32_MAX
#define CRIA_SEVERAL (UINT32_MAX - 1)

typedef struct {
    cria_repository repository;
    cria_walk walk;
    uint32_t *owners; /* For each entry of the walk: a model's index in the catalog, or one of the two above. */
    uint32_t first;   /* The index of the first of its models. */
    uint32_t folder;  /* The index of the second kind, or CRIA_NOBODY. */
} cria_inventory;

/* Appends the models of the repository OWNER/REPO to the catalog. */
cria_status cria_inventory_init(cria_inventory *inventory, cria_str name, cria_catalog *catalog, cria_error *err);
void cria_inventory_deinit(cria_inventory *inventory);

/* Does that for every repository in the cache. */
cria_status cria_hub_list(cria_catalog *catalog, cria_error *err);

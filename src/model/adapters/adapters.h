/* adapters.h: a model's LoRA adapters, from GGUF files or PEFT folders. They are applied by a pass over its finished
 * graph, so an architecture knows nothing of them. See docs/adapters.md.
 * Ownership: the base's checkpoint outlives the adapters, and they outlive the graphs that they were applied to.
 * Threads:   nothing changes after loading. */
#pragma once

#include "base/sha256.h"
#include "format/checkpoint.h"
#include "graph/graph.h"

enum { CRIA_MAX_ADAPTERS = 256, CRIA_MAX_ADAPTER_RANK = 1024 };

typedef struct cria_adapters cria_adapters;

typedef struct {
    const cria_checkpoint *checkpoint;
    const char *path; /* The file or the folder that it comes from. */
    bool sees;        /* It has a tower, which an adapter cannot change. */
} cria_adapter_base;

/* An empty list gives NULL, which every function here takes for no adapters. */
cria_status cria_adapters_load(cria_adapter_span list, cria_adapter_base base, uint32_t n_threads, cria_adapters **out,
                               cria_error *err);
void cria_adapters_destroy(cria_adapters *adapters);

/* A copy of the list that they were loaded from. */
cria_adapter_span cria_adapters_list(const cria_adapters *adapters);
/* Of all that one adapter adds to the model, whatever its file, its path and the other adapters. */
const cria_digest *cria_adapters_digest(const cria_adapters *adapters, size_t index);
/* What their nodes read, under names that no model uses. Not for NULL. */
const cria_checkpoint *cria_adapters_tensors(const cria_adapters *adapters);

/* Before they are applied: refuses a change that would reach neither graph. The second may be NULL. */
cria_status cria_adapters_check(const cria_adapters *adapters, const cria_graph *graph, const cria_graph *pooled,
                                cria_error *err);
/* Renumbers the graph's values, and finishes it again. After a failure it can only be destroyed. Accepts a NULL graph.
 */
cria_status cria_adapters_apply(const cria_adapters *adapters, cria_graph *graph, cria_error *err);

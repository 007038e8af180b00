/* peft_modules.h: a PEFT folder's tensors, sorted by what they are.
 * Ownership: zeroed means empty; deinit after a failure too. */
#pragma once

#include "model/adapters/changes.h"

/* One adapted layer. Its A is [slice * rank + k][input], and its B [output][k * n_slices + slice]. */
typedef struct {
    const char *name;
    const cria_tensor *a, *b;
    const cria_tensor *magnitudes, *biases; /* Optional. */
    bool is_table;
    size_t rank, n_slices;
    float factor;
} cria_peft_module;

typedef struct {
    CRIA_ARRAY(cria_peft_module) modules;
    cria_map index; /* Of the modules, by name. */
    /* These have the names that the model's own folder would have, and belong to the adapters. */
    cria_checkpoint *changed; /* A stand-in for each module (stand_in.h), and the tensors that were trained whole. */
    cria_checkpoint *copies;  /* The model's own matrices, as they were when it was trained. */
} cria_peft_modules;

cria_status cria_peft_modules_init(cria_peft_modules *sorted, cria_adapters *adapters, const char *folder,
                                   cria_error *err);
void cria_peft_modules_deinit(cria_peft_modules *sorted);

/* True for the stand-in of a module whose A or B is still all zeros, as PEFT starts it. */
bool cria_peft_is_untrained(const cria_tensor *tensor);

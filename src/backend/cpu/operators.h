/* operators.h: the operators that instructions run. Those in operators/ find the memory and split the work; the
 * arithmetic is in kernels/. */
#pragma once

#include "backend/cpu/executor.h"

/* operators/rows.c. The first two run whichever of the row kernels their node names. */
extern const cria_operator cria_cpu_elementwise, cria_cpu_rowwise, cria_cpu_embed, cria_cpu_import, cria_cpu_merge_rows;
/* Gives each row's cosines and then its signed sines, both laid out like a head's turned numbers. */
extern const cria_operator cria_cpu_rope_angles;

/* operators/products.c */
extern const cria_operator cria_cpu_prepare_input, cria_cpu_linear, cria_cpu_route, cria_cpu_expert_linear;

/* operators/cache.c, attention.c, selection.c and heads.c */
extern const cria_operator cria_cpu_cache_store, cria_cpu_attention, cria_cpu_selection, cria_cpu_head_numbers;

/* operators/adapters.c */
extern const cria_operator cria_cpu_adapter_down, cria_cpu_adapter_up, cria_cpu_adapter_blend;

/* operators/recurrent.c */
extern const cria_operator cria_cpu_recurrence, cria_cpu_previous_row;

/* operators/sampling.c */
extern const cria_operator cria_cpu_sampling;

/* ---- The result of cria_cpu_route: the step's choices of experts, sorted by expert ---- */

enum { CRIA_MAX_GROUP_LEN = 128 };

/* Consecutive entries of the sorted choices that have one expert. */
typedef struct {
    uint32_t expert, first, len;
} cria_expert_group;

typedef struct {
    uint32_t *n_groups;
    cria_expert_group *groups;
    uint32_t *choices;   /* Choice j of row i, out of k, is i * k + j. */
    uint32_t *chosen_by; /* i */
} cria_cpu_routing;

size_t cria_routing_row_bytes(size_t k);
cria_cpu_routing cria_routing_of(const cria_executor *executor, const cria_instruction *route);

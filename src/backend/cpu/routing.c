/* Where a routing keeps its parts, in its buffer. */
#include "backend/cpu/operators.h"

size_t cria_routing_row_bytes(size_t k) {
    return sizeof(uint32_t) + k * (2 * sizeof(uint32_t) + sizeof(cria_expert_group));
}

cria_cpu_routing cria_routing_of(const cria_executor *executor, const cria_instruction *route) {
    size_t n_choices = cria_batch_count(&executor->batch, route->rows) * route->width;
    uint32_t *words = cria_buffer_row(executor, route, 0);
    return (cria_cpu_routing){.n_groups = words,
                              .choices = words + 1,
                              .chosen_by = words + 1 + n_choices,
                              .groups = (cria_expert_group *)(words + 1 + 2 * n_choices)};
}

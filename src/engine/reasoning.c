#include "engine/reasoning.h"

#include <string.h>

cria_token cria_reasoning_forced_token(const cria_reasoning *reasoning, const cria_reasoning_budget *budget) {
    bool is_spent = reasoning->is_open && reasoning->n_spent >= budget->max_tokens;
    bool may_force = reasoning->n_forced > 0 || reasoning->n_missing_bytes == 0;
    return is_spent && may_force && reasoning->n_forced < budget->forced.len ? budget->forced.data[reasoning->n_forced]
                                                                             : CRIA_NO_TOKEN;
}

static bool ends_with(cria_token_span history, cria_token_span tag) {
    return tag.len > 0 && tag.len <= history.len &&
           memcmp(history.data + history.len - tag.len, tag.data, tag.len * sizeof *tag.data) == 0;
}

static uint32_t missing_after(uint32_t n_missing, uint8_t byte) {
    if (byte >= 0xC0) return byte >= 0xF0 ? 3 : byte >= 0xE0 ? 2 : 1;
    return byte >= 0x80 && n_missing > 0 ? n_missing - 1 : 0;
}

void cria_reasoning_accept(cria_reasoning *reasoning, const cria_reasoning_budget *budget, cria_token_span history,
                           cria_str bytes) {
    if (!reasoning->is_open) {
        *reasoning = (cria_reasoning){.is_open = ends_with(history, budget->start)};
        return;
    }
    reasoning->n_forced += history.data[history.len - 1] == cria_reasoning_forced_token(reasoning, budget);
    reasoning->n_spent++;
    for (size_t i = 0; i < bytes.len; i++)
        reasoning->n_missing_bytes = missing_after(reasoning->n_missing_bytes, bytes.data[i]);
    reasoning->is_open = !ends_with(history, budget->end);
}

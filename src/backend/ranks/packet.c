#include "backend/ranks/packet.h"

#include "base/span.h"
#include "graph/nodes.h"

#include <stdio.h>

enum { ALIGNMENT = 16 };

void cria_packet_clear(cria_packet *packet) {
    packet->bytes.len = packet->n_read = 0;
    packet->failed = false;
}

void cria_packet_deinit(cria_packet *packet) {
    cria_free(packet->bytes.data);
    *packet = (cria_packet){0};
}

void cria_packet_put(cria_packet *packet, const void *items, size_t count, size_t size) {
    size_t size_bytes = count * size, padded_bytes = cria_round_up(size_bytes, ALIGNMENT);
    packet->failed = packet->failed || !cria_array_reserve(&packet->bytes, padded_bytes);
    if (packet->failed || size_bytes == 0) return;
    uint8_t *end = packet->bytes.data + packet->bytes.len;
    memcpy(end, items, size_bytes);
    memset(end + size_bytes, 0, padded_bytes - size_bytes);
    packet->bytes.len += padded_bytes;
}

void *cria_packet_get(cria_packet *packet, size_t count, size_t size) {
    void *items = packet->bytes.data + packet->n_read;
    packet->n_read += cria_round_up(count * size, ALIGNMENT);
    return items;
}

cria_greeting cria_greeting_of(uint64_t model_hash) {
    cria_greeting greeting = {.model_hash = model_hash};
    /* The sizes tell most builds apart that lie between two releases. */
    snprintf(greeting.build, sizeof greeting.build, "%s (layout %zu.%zu.%zu.%zu.%d)", cria_version(),
             sizeof(cria_graph), sizeof(cria_node), sizeof(cria_row), sizeof(cria_order), CRIA_OP_COUNT);
    return greeting;
}

/* ---- Graphs ---- */

static size_t input_width(const cria_graph *graph, const cria_node *node) {
    return cria_width(graph, node->inputs[0]);
}

static void put_tensor(cria_packet *packet, const cria_tensor *tensor) {
    if (!tensor) return;
    size_t size_bytes = strlen(tensor->name) + 1;
    cria_packet_put(packet, &size_bytes, 1, sizeof size_bytes);
    cria_packet_put(packet, tensor->name, size_bytes, 1);
}

void cria_packet_put_graph(cria_packet *packet, const cria_graph *graph) {
    cria_packet_put(packet, graph, 1, sizeof *graph);
    cria_packet_put(packet, graph->nodes.data, graph->nodes.len, sizeof *graph->nodes.data);
    cria_packet_put(packet, graph->cache_layers.data, graph->cache_layers.len, sizeof *graph->cache_layers.data);
    cria_packet_put(packet, graph->imports.data, graph->imports.len, sizeof *graph->imports.data);
    cria_packet_put(packet, graph->exports.data, graph->exports.len, sizeof *graph->exports.data);
    for (const cria_node *node = graph->nodes.data; node < graph->nodes.data + graph->nodes.len; node++) {
        put_tensor(packet, node->weight);
        put_tensor(packet, node->bias);
        if (node->op == CRIA_OP_ROPE)
            cria_packet_put(packet, node->rope.frequencies, cria_rope_n_frequencies(&node->rope), sizeof(float));
        if (node->op == CRIA_OP_SPREAD)
            cria_packet_put(packet, node->targets, input_width(graph, node), sizeof(uint32_t));
        if (cria_node_has_adapter_site(node))
            cria_packet_put(packet, node->adapters.slots, node->adapters.n_slots, sizeof(cria_adapter_slot));
    }
}

/* *tensor is still the sender's address. */
static void get_tensor(cria_packet *packet, const cria_checkpoint *checkpoint, cria_graph *g,
                       const cria_tensor **tensor) {
    if (!*tensor) return;
    const size_t *size_bytes = cria_packet_get(packet, 1, sizeof *size_bytes);
    const char *name = cria_packet_get(packet, *size_bytes, 1);
    *tensor = cria_checkpoint_find(checkpoint, name);
    if (!*tensor) cria_graph_fail(g, CRIA_ERR_CORRUPT, "its model has no tensor %s", name);
}

static bool get_node_data(cria_packet *packet, const cria_checkpoint *checkpoint, cria_graph *g, cria_node *node) {
    get_tensor(packet, checkpoint, g, &node->weight);
    get_tensor(packet, checkpoint, g, &node->bias);
    if (node->op == CRIA_OP_ROPE) {
        size_t len = cria_rope_n_frequencies(&node->rope);
        node->rope.frequencies = cria_graph_intern_frequencies(g, cria_packet_get(packet, len, sizeof(float)), len);
        return node->rope.frequencies != NULL;
    }
    if (cria_node_has_adapter_site(node)) {
        size_t len = node->adapters.n_slots, size = sizeof(cria_adapter_slot);
        node->adapters.slots = cria_arena_copy(&g->arena, cria_packet_get(packet, len, size), len, size);
        return node->adapters.slots != NULL;
    }
    if (node->op != CRIA_OP_SPREAD) return true;
    size_t len = input_width(g, node);
    node->targets = cria_arena_copy(&g->arena, cria_packet_get(packet, len, sizeof(uint32_t)), len, sizeof(uint32_t));
    return node->targets != NULL;
}

cria_status cria_packet_get_graph(cria_packet *packet, const cria_checkpoint *checkpoint, const cria_graph *lender,
                                  cria_graph **out, cria_error *err) {
    CRIA_TRY(cria_graph_create(out, err));
    cria_graph *g = *out;
    const cria_graph *sent = cria_packet_get(packet, 1, sizeof *sent);
    cria_node *nodes = cria_packet_get(packet, sent->nodes.len, sizeof *nodes);
    const cria_cache_layer *layers = cria_packet_get(packet, sent->cache_layers.len, sizeof *layers);
    const cria_value *imports = cria_packet_get(packet, sent->imports.len, sizeof *imports);
    const cria_export *exports = cria_packet_get(packet, sent->exports.len, sizeof *exports);
    g->window = sent->window;
    memcpy(g->masks, sent->masks, sizeof g->masks);
    g->n_masks = sent->n_masks;
    g->state_len = sent->state_len;
    g->lender = sent->lender ? lender : NULL;
    for (size_t id = 1; id < sent->nodes.len; id++)
        if (!get_node_data(packet, checkpoint, g, &nodes[id]) || !cria_array_push(&g->nodes, nodes[id]))
            return cria_no_memory(err);
    for (size_t i = 0; i < sent->cache_layers.len; i++)
        if (!cria_array_push(&g->cache_layers, layers[i])) return cria_no_memory(err);
    for (size_t i = 0; i < sent->imports.len; i++)
        if (!cria_array_push(&g->imports, imports[i])) return cria_no_memory(err);
    for (size_t i = 0; i < sent->exports.len; i++) cria_graph_export(g, exports[i].value, exports[i].rows);
    return cria_graph_finish(g, err);
}

/* ---- Batches ---- */

void cria_packet_put_batch(cria_packet *packet, const cria_batch *batch, const cria_graph *graph,
                           cria_batch_limits limits) {
    packet->failed = packet->failed || !cria_array_reserve(&packet->bytes, cria_batch_most_packed_bytes(limits, graph));
    if (packet->failed) return;
    cria_packed_batch *packed = (cria_packed_batch *)(packet->bytes.data + packet->bytes.len);
    cria_batch_pack(batch, cria_batch_whole(batch), graph, packed);
    packet->bytes.len += packed->size_bytes;
}

const cria_batch *cria_packet_get_batch(cria_packet *packet) {
    cria_packed_batch *packed = (cria_packed_batch *)(packet->bytes.data + packet->n_read);
    packet->n_read += packed->size_bytes;
    cria_batch_relocate(packed, packed);
    return &packed->batch;
}

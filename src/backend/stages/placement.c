#include "backend/stages/placement.h"

#include "base/span.h"

static uint32_t count_layers(const cria_graph *graph) {
    return (uint32_t)graph->boundaries.len - 1;
}

/* What comes before the first layer belongs to it, and the head is one more. */
static uint32_t first_node(const cria_graph *graph, uint32_t layer) {
    if (layer > count_layers(graph)) return (uint32_t)graph->nodes.len;
    return layer == 0 ? 1 : graph->boundaries.data[layer].id + 1;
}

/* ---- Dealing out layers ---- */

static bool can_cut_before(const cria_graph *graph, uint32_t layer) {
    uint32_t cut = first_node(graph, layer);
    for (size_t id = cut; id < graph->nodes.len; id++) {
        cria_value cache = cria_node_cache_input(graph, &graph->nodes.data[id]);
        if (cache.id && cache.id < cut) return false;
    }
    return true;
}

static uint32_t next_cut(const cria_graph *graph, uint32_t layer) {
    while (!can_cut_before(graph, layer)) layer++;
    return layer;
}

/* `lowest` is a possible cut, as is the end of the last layer. */
static uint32_t nearest_cut(const cria_graph *graph, uint32_t lowest, double ideal) {
    /* Machines of one size never have quite the same memory free, and should still get the same layers each time. */
    const double leaning = 0.25;
    uint32_t below = cria_max(lowest, cria_min((size_t)ideal, count_layers(graph)));
    if (below == count_layers(graph)) return below;
    uint32_t above = next_cut(graph, below + 1);
    while (!can_cut_before(graph, below)) below--;
    return ideal - below <= above - ideal + leaning ? below : above;
}

void cria_placement_deal(cria_placement *placement, const cria_graph *graph, uint32_t first_layer,
                         const double *shares) {
    uint32_t first = next_cut(graph, first_layer), end = first;
    double total = 0, so_far = 0;
    for (uint32_t device = 0; device < placement->n_devices; device++) total += shares[device];
    for (uint32_t device = 0; device < placement->n_devices; device++) {
        so_far += shares[device];
        end = nearest_cut(graph, end, first + so_far / total * (count_layers(graph) - first));
        placement->devices[device].end_layer = end;
    }
}

/* ---- From layers to nodes ---- */

static uint32_t device_of_layer(const cria_placement *placement, uint32_t layer) {
    for (uint32_t device = 0; device < placement->n_devices; device++)
        if (layer < placement->devices[device].end_layer) return device;
    return placement->head;
}

static uint32_t layer_of_node(const cria_graph *graph, uint32_t id) {
    uint32_t layer = 0;
    while (first_node(graph, layer + 1) <= id) layer++;
    return layer;
}

void cria_placement_keep_experts(cria_placement *placement, const cria_graph *graph, uint32_t id) {
    placement->keeps_experts[layer_of_node(graph, id)] = true;
}

bool cria_placement_keeps_experts(const cria_placement *placement, const cria_graph *graph, uint32_t id) {
    return placement->keeps_experts[layer_of_node(graph, id)];
}

static bool host_runs_experts(const cria_placement *placement, uint32_t layer) {
    return layer < placement->n_cpu_moe || placement->keeps_experts[layer];
}

void cria_placement_identify(const cria_placement *placement, const cria_graph *graph, cria_buffer *out) {
    for (uint32_t layer = 0; layer <= count_layers(graph); layer++) {
        uint32_t device = device_of_layer(placement, layer);
        cria_buffer_printf(out, "a layer on device %u, its experts on %u\n", device,
                           host_runs_experts(placement, layer) ? CRIA_HOST : device);
    }
}

/* A table of n-grams can be larger than all the layers, and only the host can leave it in its file. Models read it
 * first, so the host takes the nodes below the one that this returns. */
static uint32_t end_of_ngrams(const cria_graph *graph) {
    uint32_t end = first_node(graph, 1);
    while (end > 0 && graph->nodes.data[end - 1].op != CRIA_OP_EMBED_NGRAM) end--;
    return end;
}

void cria_placement_assign(const cria_placement *placement, const cria_graph *graph, uint32_t *devices) {
    for (uint32_t layer = 0; layer <= count_layers(graph); layer++) {
        uint32_t device = device_of_layer(placement, layer);
        bool is_among_experts = false;
        for (uint32_t id = first_node(graph, layer); id < first_node(graph, layer + 1); id++) {
            const cria_node *node = &graph->nodes.data[id];
            is_among_experts |= cria_node_uses_experts(graph, node);
            devices[id] = is_among_experts && host_runs_experts(placement, layer) ? CRIA_HOST : device;
            is_among_experts &= node->op != CRIA_OP_WEIGHTED_SUM;
        }
    }
    for (uint32_t id = end_of_ngrams(graph); id-- > 0;) devices[id] = CRIA_HOST;
}

cria_status cria_placement_part(const cria_placement *placement, const cria_graph *graph, uint32_t device,
                                cria_graph_part *out, cria_error *err) {
    *out = (cria_graph_part){0};
    uint32_t *devices = cria_calloc(graph->nodes.len, sizeof *devices);
    if (!devices) return cria_no_memory(err);
    cria_placement_assign(placement, graph, devices);
    cria_status status = cria_graph_part_init(
        out, graph, (cria_part_options){.owners = devices, .owner = device, .output_owner = placement->head}, err);
    cria_free(devices);
    return status;
}

bool cria_placement_is_whole(const cria_placement *placement, const cria_graph *graph) {
    uint32_t head = placement->head;
    if (cria_placement_first_layer(placement, head) > 0 || placement->devices[head].end_layer < count_layers(graph))
        return false;
    if (head == CRIA_HOST) return true;
    for (uint32_t layer = 0; layer < count_layers(graph); layer++)
        for (uint32_t id = first_node(graph, layer); id < first_node(graph, layer + 1); id++)
            if (host_runs_experts(placement, layer) && cria_node_uses_experts(graph, &graph->nodes.data[id]))
                return false;
    return end_of_ngrams(graph) == 0;
}

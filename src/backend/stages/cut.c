/* From a graph and a placement to stages: the longest runs of nodes that one device takes. */
#include "backend/stages/pipeline.h"

#include "base/span.h"

/* The target's stage whose cache a drafter's node reads, or NULL. */
static const cria_stage *find_lender(const cria_graph *graph, const cria_node *node, const cria_pipeline *target) {
    const cria_node *cache = cria_graph_node(graph, cria_node_cache_input(graph, node));
    if (!target || cache->op != CRIA_OP_CACHE_BORROW) return NULL;
    const cria_stage *stage = target->stages.data;
    while (cache->cache_layer >= stage->part.first_cache_layer + stage->part.graph->cache_layers.len) stage++;
    return stage;
}

/* Makes the last stage one that suits both. False when memory runs out. */
static bool go_on_with(cria_pipeline *pipeline, uint32_t device, const cria_stage *lender) {
    if (pipeline->stages.len > 0) {
        cria_stage *last = cria_pipeline_last_stage(pipeline);
        if (last->device == device && !last->lender) last->lender = lender;
        if (last->device == device && (!lender || lender == last->lender)) return true;
    }
    return cria_array_push(&pipeline->stages, (cria_stage){.device = device, .lender = lender});
}

/* Sets the stage of each node. A drafter runs beside the head, but goes to a borrowed cache to attend to it. */
static bool find_stages(cria_pipeline *pipeline, const cria_pipeline *target, uint32_t *owners) {
    const cria_graph *graph = pipeline->graph;
    const cria_placement *placement = &pipeline->weights->placement;
    bool is_drafter = pipeline->weights->is_drafter;
    if (!is_drafter) cria_placement_assign(placement, graph, owners);
    for (size_t id = 1; id < graph->nodes.len; id++) {
        if (!cria_node_needs_owner(&graph->nodes.data[id])) continue;
        const cria_stage *lender = find_lender(graph, &graph->nodes.data[id], target);
        if (!go_on_with(pipeline, lender ? lender->device : is_drafter ? placement->head : owners[id], lender))
            return false;
        owners[id] = (uint32_t)pipeline->stages.len - 1;
    }
    return go_on_with(pipeline, placement->head, NULL);
}

static cria_status make_stage(cria_pipeline *pipeline, uint32_t index, const uint32_t *owners, cria_error *err) {
    cria_stage *stage = &pipeline->stages.data[index];
    cria_part_options options = {owners, index, .output_owner = (uint32_t)pipeline->stages.len - 1,
                                 .lender = stage->lender ? &stage->lender->part : NULL};
    CRIA_TRY(cria_graph_part_init(&stage->part, pipeline->graph, options, err));
    for (size_t id = 1; id < stage->part.graph->nodes.len; id++)
        stage->needs_all_rows |= stage->part.graph->nodes.data[id].rows == CRIA_ROWS_ALL;
    stage->backend = pipeline->weights->placement.devices[stage->device].backend;
    stage->imports = cria_arena_alloc(&pipeline->arena, stage->part.imports.len, sizeof *stage->imports);
    return stage->imports ? CRIA_OK : cria_no_memory(err);
}

/* A device works on one stage at a time. The host may still have several, as its submit returns when it is done. */
static void survey_devices(cria_pipeline *pipeline) {
    bool is_used[CRIA_MAX_DEVICES] = {0};
    pipeline->overlaps = !pipeline->weights->is_drafter;
    for (size_t i = 0; i < pipeline->stages.len; i++) {
        uint32_t device = pipeline->stages.data[i].device;
        if (is_used[device] && device != CRIA_HOST) pipeline->overlaps = false;
        pipeline->n_devices += !is_used[device];
        pipeline->overhead_rows =
            cria_max(pipeline->overhead_rows, pipeline->weights->placement.devices[device].overhead_rows);
        is_used[device] = true;
    }
}

bool cria_pipeline_allocate_rows(cria_pipeline *pipeline, cria_value x, size_t n_rows, float **out) {
    size_t row_bytes = cria_width(pipeline->graph, x) * sizeof(float);
    pipeline->row_bytes += n_rows * row_bytes;
    if (pipeline->weights->is_rehearsal) return true;
    *out = cria_arena_alloc(&pipeline->arena, n_rows, row_bytes);
    return *out != NULL;
}

/* Chunks advance together, so a value needs a slot for each stage between its own and its last reader's. */
static bool reserve_slots(cria_pipeline *pipeline, const uint32_t *owners) {
    for (size_t reader = pipeline->stages.len; reader-- > 0;) {
        const cria_graph_part *part = &pipeline->stages.data[reader].part;
        for (size_t i = 0; i < part->imports.len; i++) {
            cria_value x = part->imports.data[i];
            cria_crossing *crossing = &pipeline->crossings[x.id];
            if (crossing->n_slots || cria_graph_node(pipeline->graph, x)->op == CRIA_OP_IMPORT) continue;
            crossing->n_slots = reader - owners[x.id];
            if (!cria_pipeline_allocate_rows(pipeline, x, crossing->n_slots * pipeline->options.max_rows,
                                             &crossing->slots))
                return false;
        }
    }
    return true;
}

cria_status cria_pipeline_cut(cria_pipeline *pipeline, const cria_pipeline *target, cria_error *err) {
    size_t n_nodes = pipeline->graph->nodes.len;
    uint32_t *owners = cria_arena_alloc(&pipeline->arena, n_nodes, sizeof *owners);
    pipeline->crossings = cria_arena_alloc(&pipeline->arena, n_nodes, sizeof *pipeline->crossings);
    if (!owners || !pipeline->crossings || !find_stages(pipeline, target, owners)) return cria_no_memory(err);
    for (uint32_t i = 0; i < pipeline->stages.len; i++) CRIA_TRY(make_stage(pipeline, i, owners, err));
    survey_devices(pipeline);
    return !pipeline->overlaps || reserve_slots(pipeline, owners) ? CRIA_OK : cria_no_memory(err);
}

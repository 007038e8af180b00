#include "load/vision/passes.h"

/* Room for one value at a time. */
typedef struct {
    size_t place, width, last_reader;
} shelf;

typedef struct {
    cria_passes *passes;
    const cria_tower *tower;
    size_t *last_readers, *places; /* For each of the encoder's nodes. */
    shelf *shelves;
    size_t n_shelves;
} planner;

/* The encoder's passes have the even numbers. */
static cria_status cut(cria_passes *passes, const cria_tower *tower, cria_error *err) {
    const cria_graph *encoder = tower->encoder;
    const cria_tower_attention *attentions = tower->attentions.data;
    uint32_t *owners = cria_arena_alloc(&passes->arena, encoder->nodes.len, sizeof *owners);
    if (!owners) return cria_no_memory(err);
    for (uint32_t id = 1, n_before = 0; id < encoder->nodes.len; id++) {
        n_before += n_before < tower->attentions.len && attentions[n_before].result.id == id;
        owners[id] = 2 * n_before;
    }
    for (uint32_t i = 0; i + 1 < passes->len; i++) {
        cria_pass *pass = &passes->data[i];
        *pass = (cria_pass){CRIA_PASS_KEEPS, .graph = tower->keeper};
        if (i % 2) continue;
        CRIA_TRY(cria_graph_part_init(&pass->part, encoder, (cria_part_options){.owners = owners, .owner = i}, err));
        pass->kind = CRIA_PASS_ENCODES;
        pass->graph = pass->part.graph;
        pass->is_windowed = i > 0 && attentions[i / 2 - 1].is_windowed;
    }
    passes->data[passes->len - 1] = (cria_pass){CRIA_PASS_PROJECTS, .graph = tower->projector};
    return CRIA_OK;
}

/* The encoder's value that a pass's import stands for. */
static cria_value source_of(const planner *p, size_t pass, size_t import) {
    switch (p->passes->data[pass].kind) {
    case CRIA_PASS_ENCODES: return p->passes->data[pass].part.imports.data[import];
    case CRIA_PASS_KEEPS:
        return import ? p->tower->attentions.data[pass / 2].values : p->tower->attentions.data[pass / 2].keys;
    case CRIA_PASS_PROJECTS: break;
    }
    return p->tower->handed_over.data[import];
}

/* A piece has read its rows before it writes them, so a result can take the place of an input that is as wide. */
static size_t find_place(planner *p, size_t pass, cria_value x) {
    size_t width = cria_width(p->tower->encoder, x);
    shelf *it = p->shelves;
    while (it < p->shelves + p->n_shelves && (it->width != width || it->last_reader > pass)) it++;
    if (it == p->shelves + p->n_shelves) {
        p->shelves[p->n_shelves++] = (shelf){.place = p->passes->floats_per_patch, .width = width};
        p->passes->floats_per_patch += width;
    }
    it->last_reader = cria_max(p->last_readers[x.id], pass + 1);
    return p->places[x.id] = it->place;
}

static bool place_values(planner *p, size_t index) {
    cria_pass *pass = &p->passes->data[index];
    pass->import_places = cria_arena_alloc(&p->passes->arena, pass->graph->imports.len, sizeof(size_t));
    pass->export_places = cria_arena_alloc(&p->passes->arena, pass->part.exports.len, sizeof(size_t));
    if (!pass->import_places || !pass->export_places) return false;
    for (size_t i = 0; i < pass->graph->imports.len; i++) {
        cria_value x = source_of(p, index, i);
        bool is_made = pass->kind == CRIA_PASS_ENCODES && cria_graph_node(p->tower->encoder, x)->op == CRIA_OP_IMPORT;
        pass->import_places[i] = !is_made                      ? p->places[x.id]
                                 : x.id == p->tower->pixels.id ? CRIA_FROM_PIXELS
                                                               : CRIA_FROM_POSITIONS;
    }
    for (size_t i = 0; i < pass->part.exports.len; i++)
        pass->export_places[i] = find_place(p, index, pass->part.exports.data[i]);
    return true;
}

cria_status cria_passes_init(cria_passes *passes, const cria_tower *tower, cria_error *err) {
    size_t n_passes = 2 * tower->attentions.len + 2, n_nodes = tower->encoder->nodes.len;
    passes->data = cria_arena_alloc(&passes->arena, n_passes, sizeof *passes->data);
    planner p = {passes, tower, .last_readers = cria_arena_alloc(&passes->arena, n_nodes, sizeof(size_t)),
                 .places = cria_arena_alloc(&passes->arena, n_nodes, sizeof(size_t)),
                 .shelves = cria_arena_alloc(&passes->arena, n_nodes, sizeof(shelf))};
    if (!passes->data || !p.last_readers || !p.places || !p.shelves) return cria_no_memory(err);
    passes->len = n_passes;
    CRIA_TRY(cut(passes, tower, err));
    for (size_t pass = 0; pass < n_passes; pass++)
        for (size_t i = 0; i < passes->data[pass].graph->imports.len; i++)
            p.last_readers[source_of(&p, pass, i).id] = pass;
    for (size_t pass = 0; pass < n_passes; pass++)
        if (!place_values(&p, pass)) return cria_no_memory(err);
    return CRIA_OK;
}

void cria_passes_deinit(cria_passes *passes) {
    for (size_t i = 0; i < passes->len; i++) cria_graph_part_deinit(&passes->data[i].part);
    cria_arena_deinit(&passes->arena);
    *passes = (cria_passes){0};
}

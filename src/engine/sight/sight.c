#include "engine/engine.h"

#include <math.h>

/* How long encoding keeps the engine from its next step, and so from replies, newcomers and cancellations. A step with
 * another prompt's rows takes its share of the longest gap too (chunks.h). */
static const double BESIDE_REPLIES_MS = 80, ALONE_MS = 400;

static bool has_axes(const cria_graph *graph) {
    for (const cria_node *node = graph->nodes.data; node < graph->nodes.data + graph->nodes.len; node++)
        if (node->op == CRIA_OP_ROPE && (node->rope.axes.n_y || node->rope.axes.n_x)) return true;
    return false;
}

cria_status cria_sight_init(cria_engine *engine, cria_error *err) {
    const cria_model *model = engine->model;
    const cria_vision *vision = model->vision;
    const cria_executor_options *options = &engine->blueprint.executor;
    cria_sight *sight = &engine->sight;
    if (!vision) return CRIA_OK;
    cria_upload_options upload = {cria_placement_head_index(&model->placement), options->n_threads,
                                  .target = model->weights};
    CRIA_TRY(cria_tower_executors_init(&sight->encoder.executors, vision, model->backend, upload, *options,
                                       engine->executor, err));
    CRIA_TRY(cria_encoder_init(&sight->encoder, err));
    sight->ropes_have_axes = has_axes(engine->graph);
    engine->step.batch.imports = sight->imports =
        cria_arena_alloc(&engine->arena, vision->n_parts, sizeof *sight->imports);
    size_t size_bytes = options->max_rows * cria_tower_row_floats(vision) * sizeof(float);
    return sight->imports && cria_region_init(&sight->rows, size_bytes, CRIA_SMALL_PAGES) ? CRIA_OK
                                                                                          : cria_no_memory(err);
}

void cria_sight_deinit(cria_sight *sight) {
    cria_encoder_deinit(&sight->encoder);
    cria_region_deinit(&sight->rows);
}

/* ---- What a sequence has, and needs ---- */

static bool is_of_tile(const cria_sequence *sequence, const cria_image_run *run) {
    const cria_run_source *source = cria_source_of_run(&sequence->request->images, run);
    return source->image == sequence->tile.image && source->tile == sequence->tile.index;
}

static const cria_image_run *next_run(const cria_sequence *sequence) {
    return cria_image_runs_find(sequence->request->images.runs, sequence->cached->len);
}

uint32_t cria_sight_horizon(const cria_sequence *sequence) {
    cria_image_runs runs = sequence->request->images.runs;
    for (const cria_image_run *run = next_run(sequence); run && run < runs.data + runs.len; run++)
        if (!sequence->tile.is_ready || !is_of_tile(sequence, run))
            return cria_max(run->positions.begin, sequence->cached->len);
    return CRIA_UNLIMITED;
}

/* ---- Binding ---- */

static void import_cell(cria_engine *engine, const cria_seen_tile *tile, size_t cell, uint32_t row) {
    size_t d_model = engine->model->info.d_model;
    for (size_t part = 0; part < engine->model->vision->n_parts; part++) {
        float *rows = (float *)engine->sight.rows.data + part * engine->blueprint.executor.max_rows * d_model;
        memcpy(rows + row * d_model, tile->rows + (part * tile->n_cells + cell) * d_model, d_model * sizeof(float));
        engine->sight.imports[part] = rows;
    }
}

static void bind_row(cria_engine *engine, const cria_sequence *sequence, uint32_t index) {
    const cria_prompt_images *images = &sequence->request->images;
    cria_row *row = &engine->step.batch.rows[index];
    const cria_image_run *run = cria_image_runs_find(images->runs, row->slot);
    const cria_run_source *source = run ? cria_source_of_run(images, run) : NULL;
    if (engine->sight.ropes_have_axes) row->position -= run ? source->lag : images->last_lag;
    if (!run || row->slot < run->positions.begin) return;

    uint32_t offset = row->slot - run->positions.begin;
    import_cell(engine, &sequence->tile, source->first_cell + offset, index);
    row->is_image = true;
    row->token = 0;
    if (!engine->sight.ropes_have_axes) return;
    row->position -= offset;
    row->y = (uint16_t)(offset / source->cells.width);
    row->x = (uint16_t)(offset % source->cells.width);
}

void cria_sight_bind(cria_engine *engine) {
    if (!engine->model->vision) return;
    for (size_t part = 0; part < engine->model->vision->n_parts; part++) engine->sight.imports[part] = NULL;
    for (const cria_step_part *part = engine->step.parts; part < engine->step.parts + engine->step.n_parts; part++) {
        const cria_part_rows *rows = &part->rows;
        for (uint32_t slot = rows->begin; part->sequence->request->images.runs.len && slot < rows->end; slot++)
            bind_row(engine, part->sequence, cria_part_row_at(rows, slot));
    }
}

/* ---- Between steps ---- */

static void stop_serving(cria_sight *sight) {
    cria_encoder_stop(&sight->encoder);
    sight->served = NULL;
}

void cria_sight_drop_ended(cria_sight *sight) {
    if (sight->served && cria_sequence_has_ended(sight->served)) stop_serving(sight);
}

/* The sequence has evaluated the tile, or has taken over another's pages that hold it. */
static void drop_passed_tile(cria_sight *sight, cria_sequence *sequence) {
    const cria_image_run *run = next_run(sequence);
    if (!sequence->tile.image || (run && is_of_tile(sequence, run))) return;
    if (sight->served == sequence) stop_serving(sight);
    cria_seen_tile_clear(&sequence->tile, run ? cria_source_of_run(&sequence->request->images, run)->image : NULL);
}

/* Of those that wait, the one that has gone longest without rows, so that they take turns by the tile. */
static cria_sequence *choose_whom_to_serve(const cria_engine *engine) {
    cria_sequence *chosen = NULL;
    for (uint32_t i = 0; i < engine->n_running; i++) {
        cria_sequence *sequence = engine->running[i];
        if (sequence->trail.state == CRIA_DISK_READING || cria_sight_horizon(sequence) > sequence->cached->len)
            continue;
        if (!chosen || sequence->last_step < chosen->last_step) chosen = sequence;
    }
    return chosen;
}

typedef struct {
    size_t n_cells;
    cria_seen_tile *oldest_paused; /* Optional. */
} held_tiles;

static void count_tiles(cria_request *request, held_tiles *held) {
    for (cria_sequence *choice = request->choices; choice < request->choices + request->options.n_choices; choice++) {
        cria_seen_tile *tile = &choice->tile;
        held->n_cells += tile->n_cells;
        if (tile->n_cells && !choice->cached && (!held->oldest_paused || tile->serial < held->oldest_paused->serial))
            held->oldest_paused = tile;
    }
}

/* Paused sequences can far outnumber those that run. The oldest tile goes first, or sequences that pause each other
 * could lose theirs for ever. */
static void keep_tiles_within_budget(cria_engine *engine) {
    size_t most_cells = cria_tower_most_held_rows(engine->model->vision, engine->blueprint.cache);
    for (;;) {
        held_tiles held = {0};
        for (uint32_t i = 0; i < engine->queue.n_taken; i++)
            for (cria_request *request = engine->queue.taken[i]->active; request; request = request->next)
                count_tiles(request, &held);
        if (held.n_cells <= most_cells || !held.oldest_paused) return;
        cria_seen_tile_clear(held.oldest_paused, NULL);
    }
}

static cria_status start_serving(cria_engine *engine, cria_sequence *sequence, cria_error *err) {
    cria_sight *sight = &engine->sight;
    const cria_run_source *source = cria_source_of_run(&sequence->request->images, next_run(sequence));
    cria_seen_tile_clear(&sequence->tile, source->image);
    sequence->tile.index = source->tile;
    sequence->tile.n_cells = cria_area(source->cells);
    sequence->tile.serial = sight->n_tiles_begun++;
    keep_tiles_within_budget(engine);
    sight->served = sequence;
    return cria_encoder_start(&sight->encoder, &sequence->tile, err);
}

static bool has_replies(const cria_step *step) {
    for (uint32_t i = 0; i < step->n_parts; i++)
        if (step->parts[i].is_last) return true;
    return false;
}

bool cria_sight_encode(cria_engine *engine, double step_ms) {
    cria_sight *sight = &engine->sight;
    if (!engine->model->vision) return false;
    for (uint32_t i = 0; i < engine->n_running; i++) drop_passed_tile(sight, engine->running[i]);
    cria_sequence *sequence = sight->served ? sight->served : choose_whom_to_serve(engine);
    if (!sequence) return false;

    /* At least as long as the step, so that long prompts and slow models leave it half of the time. */
    double start_ms = cria_now_ms(), span_ms = fmax(step_ms, has_replies(&engine->step) ? BESIDE_REPLIES_MS : ALONE_MS);
    cria_request *request = sequence->request;
    cria_status status = sight->served ? CRIA_OK : start_serving(engine, sequence, &request->error);
    while (status == CRIA_OK && !sequence->tile.is_ready && !request->is_cancelled &&
           cria_now_ms() - start_ms < span_ms / 2)
        status = cria_encoder_run(&sight->encoder, span_ms, &request->error);
    if (status != CRIA_OK || sequence->tile.is_ready) stop_serving(sight);
    engine->stats.prompt_ms += cria_now_ms() - start_ms;
    return true;
}

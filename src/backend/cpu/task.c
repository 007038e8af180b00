/* Running a task: cutting it into items for the threads, and an item into tiles and strips. */
#include "backend/cpu/operators.h"

enum {
    ITEMS_PER_THREAD = 8, /* So that threads finish close together. */
    /* Less work than this is quicker done than handed to another core. */
    MIN_ITEM_NUMBERS = 16 * 1024,
    MIN_ITEM_MULTIPLICATIONS = 64 * 1024,
    MAX_TILE_ROWS = 512,
    MIN_TILE_ROWS = 64, /* Each tile unpacks its weights anew. */
};

cria_view cria_tile_view(const cria_executor *executor, const cria_tile *tile, const cria_instruction *result) {
    size_t column_offset = result->width > 1 ? tile->first_column * sizeof(float) : 0;
    size_t local_stride = tile->stride ? tile->stride * sizeof(float) : result->row_bytes;
    switch (result->place) {
    case CRIA_PLACE_NONE: break;
    case CRIA_PLACE_CONSTANT: return (cria_view){.data = (uint8_t *)result->weights.vector + column_offset};
    case CRIA_PLACE_TILE:
        return (cria_view){tile->scratch + result->offset + tile->rows_above * local_stride, local_stride, NULL};
    case CRIA_PLACE_STRIP: return (cria_view){tile->scratch + result->offset, local_stride, NULL};
    case CRIA_PLACE_BUFFER: {
        uint8_t *data = (uint8_t *)cria_buffer_row(executor, result, 0) + column_offset;
        if (!tile->choices) return (cria_view){data + tile->first_row * result->row_bytes, result->row_bytes, NULL};
        size_t k = tile->task->instructions[0]->inputs[1]->width;
        return (cria_view){data, result->row_bytes / k, tile->choices + tile->first_row};
    }
    }
    return (cria_view){0};
}

/* A task, cut into a grid of items. */
typedef struct {
    const cria_executor *executor;
    const cria_cpu_task *task;
    size_t n_rows, width;
    size_t item_rows, item_columns;
    cria_cpu_routing routing; /* For experts, its groups take the place of item_rows. */
} grid;

/* Runs some of a task's instructions, each on as much of the tile as it has. */
static void run_instructions(const cria_executor *executor, const cria_tile *tile, size_t first, size_t end) {
    for (size_t i = first; i < end; i++) {
        const cria_instruction *instruction = tile->task->instructions[i];
        cria_tile part = *tile;
        if (!tile->choices) {
            size_t n_rows = cria_batch_count(&executor->batch, instruction->rows);
            if (tile->first_row >= n_rows || (tile->stride && tile->first_column >= instruction->width)) continue;
            part.n_rows = cria_min(tile->n_rows, n_rows - tile->first_row);
            part.n_columns = cria_min(tile->n_columns, instruction->width - tile->first_column);
        }
        instruction->op->run_tile(executor, instruction, &part);
    }
}

static void run_tile(const cria_executor *executor, const cria_tile *tile) {
    const cria_cpu_task *task = tile->task;
    run_instructions(executor, tile, 0, task->n_products);
    if (task->n_products == task->n_instructions) return;
    size_t strip_rows = cria_strip_rows(tile->n_columns);
    for (cria_tile strip = *tile; strip.rows_above < tile->n_rows; strip.rows_above += strip_rows) {
        strip.first_row = tile->first_row + strip.rows_above;
        strip.n_rows = cria_min(strip_rows, tile->n_rows - strip.rows_above);
        run_instructions(executor, &strip, task->n_products, task->n_instructions);
    }
}

static void run_item(void *context, size_t item, size_t thread) {
    const grid *cut = context;
    size_t n_across = cria_ceil_div(cut->width, cut->item_columns), down = item / n_across;
    cria_tile tile = {.task = cut->task,
                      .first_column = item % n_across * cut->item_columns,
                      .scratch = cria_thread_scratch(cut->executor, thread)};
    tile.n_columns = cria_min(cut->item_columns, cut->width - tile.first_column);
    tile.stride = cut->task->n_products ? tile.n_columns : 0;
    if (cut->routing.groups) {
        cria_expert_group group = cut->routing.groups[down];
        tile.expert = group.expert;
        tile.first_row = group.first;
        tile.n_rows = group.len;
        tile.choices = cut->routing.choices;
        tile.chosen_by = cut->routing.chosen_by;
    } else {
        tile.first_row = down * cut->item_rows;
        tile.n_rows = cria_min(cut->item_rows, cut->n_rows - tile.first_row);
    }
    if (cut->executor->options.poison) memset(tile.scratch, 0xFF, cut->task->local_bytes);
    run_tile(cut->executor, &tile);
}

static size_t items_wanted(const cria_executor *executor) {
    return executor->options.n_threads == 1 ? 1 : ITEMS_PER_THREAD * executor->options.n_threads;
}

/* Whole panels: few enough to give each thread its items, and to fit a tile and a strip. */
static size_t choose_columns(const grid *cut, size_t n_down) {
    size_t work_per_column = cria_ceil_div(cut->task->work_per_row, cut->task->width) * cut->item_rows;
    size_t n_columns = cria_max(cria_ceil_div(cut->width * n_down, items_wanted(cut->executor)),
                                MIN_ITEM_MULTIPLICATIONS / work_per_column);
    size_t most = cria_min(CRIA_STRIP_FLOATS, CRIA_TILE_FLOATS / cut->item_rows / CRIA_PANEL_ROWS * CRIA_PANEL_ROWS);
    return cria_min(most, cria_round_up(n_columns, CRIA_PANEL_ROWS));
}

/* Each of these three chooses the items' size, and returns how many lie one below the other. */

static size_t cut_rows(grid *cut) {
    cut->item_columns = cut->width = cria_max(1, cut->width);
    cut->item_rows = cria_max(cria_ceil_div(cut->n_rows, items_wanted(cut->executor)),
                              cria_ceil_div(MIN_ITEM_NUMBERS, cut->task->work_per_row + 1));
    return cria_ceil_div(cut->n_rows, cut->item_rows);
}

static size_t cut_products(grid *cut) {
    size_t n_down = cria_ceil_div(cut->n_rows, MAX_TILE_ROWS), most_across = cria_ceil_div(cut->width, CRIA_PANEL_ROWS);
    while (n_down * most_across < items_wanted(cut->executor) && cut->n_rows / (2 * n_down) >= MIN_TILE_ROWS)
        n_down *= 2;
    cut->item_rows = cria_ceil_div(cut->n_rows, n_down);
    cut->item_columns = choose_columns(cut, n_down);
    return cria_ceil_div(cut->n_rows, cut->item_rows);
}

static size_t cut_experts(grid *cut) {
    const cria_instruction *product = cut->task->instructions[0];
    cut->routing = cria_routing_of(cut->executor, product->inputs[1]);
    cut->width = product->weights.matrix->n_outputs;
    /* A row chooses a matrix more than once only if all its heads share one. */
    size_t most_per_row = cria_ceil_div(product->inputs[1]->width, product->weights.matrix->n_slices);
    cut->item_rows = cria_min(cut->n_rows * most_per_row, CRIA_MAX_GROUP_LEN);
    cut->item_columns = choose_columns(cut, *cut->routing.n_groups);
    return *cut->routing.n_groups;
}

void cria_cpu_task_run(const cria_executor *executor, const cria_cpu_task *task) {
    grid cut = {executor, task, .n_rows = cria_batch_count(&executor->batch, task->rows), .width = task->width};
    if (cut.n_rows == 0) return;
    if (task->reach == CRIA_REACH_STEP) {
        task->instructions[0]->op->run_step(executor, task->instructions[0]);
        return;
    }
    size_t n_down = task->reach == CRIA_REACH_ROW       ? cut_rows(&cut)
                    : task->reach == CRIA_REACH_PRODUCT ? cut_products(&cut)
                                                        : cut_experts(&cut);
    cria_pool_run(executor->pool, n_down * cria_ceil_div(cut.width, cut.item_columns), run_item, &cut);
}

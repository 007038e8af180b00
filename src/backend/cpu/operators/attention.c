/* Writing to the cache, and sharing out attention among threads.
 *
 * An item is a few consecutive rows of one run, with all their query heads that read one cache head. When a step has
 * too few of those for the threads, as in generation, each of their spans is an item and a second loop merges them. */
#include "backend/cpu/kernels/attention.h"
#include "backend/cpu/kernels/page_store.h"
#include "backend/cpu/operators.h"

#include <math.h>
#include <stdio.h>

enum {
    BLOCK_QUERIES = 64,
    MAX_SPLIT_ROWS = 8,
    ITEMS_PER_THREAD = 4,
    MIN_SHARED_MULTIPLICATIONS = 64 * 1024, /* Less is quicker done than handed to another core. */
};

/* `cache` is a store or a borrow. */
static const cria_executor *owner_of(const cria_executor *executor, const cria_instruction *cache) {
    return cache->node->op == CRIA_OP_CACHE_BORROW ? executor->options.companion : executor;
}

static const cria_layer_layout *layout_of(const cria_executor *executor, const cria_instruction *cache) {
    return &owner_of(executor, cache)->layers[cache->node->cache_layer];
}

static const cria_run *run_of(const cria_executor *executor, size_t row) {
    return &executor->batch.runs[executor->batch.rows[row].run];
}

static cria_cache_head find_head(const cria_executor *executor, const cria_instruction *cache, size_t row,
                                 size_t head) {
    const cria_executor *owner = owner_of(executor, cache);
    const cria_layer_layout *layout = layout_of(executor, cache);
    return (cria_cache_head){
        .layout = layout,
        .in_first_page = owner->pages[layout->pool].data + layout->offset + head * layout->head_bytes,
        .page_bytes = owner->page_bytes[layout->pool],
        .pages = run_of(executor, row)->pages[layout->pool],
    };
}

static void run_cache_store(const cria_executor *executor, const cria_instruction *self, const cria_tile *tile) {
    const cria_page_kernels *kernels = CRIA_KERNELS(cria_page_kernels, executor->level);
    const cria_layer_layout *layout = layout_of(executor, self);
    cria_view keys = cria_tile_view(executor, tile, self->inputs[0]);
    cria_view values = cria_tile_view(executor, tile, self->inputs[1]);
    for (size_t i = 0; i < tile->n_rows; i++)
        for (size_t h = 0; h < layout->n_heads; h++) {
            cria_cache_head head = find_head(executor, self, tile->first_row + i, h);
            kernels->store(&head, executor->batch.rows[tile->first_row + i].slot,
                           (const float *)cria_view_row(keys, i) + h * layout->d_key,
                           (const float *)cria_view_row(values, i) + h * layout->d_value);
        }
}

const cria_operator cria_cpu_cache_store = {CRIA_REACH_ROW, .run_tile = run_cache_store};

/* ---- The sizes of an attention's memory ---- */

typedef struct {
    const cria_executor *executor;
    const cria_instruction *self;
    const cria_attention_kernels *kernels;
    const cria_layer_layout *layout;
    size_t group;      /* Query heads for each cache head. */
    size_t block_rows; /* At most. */
    /* In the shared memory: */
    cria_range *blocks; /* Of rows. */
    size_t n_blocks;
    uint8_t *span_partials;
    size_t n_spans; /* The most that any block sees. */
} attention_job;

static attention_job describe_job(const cria_executor *executor, const cria_instruction *self) {
    const cria_layer_layout *layout = layout_of(executor, self->inputs[1]);
    size_t group = self->node->attention.n_heads / layout->n_heads;
    return (attention_job){executor, self,  CRIA_KERNELS(cria_attention_kernels, executor->level),
                           layout,   group, .block_rows = cria_max(1, BLOCK_QUERIES / group)};
}

/* Offsets within a thread's scratch. */
typedef struct {
    size_t queries, codes, steps, visible, scores, expanded, partials, totals, end;
} scratch_map;

static scratch_map map_scratch(const attention_job *job) {
    const cria_layer_layout *layout = job->layout;
    size_t n_queries = job->block_rows * job->group;
    scratch_map map = {0};
    map.codes = map.queries + cria_round_up(n_queries * layout->d_key * sizeof(float), 64);
    map.steps = map.codes + cria_round_up(n_queries * cria_n_pairs(layout->d_key) * sizeof(cria_short_pair), 64);
    map.visible = map.steps + cria_round_up(2 * n_queries * sizeof(float), 64);
    map.scores = map.visible + cria_round_up(n_queries * sizeof(cria_range), 64);
    map.expanded = map.scores + n_queries * CRIA_SPAN_LEN * sizeof(float);
    map.partials = map.expanded + cria_expanded_page_len(layout) * sizeof(float);
    map.totals = map.partials + n_queries * cria_partial_bytes(layout);
    map.end = map.totals + n_queries * cria_partial_bytes(layout);
    return map;
}

static size_t block_list_bytes(const cria_executor *executor) {
    return cria_round_up(executor->options.max_rows * sizeof(cria_range), 64);
}

static cria_needs attention_needs(const cria_executor *executor, const cria_instruction *self) {
    attention_job job = describe_job(executor, self);
    size_t most_seen = owner_of(executor, self->inputs[1])->options.max_positions;
    /* The cache holds a window before a step's rows, and nothing after them. */
    if (job.layout->window) most_seen = cria_min(most_seen, job.layout->window + MAX_SPLIT_ROWS);
    size_t n_partials = MAX_SPLIT_ROWS * self->node->attention.n_heads * (most_seen / CRIA_SPAN_LEN + 2);
    return (cria_needs){.scratch_bytes = map_scratch(&job).end,
                        .shared_bytes = block_list_bytes(executor) + n_partials * cria_partial_bytes(job.layout)};
}

/* ---- What rows see ---- */

static cria_range visible_to(const attention_job *job, size_t row) {
    return job->executor->batch.rows[row].visible[job->self->node->attention.mask];
}

static cria_range spans_of(const attention_job *job, cria_range rows) {
    size_t begin = visible_to(job, rows.begin).begin, end = visible_to(job, rows.end - 1).end;
    return begin < end ? (cria_range){begin / CRIA_SPAN_LEN, cria_ceil_div(end, CRIA_SPAN_LEN)} : (cria_range){0};
}

/* Also returns roughly how many pairs there are of a row and a position that it sees. */
static size_t list_blocks(attention_job *job, size_t n_rows) {
    size_t n_pairs = 0;
    for (size_t row = 0; row < n_rows; row = job->blocks[job->n_blocks++].end) {
        const cria_run *run = run_of(job->executor, row);
        cria_range rows = {row, cria_min(row + job->block_rows, run->first_row + run->n_rows)};
        cria_range spans = spans_of(job, rows), seen = visible_to(job, row);
        job->blocks[job->n_blocks] = rows;
        job->n_spans = cria_max(job->n_spans, spans.end - spans.begin);
        n_pairs += (size_t)(rows.end - rows.begin) * (seen.end - seen.begin);
    }
    return n_pairs;
}

/* ---- Items ---- */

/* Query q is head `first_query_head + q % group` of row `rows.begin + q / group`. */
typedef struct {
    cria_range rows, spans;
    size_t head, first_query_head, n_queries;
    uint8_t *scratch;
    scratch_map map;
} work_item;

/* Items stay on one head, whose keys are then in the core's cache, and start from the rows that see the most. */
static work_item find_item(const attention_job *job, size_t index, size_t thread) {
    work_item item = {.rows = job->blocks[job->n_blocks - 1 - index % job->n_blocks],
                      .head = index / job->n_blocks,
                      .scratch = cria_thread_scratch(job->executor, thread),
                      .map = map_scratch(job)};
    item.spans = spans_of(job, item.rows);
    item.first_query_head = item.head * job->group;
    item.n_queries = (item.rows.end - item.rows.begin) * job->group;
    return item;
}

static cria_query_block gather_queries(const attention_job *job, const work_item *item) {
    size_t d_key = job->layout->d_key, len = job->group * d_key;
    float *queries = (float *)(item->scratch + item->map.queries);
    cria_range *visible = (cria_range *)(item->scratch + item->map.visible);
    for (size_t row = item->rows.begin, i = 0; row < item->rows.end; row++, i++) {
        const float *all_heads = cria_buffer_row(job->executor, job->self->inputs[0], row);
        job->kernels->scale(all_heads + item->head * len, len, job->self->node->attention.scale, queries + i * len);
        cria_range seen = visible_to(job, row);
        for (size_t h = 0; h < job->group; h++) visible[i * job->group + h] = seen;
    }
    float *steps = (float *)(item->scratch + item->map.steps);
    cria_query_block block = {.head = find_head(job->executor, job->self->inputs[1], item->rows.begin, item->head),
                              .n_queries = item->n_queries,
                              .queries = queries,
                              .visible = visible,
                              .scores = (float *)(item->scratch + item->map.scores),
                              .expanded = (float *)(item->scratch + item->map.expanded),
                              .query_codes = (cria_short_pair *)(item->scratch + item->map.codes),
                              .query_steps = steps,
                              .weight_steps = steps + item->n_queries};
    if (job->layout->key_type == CRIA_TYPE_I16) job->kernels->round_queries(&block);
    return block;
}

/* A sink is a score whose value is zero, so it is simply where the total starts. */
static void *start_totals(const attention_job *job, const work_item *item) {
    const float *sinks = job->self->weights.vector;
    void *totals = memset(item->scratch + item->map.totals, 0, item->n_queries * cria_partial_bytes(job->layout));
    for (size_t q = 0; q < item->n_queries; q++) {
        cria_partial *total = cria_partial_at(job->layout, totals, q);
        total->largest = sinks ? sinks[item->first_query_head + q % job->group] : -INFINITY;
        total->sum = sinks ? 1 : 0;
    }
    return totals;
}

static void write_results(const attention_job *job, const work_item *item, void *totals) {
    size_t d_value = job->layout->d_value, q = 0;
    for (size_t row = item->rows.begin; row < item->rows.end; row++) {
        float *out = (float *)cria_buffer_row(job->executor, job->self, row) + item->first_query_head * d_value;
        for (size_t h = 0; h < job->group; h++) {
            const cria_partial *total = cria_partial_at(job->layout, totals, q++);
            job->kernels->scale(total->values, d_value, total->sum == 0 ? 0 : 1 / total->sum, out + h * d_value);
        }
    }
}

static void attend_all_spans(void *context, size_t index, size_t thread) {
    const attention_job *job = context;
    work_item item = find_item(job, index, thread);
    cria_query_block block = gather_queries(job, &item);
    void *partials = item.scratch + item.map.partials, *totals = start_totals(job, &item);
    for (size_t span = item.spans.begin; span < item.spans.end; span++) {
        job->kernels->attend(&block, span, partials);
        job->kernels->merge(job->layout, item.n_queries, partials, totals);
    }
    write_results(job, &item, totals);
}

/* The shared partials are [span][cache head][row][query head of the group], with spans counted from a block's first. */
static void *shared_partials(const attention_job *job, const work_item *item, size_t nth_span) {
    size_t n_rows = job->blocks[job->n_blocks - 1].end;
    size_t row_index = (nth_span * job->layout->n_heads + item->head) * n_rows + item->rows.begin;
    return cria_partial_at(job->layout, job->span_partials, row_index * job->group);
}

static void attend_one_span(void *context, size_t index, size_t thread) {
    const attention_job *job = context;
    work_item item = find_item(job, index / job->n_spans, thread);
    size_t nth_span = index % job->n_spans;
    if (item.spans.begin + nth_span >= item.spans.end) return;
    cria_query_block block = gather_queries(job, &item);
    job->kernels->attend(&block, item.spans.begin + nth_span, shared_partials(job, &item, nth_span));
}

static void merge_spans(void *context, size_t index, size_t thread) {
    const attention_job *job = context;
    work_item item = find_item(job, index, thread);
    void *totals = start_totals(job, &item);
    for (size_t nth_span = 0; item.spans.begin + nth_span < item.spans.end; nth_span++)
        job->kernels->merge(job->layout, item.n_queries, shared_partials(job, &item, nth_span), totals);
    write_results(job, &item, totals);
}

static void run_attention(const cria_executor *executor, const cria_instruction *self) {
    attention_job job = describe_job(executor, self);
    job.blocks = (cria_range *)(executor->buffers.data + self->shared_offset);
    job.span_partials = (uint8_t *)job.blocks + block_list_bytes(executor);
    size_t n_rows = cria_batch_count(&executor->batch, self->rows), n_threads = executor->options.n_threads;
    size_t work = list_blocks(&job, n_rows) * (self->inputs[0]->width + self->width);
    size_t n_items = job.n_blocks * job.layout->n_heads;
    if (n_threads == 1 || work < MIN_SHARED_MULTIPLICATIONS) {
        for (size_t index = 0; index < n_items; index++) attend_all_spans(&job, index, 0);
    } else if (n_items >= ITEMS_PER_THREAD * n_threads || n_rows > MAX_SPLIT_ROWS || job.n_spans == 1) {
        cria_pool_run(executor->pool, n_items, attend_all_spans, &job);
    } else {
        cria_pool_run(executor->pool, n_items * job.n_spans, attend_one_span, &job);
        cria_pool_run(executor->pool, n_items, merge_spans, &job);
    }
}

static void count_attention(const cria_executor *executor, const cria_instruction *self, cria_profile_line *line) {
    attention_job job = describe_job(executor, self);
    size_t n_pairs = 0, n_positions = 0;
    for (size_t row = 0; row < cria_batch_count(&executor->batch, self->rows); row++) {
        cria_range seen = visible_to(&job, row);
        n_pairs += seen.end - seen.begin;
        n_positions += row == run_of(executor, row)->first_row ? seen.end - seen.begin : 1;
    }
    snprintf(line->name, sizeof line->name, "attention");
    line->n_bytes += (double)(n_positions * job.layout->n_heads * job.layout->head_bytes) / CRIA_PAGE_LEN;
    double n_sums = (double)(n_pairs * self->node->attention.n_heads);
    *(job.layout->key_type == CRIA_TYPE_I16 ? &line->n_integer_products : &line->n_float_products) +=
        n_sums * (double)job.layout->d_key;
    *(job.layout->value_type == CRIA_TYPE_I16 ? &line->n_integer_products : &line->n_float_products) +=
        n_sums * (double)job.layout->d_value;
}

const cria_operator cria_cpu_attention = {CRIA_REACH_STEP, .run_step = run_attention, .needs = attention_needs,
                                          .count_work = count_attention};

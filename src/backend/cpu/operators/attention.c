/* Sharing out attention among threads.
 *
 * An item is a few consecutive rows of one run, with a group of their query heads that read one cache head. When a step
 * has too few of those for the threads, as in generation, each of their spans is an item and a second loop merges them.
 *
 * A row whose selection leaves something out is an item by itself. It copies the blocks that it keeps into pages of its
 * own, a span at a time, and attends to those as if they were the whole sequence. */
#include "backend/cpu/operators/cache.h"

#include <math.h>
#include <stdio.h>

enum {
    BLOCK_QUERIES = 64,
    MAX_SPLIT_ROWS = 8,
    ITEMS_PER_THREAD = 4,
    MIN_HALVED_GROUP = 20,                  /* Smaller groups would spend too much of their time on reading pages. */
    MIN_SHARED_MULTIPLICATIONS = 64 * 1024, /* Less is quicker done than handed to another core. */
};

typedef struct {
    const cria_executor *executor;
    const cria_instruction *self;
    const cria_attention_settings *settings;
    const cria_attention_kernels *kernels;
    const cria_layer_layout *layout;
    size_t group;      /* The query heads of an item: those of a cache head, or an equal part of them. */
    size_t block_rows; /* At most. */
    /* In the shared memory: */
    cria_range *blocks; /* Of rows. */
    size_t n_blocks;
    uint8_t *span_partials;
    size_t n_spans; /* The most that any block sees. */
} attention_job;

static attention_job describe_job(const cria_executor *executor, const cria_instruction *self) {
    const cria_layer_layout *layout = cria_cache_layout(executor, self->inputs[1]);
    const cria_attention_settings *settings = &self->node->attention;
    size_t group = settings->n_heads / layout->n_heads;
    while (group > BLOCK_QUERIES && group % 2 == 0) group /= 2;
    return (attention_job){executor,
                           self,
                           settings,
                           CRIA_KERNELS(cria_attention_kernels, executor->level),
                           layout,
                           group,
                           .block_rows = cria_max(1, BLOCK_QUERIES / group)};
}

static const float *input_row(const attention_job *job, size_t input, size_t row) {
    return cria_buffer_row(job->executor, job->self->inputs[input], row);
}

/* ---- Memory ---- */

/* A thread's. */
typedef struct {
    cria_query_block block;
    float *key_queries, *latent_queries;
    cria_range *visible;
    cria_query_bias *biases;
    void *partials, *totals;
    uint8_t *gathered_pages;
} workspace;

static workspace carve_workspace(const attention_job *job, cria_carver *carver) {
    const cria_layer_layout *layout = job->layout;
    size_t n_queries = job->block_rows * job->group, latent_len = layout->is_latent ? layout->d_value : 0;
    size_t n_gathered_pages = job->settings->input.selection ? CRIA_SPAN_LEN / CRIA_PAGE_LEN : 0;
    workspace w = {0};
    cria_query_block *block = &w.block;
    block->for_keys = cria_carve_query_part(carver, n_queries, layout->d_key);
    block->for_values = cria_carve_query_part(carver, n_queries, latent_len);
    block->for_keys.numbers = w.key_queries = cria_carve(carver, n_queries * layout->d_key, sizeof(float));
    block->for_values.numbers = w.latent_queries = cria_carve(carver, n_queries * latent_len, sizeof(float));
    block->visible = w.visible = cria_carve(carver, n_queries, sizeof *w.visible);
    block->biases = w.biases = cria_carve(carver, n_queries, sizeof *w.biases);
    block->scores = layout->d_key ? block->for_keys.scores : block->for_values.scores;
    block->weight_steps = cria_carve(carver, n_queries, sizeof(float));
    block->expanded = cria_carve(carver, cria_expanded_page_len(layout), sizeof(float));
    block->turned = cria_carve(carver, latent_len ? CRIA_PAGE_LEN * layout->value_stride : 0, sizeof(float));
    w.partials = cria_carve(carver, n_queries, cria_partial_bytes(layout));
    w.totals = cria_carve(carver, n_queries, cria_partial_bytes(layout));
    w.gathered_pages = cria_carve(carver, n_gathered_pages, layout->head_bytes);
    return w;
}

static size_t block_list_bytes(const cria_executor *executor) {
    return cria_round_up(executor->options.max_rows * sizeof(cria_range), 64);
}

/* The most slots that a selection keeps. */
static size_t most_kept(const attention_job *job) {
    cria_selection_settings selection = job->settings->selection;
    return job->settings->input.selection ? (size_t)cria_list_len(selection) * selection.block_len : SIZE_MAX;
}

/* Rows times spans. A latent layer's partials are large, and its many heads make items enough out of a few rows. */
static size_t most_split_spans(const attention_job *job) {
    size_t most_seen = cria_cache_owner(job->executor, job->self->inputs[1])->options.max_positions;
    /* The cache holds a window before a step's rows, and nothing after them. */
    if (job->layout->window) most_seen = cria_min(most_seen, job->layout->window + MAX_SPLIT_ROWS);
    size_t n_spans = cria_min(most_seen, most_kept(job)) / CRIA_SPAN_LEN + 2;
    return job->layout->is_latent ? cria_max(n_spans, cria_min(MAX_SPLIT_ROWS * n_spans, 256))
                                  : MAX_SPLIT_ROWS * n_spans;
}

static cria_cpu_needs attention_needs(const cria_executor *executor, const cria_instruction *self) {
    attention_job job = describe_job(executor, self);
    cria_carver counter = {.only_counts = true};
    carve_workspace(&job, &counter);
    size_t n_partials = most_split_spans(&job) * job.settings->n_heads;
    return (cria_cpu_needs){.scratch_bytes = counter.used_bytes,
                            .shared_bytes = block_list_bytes(executor) + n_partials * cria_partial_bytes(job.layout)};
}

/* ---- What rows see ---- */

static cria_range visible_to(const attention_job *job, size_t row) {
    return job->executor->batch.rows[row].visible[job->settings->mask];
}

static bool is_sparse(const attention_job *job, size_t row) {
    return job->settings->input.selection &&
           cria_contest_among(job->settings->selection, visible_to(job, row).end).n_rivals > 0;
}

/* For a sparse row, this is only a bound, as is the next. */
static size_t count_seen(const attention_job *job, size_t row) {
    cria_range seen = visible_to(job, row);
    return cria_min(seen.end - seen.begin, most_kept(job));
}

static cria_range spans_of(const attention_job *job, cria_range rows) {
    size_t begin = visible_to(job, rows.begin).begin, end = cria_min(visible_to(job, rows.end - 1).end, most_kept(job));
    return begin < end ? (cria_range){begin / CRIA_SPAN_LEN, cria_ceil_div(end, CRIA_SPAN_LEN)} : (cria_range){0};
}

/* Also returns roughly how many pairs there are of a row and a position that it sees. */
static size_t list_blocks(attention_job *job, size_t n_rows) {
    size_t n_pairs = 0;
    for (size_t row = 0; row < n_rows; row = job->blocks[job->n_blocks++].end) {
        const cria_run *run = cria_run_of(job->executor, row);
        cria_range rows = {row, cria_min(row + job->block_rows, run->first_row + run->n_rows)};
        while (rows.end > row + 1 && is_sparse(job, rows.end - 1)) rows.end--;
        cria_range spans = spans_of(job, rows);
        job->blocks[job->n_blocks] = rows;
        job->n_spans = cria_max(job->n_spans, spans.end - spans.begin);
        n_pairs += (rows.end - rows.begin) * count_seen(job, row);
    }
    return n_pairs;
}

/* ---- Items ---- */

/* Query q is head `first_head + q % group` of row `rows.begin + q / group`. */
typedef struct {
    cria_range rows, spans;
    size_t first_head, n_queries;
    cria_cache_head cache_head;
    const float *kept_blocks; /* NULL unless its row is sparse. */
    size_t n_kept_slots;
    workspace memory;
} work_item;

static void find_kept_blocks(const attention_job *job, work_item *item) {
    cria_selection_settings selection = job->settings->selection;
    size_t list = item->first_head * cria_count_lists(selection) / job->settings->n_heads;
    item->kept_blocks =
        input_row(job, job->settings->input.selection, item->rows.begin) + list * cria_list_len(selection);
    size_t n_whole = cria_list_find(selection, item->kept_blocks, CRIA_NO_BLOCK) - 1; /* The last may be unfinished. */
    size_t n_after = visible_to(job, item->rows.begin).end - (size_t)item->kept_blocks[n_whole] * selection.block_len;
    item->n_kept_slots = n_whole * selection.block_len + cria_min(selection.block_len, n_after);
    item->spans.end = cria_ceil_div(item->n_kept_slots, CRIA_SPAN_LEN);
}

/* Items stay on one head, whose keys are then in the core's cache, and start from the rows that see the most. */
static work_item find_item(const attention_job *job, size_t index, size_t thread) {
    cria_carver scratch = {.memory = cria_thread_scratch(job->executor, thread)};
    work_item item = {.rows = job->blocks[job->n_blocks - 1 - index % job->n_blocks],
                      .first_head = index / job->n_blocks * job->group,
                      .memory = carve_workspace(job, &scratch)};
    item.spans = spans_of(job, item.rows);
    item.n_queries = (item.rows.end - item.rows.begin) * job->group;
    item.cache_head = cria_cache_find_head(job->executor, job->self->inputs[1], item.rows.begin,
                                           item.first_head * job->layout->n_heads / job->settings->n_heads);
    if (is_sparse(job, item.rows.begin)) find_kept_blocks(job, &item);
    return item;
}

static void gather_part(const attention_job *job, const work_item *item, size_t input, cria_type type,
                        const cria_query_part *part, float *numbers) {
    if (part->len == 0) return;
    size_t len = job->group * part->len;
    for (size_t row = item->rows.begin; row < item->rows.end; row++, numbers += len)
        job->kernels->scale(input_row(job, input, row) + item->first_head * part->len, len, job->settings->scale,
                            numbers);
    if (type == CRIA_TYPE_I16) job->kernels->round_queries(part, item->n_queries);
}

static void gather_queries(const attention_job *job, work_item *item) {
    const cria_attention_settings *settings = job->settings;
    workspace *w = &item->memory;
    cria_query_block *block = &w->block;
    size_t bias = settings->input.distance_bias;
    block->head = item->cache_head;
    block->n_queries = item->n_queries;
    block->cap = settings->cap;
    block->bias_len = bias ? job->self->inputs[bias]->width / settings->n_heads : 0;
    gather_part(job, item, 0, job->layout->key_type, &block->for_keys, w->key_queries);
    gather_part(job, item, settings->input.latent_queries, job->layout->value_type, &block->for_values,
                w->latent_queries);
    for (size_t row = item->rows.begin, q = 0; row < item->rows.end; row++)
        for (size_t head = item->first_head; head < item->first_head + job->group; head++, q++) {
            w->visible[q] = visible_to(job, row);
            if (bias)
                w->biases[q] = (cria_query_bias){input_row(job, bias, row) + head * block->bias_len,
                                                 job->executor->batch.rows[row].slot};
        }
}

/* Makes the item's block see one span of its kept slots, as span 0. */
static void gather_kept_slots(const attention_job *job, work_item *item, size_t span) {
    static const uint32_t in_order[CRIA_SPAN_LEN / CRIA_PAGE_LEN] = {0, 1, 2, 3};
    workspace *w = &item->memory;
    w->block.head = (cria_cache_head){job->layout, w->gathered_pages, job->layout->head_bytes, in_order};
    size_t block_len = job->settings->selection.block_len, len = cria_min(block_len, CRIA_MAX_COPIED_POSITIONS);
    size_t n_slots = cria_min(CRIA_SPAN_LEN, item->n_kept_slots - span * CRIA_SPAN_LEN);
    const float *blocks = item->kept_blocks + span * CRIA_SPAN_LEN / block_len;
    /* Scores come in whole vectors, and what another task left in the scratch could overflow their sums. */
    size_t page_bytes = job->layout->head_bytes;
    if (n_slots % CRIA_PAGE_LEN) memset(w->gathered_pages + n_slots / CRIA_PAGE_LEN * page_bytes, 0, page_bytes);
    for (size_t at = 0; at < n_slots; at += len)
        cria_cache_copy_positions(&item->cache_head, (size_t)blocks[at / block_len] * block_len + at % block_len,
                                  &w->block.head, at, len);
    for (size_t q = 0; q < item->n_queries; q++) w->visible[q] = (cria_range){0, n_slots};
}

static void attend(const attention_job *job, work_item *item, size_t span, void *partials) {
    if (item->kept_blocks) gather_kept_slots(job, item, span);
    job->kernels->attend(&item->memory.block, item->kept_blocks ? 0 : span, partials);
}

/* A sink is a score whose value is zero, so it is simply where the total starts. */
static void start_totals(const attention_job *job, const work_item *item) {
    size_t input = job->settings->input.row_sinks, q = 0;
    memset(item->memory.totals, 0, item->n_queries * cria_partial_bytes(job->layout));
    for (size_t row = item->rows.begin; row < item->rows.end; row++) {
        const float *sinks = input ? input_row(job, input, row) : job->self->weights.vector;
        for (size_t h = 0; h < job->group; h++) {
            cria_partial *total = cria_partial_at(job->layout, item->memory.totals, q++);
            total->largest = sinks ? sinks[item->first_head + h] : -INFINITY;
            total->sum = sinks ? 1 : 0;
        }
    }
}

static void write_results(const attention_job *job, const work_item *item) {
    size_t d_value = job->layout->d_value, q = 0;
    for (size_t row = item->rows.begin; row < item->rows.end; row++) {
        float *out = (float *)cria_buffer_row(job->executor, job->self, row) + item->first_head * d_value;
        for (size_t h = 0; h < job->group; h++) {
            const cria_partial *total = cria_partial_at(job->layout, item->memory.totals, q++);
            job->kernels->scale(total->values, d_value, total->sum == 0 ? 0 : 1 / total->sum, out + h * d_value);
        }
    }
}

static void attend_all_spans(void *context, size_t index, size_t thread) {
    const attention_job *job = context;
    work_item item = find_item(job, index, thread);
    gather_queries(job, &item);
    start_totals(job, &item);
    for (size_t span = item.spans.begin; span < item.spans.end; span++) {
        attend(job, &item, span, item.memory.partials);
        job->kernels->merge(job->layout, item.n_queries, item.memory.partials, item.memory.totals);
    }
    write_results(job, &item);
}

/* The shared partials are [span][group][row][query head of the group], with spans counted from a block's first. */
static void *shared_partials(const attention_job *job, const work_item *item, size_t nth_span) {
    size_t n_rows = job->blocks[job->n_blocks - 1].end,
           heads_before = nth_span * job->settings->n_heads + item->first_head;
    return cria_partial_at(job->layout, job->span_partials, heads_before * n_rows + item->rows.begin * job->group);
}

static void attend_one_span(void *context, size_t index, size_t thread) {
    const attention_job *job = context;
    work_item item = find_item(job, index / job->n_spans, thread);
    size_t nth_span = index % job->n_spans;
    if (item.spans.begin + nth_span >= item.spans.end) return;
    gather_queries(job, &item);
    attend(job, &item, item.spans.begin + nth_span, shared_partials(job, &item, nth_span));
}

static void merge_spans(void *context, size_t index, size_t thread) {
    const attention_job *job = context;
    work_item item = find_item(job, index, thread);
    start_totals(job, &item);
    for (size_t nth_span = 0; item.spans.begin + nth_span < item.spans.end; nth_span++)
        job->kernels->merge(job->layout, item.n_queries, shared_partials(job, &item, nth_span), item.memory.totals);
    write_results(job, &item);
}

static size_t count_items(const attention_job *job) {
    return job->n_blocks * job->settings->n_heads / job->group;
}

static void share_out(attention_job *job, size_t n_rows) {
    size_t n_threads = job->executor->options.n_threads;
    bool splits_spans = count_items(job) < ITEMS_PER_THREAD * n_threads && n_rows <= MAX_SPLIT_ROWS &&
                        job->n_spans > 1 && n_rows * job->n_spans <= most_split_spans(job);
    size_t n_parts = splits_spans ? job->n_spans : 1;
    while (count_items(job) * n_parts < n_threads && job->group >= MIN_HALVED_GROUP && job->group % 2 == 0)
        job->group /= 2;
    cria_pool_run(job->executor->pool, count_items(job) * n_parts, splits_spans ? attend_one_span : attend_all_spans,
                  job);
    if (splits_spans) cria_pool_run(job->executor->pool, count_items(job), merge_spans, job);
}

static void run_attention(const cria_executor *executor, const cria_instruction *self) {
    attention_job job = describe_job(executor, self);
    job.blocks = (cria_range *)(executor->buffers.data + self->shared_offset);
    job.span_partials = (uint8_t *)job.blocks + block_list_bytes(executor);
    size_t n_rows = cria_batch_count(&executor->batch, self->rows);
    size_t work = list_blocks(&job, n_rows) * (self->inputs[0]->width + self->width);
    if (executor->options.n_threads > 1 && work >= MIN_SHARED_MULTIPLICATIONS)
        share_out(&job, n_rows);
    else
        for (size_t index = 0; index < count_items(&job); index++) attend_all_spans(&job, index, 0);
}

static void count_attention(const cria_executor *executor, const cria_instruction *self, cria_profile_line *line) {
    attention_job job = describe_job(executor, self);
    const cria_layer_layout *layout = job.layout;
    size_t n_pairs = 0, n_positions = 0;
    for (size_t row = 0; row < cria_batch_count(&executor->batch, self->rows); row++) {
        n_pairs += count_seen(&job, row);
        n_positions += row == cria_run_of(executor, row)->first_row ? count_seen(&job, row) : 1;
    }
    snprintf(line->name, sizeof line->name, "attention");
    line->n_bytes += (double)(n_positions * layout->n_heads * layout->head_bytes) / CRIA_PAGE_LEN;
    double n_sums = (double)(n_pairs * job.settings->n_heads);
    *(layout->key_type == CRIA_TYPE_I16 ? &line->n_integer_products : &line->n_float_products) +=
        n_sums * (double)layout->d_key;
    *(layout->value_type == CRIA_TYPE_I16 ? &line->n_integer_products : &line->n_float_products) +=
        n_sums * (double)(layout->is_latent ? 2 * layout->d_value : layout->d_value);
}

const cria_operator cria_cpu_attention = {CRIA_REACH_STEP, .run_step = run_attention, .needs = attention_needs,
                                          .count_work = count_attention};

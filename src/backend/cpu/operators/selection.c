/* An indexer's choice of blocks. For a few rows at a time, one loop scores all their blocks and a second picks the best
 * of each list. A block's score depends on its row alone, so the choice does too. */
#include "backend/cpu/operators/cache.h"

#include "base/half.h"

#include <math.h>
#include <stdio.h>

enum {
    ROWS_AT_ONCE = 32,
    ITEM_SPANS = 4, /* Their keys stay in the core's cache from one row to the next. */
};

typedef struct {
    const cria_executor *executor;
    const cria_instruction *self;
    cria_selection_settings settings;
    const cria_layer_layout *layout;
    size_t most_blocks;
    float *scores; /* In the shared memory: [row][list][most_blocks]. */
    size_t first_row, n_rows;
} selection_job;

static selection_job describe_job(const cria_executor *executor, const cria_instruction *self) {
    cria_selection_settings settings = self->node->selection;
    return (selection_job){executor, self, settings, cria_cache_layout(executor, self->inputs[1]),
                           .most_blocks =
                               cria_round_up(executor->options.max_positions, CRIA_SPAN_LEN) / settings.block_len};
}

static cria_range visible_to(const selection_job *job, size_t row) {
    return job->executor->batch.rows[row].visible[job->settings.mask];
}

static cria_contest contest_of(const selection_job *job, size_t row) {
    return cria_contest_among(job->settings, visible_to(job, row).end);
}

/* Those that hold its rivals. */
static size_t count_spans(const selection_job *job, size_t row) {
    return cria_ceil_div((size_t)contest_of(job, row).n_rivals * job->settings.block_len, CRIA_SPAN_LEN);
}

/* ---- Scoring ---- */

/* Every query sees `visible`. */
static cria_query_block carve_block(const selection_job *job, cria_carver *carver, cria_range visible) {
    size_t n_heads = job->settings.n_heads;
    cria_query_block block = {.n_queries = n_heads,
                              .for_keys = cria_carve_query_part(carver, n_heads, job->layout->d_key)};
    block.scores = block.for_keys.scores;
    block.expanded = cria_carve(carver, cria_expanded_page_len(job->layout), sizeof(float));
    cria_range *ranges = cria_carve(carver, n_heads, sizeof *ranges);
    for (size_t h = 0; !carver->only_counts && h < n_heads; h++) ranges[h] = visible;
    block.visible = ranges;
    return block;
}

static void score_spans(void *context, size_t index, size_t thread) {
    const selection_job *job = context;
    const cria_executor *executor = job->executor;
    cria_instruction *const *inputs = job->self->inputs;
    size_t nth_row = index % job->n_rows, row = job->first_row + nth_row, first_span = index / job->n_rows * ITEM_SPANS;
    size_t end_span = cria_min(first_span + ITEM_SPANS, count_spans(job, row));
    if (first_span >= end_span) return;

    const cria_attention_kernels *kernels = CRIA_KERNELS(cria_attention_kernels, executor->level);
    cria_carver scratch = {.memory = cria_thread_scratch(executor, thread)};
    cria_query_block block = carve_block(job, &scratch, visible_to(job, row));
    block.head = cria_cache_find_head(executor, inputs[1], row, 0);
    block.for_keys.numbers = cria_buffer_row(executor, inputs[0], row);
    if (job->layout->key_type == CRIA_TYPE_I16) kernels->round_queries(&block.for_keys, block.n_queries);
    const float *weights = inputs[2] ? cria_buffer_row(executor, inputs[2], row) : NULL;
    float *scores = job->scores + nth_row * cria_count_lists(job->settings) * job->most_blocks;
    for (size_t span = first_span; span < end_span; span++)
        kernels->score_blocks(&block, &job->settings, weights, span, scores, job->most_blocks);
}

/* ---- Picking ---- */

/* A whole number in the scores' order. CPUs disagree about a NaN's sign, so they are all one, and the best. */
static uint32_t rank_of(float score) {
    uint32_t bits = cria_f32_bits(score + 0.0F); /* The addition turns -0 into 0. */
    return isnan(score) ? UINT32_MAX : bits ^ (bits >> 31 ? UINT32_MAX : 0x80000000);
}

/* The lowest rank that wins, and how many blocks of that rank do. */
typedef struct {
    uint32_t rank, n_ties;
} threshold;

/* Finds the rank a byte at a time, by counting the scores that share its bytes so far. */
static threshold find_threshold(const float *scores, cria_contest contest) {
    threshold lowest = {0, contest.n_winners};
    for (uint32_t known = 0, shift = 24; known != UINT32_MAX; known |= 0xFFU << shift, shift -= 8) {
        uint32_t counts[256] = {0}, byte = 255;
        for (size_t i = 0; i < contest.n_rivals; i++) {
            uint32_t rank = rank_of(scores[i]);
            if ((rank & known) == lowest.rank) counts[rank >> shift & 0xFF]++;
        }
        for (; counts[byte] < lowest.n_ties; byte--) lowest.n_ties -= counts[byte];
        lowest.rank |= byte << shift;
    }
    return lowest;
}

static void pick_blocks(void *context, size_t index, CRIA_UNUSED size_t thread) {
    const selection_job *job = context;
    size_t n_lists = cria_count_lists(job->settings), len = cria_list_len(job->settings), n_kept = 0;
    size_t row = job->first_row + index / n_lists;
    float *list = (float *)cria_buffer_row(job->executor, job->self, row) + index % n_lists * len;
    const float *scores = job->scores + index * job->most_blocks;
    cria_contest contest = contest_of(job, row);
    threshold lowest = contest.n_winners ? find_threshold(scores, contest) : (threshold){0};
    for (size_t block = 0; n_kept < contest.n_winners; block++) {
        uint32_t rank = rank_of(scores[block]);
        bool wins_tie = rank == lowest.rank && lowest.n_ties > 0;
        lowest.n_ties -= wins_tie;
        if (rank > lowest.rank || wins_tie) list[n_kept++] = (float)block;
    }
    for (size_t block = contest.n_rivals; block < contest.n_seen; block++) list[n_kept++] = (float)block;
    while (n_kept < len) list[n_kept++] = CRIA_NO_BLOCK;
}

static void run_selection(const cria_executor *executor, const cria_instruction *self) {
    selection_job job = describe_job(executor, self);
    job.scores = (float *)(executor->buffers.data + self->shared_offset);
    size_t n_rows = cria_batch_count(&executor->batch, self->rows);
    for (; job.first_row < n_rows; job.first_row += job.n_rows) {
        job.n_rows = cria_min(ROWS_AT_ONCE, n_rows - job.first_row);
        size_t n_spans = 0;
        for (size_t i = 0; i < job.n_rows; i++) n_spans = cria_max(n_spans, count_spans(&job, job.first_row + i));
        if (n_spans) cria_pool_run(executor->pool, cria_ceil_div(n_spans, ITEM_SPANS) * job.n_rows, score_spans, &job);
        cria_pool_run(executor->pool, job.n_rows * cria_count_lists(job.settings), pick_blocks, &job);
    }
}

static cria_cpu_needs selection_needs(const cria_executor *executor, const cria_instruction *self) {
    selection_job job = describe_job(executor, self);
    cria_carver counter = {.only_counts = true};
    carve_block(&job, &counter, (cria_range){0});
    size_t n_lists = cria_min(ROWS_AT_ONCE, executor->options.max_rows) * cria_count_lists(job.settings);
    return (cria_cpu_needs){.scratch_bytes = counter.used_bytes,
                            .shared_bytes = n_lists * job.most_blocks * sizeof(float)};
}

static void count_selection(const cria_executor *executor, const cria_instruction *self, cria_profile_line *line) {
    selection_job job = describe_job(executor, self);
    size_t n_keys = 0;
    for (size_t row = 0; row < cria_batch_count(&executor->batch, self->rows); row++)
        n_keys += (size_t)contest_of(&job, row).n_rivals * job.settings.block_len / job.layout->period;
    snprintf(line->name, sizeof line->name, "indexer");
    *(job.layout->key_type == CRIA_TYPE_I16 ? &line->n_integer_products : &line->n_float_products) +=
        (double)(n_keys * self->inputs[0]->width);
}

const cria_operator cria_cpu_selection = {CRIA_REACH_STEP, .run_step = run_selection, .needs = selection_needs,
                                          .count_work = count_selection};

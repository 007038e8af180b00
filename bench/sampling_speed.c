/* Times the sampling operator on one row of 131,072 logits, on one thread, at the level that CRIA_CPU allows.
 *
 *     sampling_speed [PATH/libllama.so]
 *
 * Prints the median time of a row for two kinds of logits. Peaked ones fall off with their rank as a trained model's
 * do. Flat ones are the worst case: top-p keeps most of the vocabulary. Given llama.cpp's library, it times
 * the same chains there. */
#include "backend/cpu/sample.h"
#include "base/alloc.h"
#include "base/system.h"
#include "support/testing.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>

enum { N_VOCAB = 1 << 17, N_ROWS = 101 };

/* The ranks of random numbers are random, and a probability that falls as rank^-1.5 has a logit of -1.5 ln(rank). */
static void fill_peaked(test_random *random, float *logits) {
    for (size_t i = 0; i < N_VOCAB; i++) logits[i] = 15 - 1.5F * logf(1 + (float)test_random_below(random, N_VOCAB));
}

static void fill_flat(test_random *random, float *logits) {
    for (size_t i = 0; i < N_VOCAB; i++) logits[i] = test_random_f32(random) + test_random_f32(random);
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

typedef void sampler(void *context, const float *logits, uint64_t key);

/* Each row has new logits, so that the CPU cannot learn the branches. */
static double median_us(sampler *sample, void *context, void (*fill)(test_random *, float *)) {
    static _Alignas(64) float logits[N_VOCAB];
    test_random random = {1};
    double times_ms[N_ROWS];
    for (size_t i = 0; i < N_ROWS; i++) {
        fill(&random, logits);
        double start_ms = cria_now_ms();
        sample(context, logits, i);
        times_ms[i] = cria_now_ms() - start_ms;
    }
    qsort(times_ms, N_ROWS, sizeof *times_ms, compare);
    return 1000 * times_ms[N_ROWS / 2];
}

static void report(const char *name, sampler *sample, void *context) {
    printf("%-30s %10.1f %10.1f\n", name, median_us(sample, context, fill_peaked),
           median_us(sample, context, fill_flat));
}

/* ---- llama.cpp, through the plain C interface of its llama.h ---- */

#define LLAMA(library, result, name, ...) ((result(*)(__VA_ARGS__))dlsym(library, "llama_sampler_" name))

typedef struct {
    void *library, *chain;
} llama_job;

static void sample_with_llama(void *context, const float *logits, __attribute__((unused)) uint64_t key) {
    static struct llama_candidate {
        int32_t id;
        float logit, p;
    } candidates[N_VOCAB];
    struct {
        struct llama_candidate *data;
        size_t size;
        int64_t selected;
        bool sorted;
    } array = {candidates, N_VOCAB, -1, false};
    const llama_job *job = context;
    for (int32_t i = 0; i < N_VOCAB; i++) candidates[i] = (struct llama_candidate){i, logits[i], 0};
    LLAMA(job->library, void, "apply", void *, void *)(job->chain, &array);
}

static void report_llama(void *library, const char *name, cria_sample_chain settings) {
    void *stages[] = {
        LLAMA(library, void *, "init_top_k", int32_t)((int32_t)settings.top_k),
        LLAMA(library, void *, "init_top_p", float, size_t)(settings.top_p, 0),
        LLAMA(library, void *, "init_min_p", float, size_t)(settings.min_p, 0),
        LLAMA(library, void *, "init_temp", float)(settings.temperature),
        LLAMA(library, void *, "init_dist", uint32_t)(1),
    };
    llama_job job = {library, LLAMA(library, void *, "chain_init", bool)(true)};
    for (size_t i = 0; i < CRIA_COUNT(stages); i++)
        LLAMA(library, void, "chain_add", void *, void *)(job.chain, stages[i]);
    report(name, sample_with_llama, &job);
    LLAMA(library, void, "free", void *)(job.chain);
}

/* ---- cria ---- */

typedef struct {
    cria_cpu_level level;
    void *scratch;
    cria_sample_row row;
} cria_job;

static void sample_with_cria(void *context, const float *logits, uint64_t key) {
    cria_job *job = context;
    job->row.mode = CRIA_SAMPLE_DRAW;
    job->row.key = key;
    cria_sample_result result;
    cria_cpu_sample(job->level, (cria_f32_span){logits, N_VOCAB}, &job->row, job->scratch, &result);
}

int main(int argc, char **argv) {
    static uint64_t allowed[N_VOCAB / 64];
    test_random random = {2};
    for (size_t i = 0; i < CRIA_COUNT(allowed); i++) allowed[i] = test_random_bits(&random);
    const cria_sample_chain usual = {
        {CRIA_SAMPLER_TOP_K, CRIA_SAMPLER_TOP_P, CRIA_SAMPLER_MIN_P, CRIA_SAMPLER_TEMPERATURE},
        4,
        .top_k = 40,
        .top_p = 0.95F,
        .min_p = 0.05F,
        .temperature = 0.8F};
    const struct {
        const char *name;
        cria_sample_row row;
    } tests[] = {
        {"default chain", {.chain = usual}},
        {"with a bias", {.chain = usual, .biases = {&(cria_bias){2, -INFINITY}, 1}}},
        {"with a mask that bans half", {.chain = usual, .allowed = allowed}},
        {"with 20 raw logprobs", {.chain = usual, .logprobs = CRIA_LOGPROBS_RAW, .n_top = 20}},
        {"top-p 0.95 alone", {.chain = {{CRIA_SAMPLER_TOP_P}, 1, .top_p = 0.95F}}},
        {"typical 0.95 alone", {.chain = {{CRIA_SAMPLER_TYPICAL}, 1, .typical_p = 0.95F}}},
        {"mirostat 2", {.chain.selector = CRIA_SELECT_MIROSTAT_2, .target = 10}},
        {"no sampler", {.key = 0}},
    };
    cria_job job = {.scratch = cria_calloc_aligned(cria_cpu_sample_scratch_bytes(N_VOCAB), 1)};
    CHECK_OK(cria_cpu_level_choose(&job.level, &err));
    printf("%-30s %10s %10s\n", cria_cpu_level_name(job.level), "peaked, us", "flat, us");
    for (size_t i = 0; i < CRIA_COUNT(tests); i++) {
        job.row = tests[i].row;
        report(tests[i].name, sample_with_cria, &job);
    }
    cria_free(job.scratch);
    if (argc < 2) return 0;

    void *library = dlopen(argv[1], RTLD_NOW);
    CHECK(library, "%s", dlerror());
    report_llama(library, "llama.cpp: default chain", usual);
    report_llama(library, "llama.cpp: top-p 0.95 alone", (cria_sample_chain){.top_p = 0.95F, .temperature = 1});
    return 0;
}

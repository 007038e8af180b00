/* gpu_agreement MODEL [SETTING=VALUE...]: runs two requests on the GPU, first alone and then together, with a drafter
 * and in other chunks. They must get the same bits both times, unless cuBLAS had a part, and results close to the
 * CPU's. Prints, as JSON, what it saw. The settings are those in read_settings. */
#include "base/plugin.h"
#include "emulation/machine.h"
#include "engine/engine.h"
#include "support/images.h"
#include "support/testing.h"
#include "support/transcript.h"

#include <math.h>
#include <stdio.h>

enum { N_JOBS = 2, LONG_PROMPT = 60, N_GENERATED = 10, N_DRAFTED = 3 }; /* So one crosses into a second page. */
enum { MAX_TOKENS = 256 };                                              /* Of a job with a picture. */

static cria_model_options placement;
static cria_engine_options together;
static double tolerance = 0.005;

static void read_settings(char **words) {
    static float shares[2];
    static cria_adapter adapter = {.scale = 1};
    for (; *words; words++) {
        char *name = *words, *value = strchr(name, '=');
        CHECK(value, "%s has no value", name);
        *value++ = '\0';
        if (strcmp(name, "quant") == 0)
            placement.quant = value;
        else if (strcmp(name, "ngl") == 0)
            placement.n_gpu_layers = strtoul(value, NULL, 10);
        else if (strcmp(name, "ncmoe") == 0)
            placement.n_cpu_moe = strtoul(value, NULL, 10);
        else if (strcmp(name, "first_share") == 0) {
            shares[0] = strtof(value, NULL), shares[1] = 1 - shares[0];
            placement.tensor_split = (cria_f32_span){shares, 2};
        } else if (strcmp(name, "adapter") == 0) {
            adapter.path = value;
            placement.adapters = (cria_adapter_span){&adapter, 1};
        } else if (strcmp(name, "picture") == 0) {
            setenv("TEST_PICTURES", value, 1);
            together.n_ctx = N_JOBS * MAX_TOKENS;
        } else if (strcmp(name, "cache") == 0)
            together.cache_type_k = together.cache_type_v = value;
        else if (strcmp(name, "drafter") == 0)
            together.draft_path = value;
        else if (strcmp(name, "spec_type") == 0)
            together.spec_type = value;
        else if (strcmp(name, "tolerance") == 0)
            tolerance = strtod(value, NULL);
        else
            CHECK(false, "%s is not a setting", name);
    }
}

typedef struct {
    cria_token tokens[MAX_TOKENS];
    cria_sampling sampling;
    cria_request_options options;
    transcript alone, mixed;
} job;

/* Puts it in the middle of the prompt. */
static void show_picture(job *j, const test_images *pictures) {
    cria_token_span shown = pictures->tokens[0];
    size_t len = j->options.prompt.len, at = len / 2;
    CHECK(len + shown.len + N_GENERATED <= MAX_TOKENS, "the picture takes %zu tokens", shown.len);
    memmove(j->tokens + at + shown.len, j->tokens + at, (len - at) * sizeof *j->tokens);
    memcpy(j->tokens + at, shown.data, shown.len * sizeof *j->tokens);
    j->options.prompt.len += shown.len;
    j->options.images = (cria_image_span){pictures->images, 1};
}

/* The first job repeats one token, so that n-grams have something to propose. Only the second has the adapter. */
static void choose_job(job *j, size_t index, const cria_model *model) {
    static const cria_bias favourite = {7, 30};
    static const float unapplied = 0;
    test_random random = {index};
    const cria_model_info *info = cria_model_describe(model);
    size_t len = index == 0 ? LONG_PROMPT : LONG_PROMPT / 3;
    size_t n_texts = model->vision ? model->vision->placeholder : info->n_vocab;
    for (size_t i = 0; i < len; i++) j->tokens[i] = test_random_below(&random, n_texts);
    cria_request_options_init(&j->options, sizeof j->options, model);
    j->options.prompt = (cria_token_span){j->tokens, len};
    if (index == 0) j->options.adapter_scales = (cria_f32_span){&unapplied, info->adapters.len};
    j->options.embed = !info->generates;
    j->options.max_tokens = info->generates ? N_GENERATED : 0;
    if (!info->generates) {
        if (j->options.pooling != CRIA_POOLING_RANK) j->options.pooling = CRIA_POOLING_NONE;
        return;
    }
    cria_sampling_init(&j->sampling, sizeof j->sampling, model);
    j->sampling.seed = 1;
    j->sampling.ignore_eos = true;
    j->sampling.repeat_penalty = index == 0 ? 1 : 1.2F;
    if (index == 0) {
        for (size_t i = len / 2; i < len; i++) j->tokens[i] = 7;
        j->sampling.logit_bias = (cria_bias_span){&favourite, 1};
    }
    j->options.sampling = &j->sampling;
    j->options.logits_from = 0;
}

static cria_engine *start(const cria_model *model, bool is_alone) {
    cria_engine_options options = together;
    if (is_alone) {
        options.n_ubatch = 512;
        options.spec_type = "none";
        options.draft_path = NULL;
    }
    cria_engine *engine;
    CHECK_OK(cria_engine_create_poisoned(model, &options, &engine, &err));
    return engine;
}

static int by_size(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Each row's error as a share of its size, of which the worst quarter is left out: rounding can make a router choose
 * another expert, and then a row is rightly different. */
static double usual_error(const cria_buffer *got, const cria_buffer *want, size_t n_rows) {
    CHECK(got->len == want->len && want->len > 0, "%zu bytes of results, not %zu", got->len, want->len);
    const float *x = (const float *)got->data, *y = (const float *)want->data;
    size_t width = want->len / sizeof(float) / n_rows;
    double errors[MAX_TOKENS];
    for (size_t row = 0; row < n_rows; row++) {
        double difference = 0, size = width < 8; /* A lone score can be near 0. */
        for (size_t i = row * width; i < (row + 1) * width; i++)
            difference += pow(x[i] - y[i], 2), size += pow(y[i], 2);
        errors[row] = sqrt(difference / size);
        CHECK(isfinite(errors[row]), "row %zu is not finite", row);
    }
    qsort(errors, n_rows, sizeof *errors, by_size);
    return errors[n_rows * 3 / 4];
}

/* The CPU reads what the GPU wrote as a prompt. */
static double error_against_cpu(cria_engine *cpu, const test_images *cpus_pictures, job *j, const transcript *on_gpu) {
    cria_request_options options = j->options;
    options.images.data = cpus_pictures->images;
    if (options.max_tokens) {
        CHECK(on_gpu->n_tokens[0] == N_GENERATED, "only %zu tokens came", on_gpu->n_tokens[0]);
        memcpy(j->tokens + options.prompt.len, on_gpu->tokens[0], N_GENERATED * sizeof(cria_token));
        options.prompt.len += N_GENERATED - 1;
        options.max_tokens = 1;
    }
    transcript on_cpu = transcript_run(cpu, &options);
    double error = usual_error(&on_gpu->rows, &on_cpu.rows,
                               options.embed && options.pooling == CRIA_POOLING_RANK ? 1 : options.prompt.len);
    transcript_deinit(&on_cpu);
    return error;
}

/* Only the emulation counts them. */
static bool has_replayed_no_graph(void) {
    const void *machine;
    return cria_plugin_load("cuda", "emulated_machine", &machine, NULL) == CRIA_OK &&
           ((const emulation *)machine)->n_replays == 0;
}

static const char *path;

TEST(the_gpu_agrees_with_itself_and_with_the_cpu) {
    cria_model *model, *on_cpu;
    CHECK_OK(cria_model_load(path, &placement, &model, &err));
    placement.n_gpu_layers = 0;
    CHECK_OK(cria_model_load(path, &placement, &on_cpu, &err));
    bool generates = cria_model_describe(model)->generates;
    cria_engine *alone = start(model, true), *mixing = start(model, !generates), *cpu = start(on_cpu, true);
    const char *device = cria_engine_describe(mixing)->device;
    CHECK(strstr(device, "GPU"), "the model runs on %s", device);

    test_images pictures = test_images_create(model), cpus_pictures = test_images_create(on_cpu);
    static job jobs[N_JOBS];
    cria_request *requests[N_JOBS];
    for (size_t i = 0; i < N_JOBS; i++) {
        choose_job(&jobs[i], i, model);
        if (i > 0 && pictures.len) show_picture(&jobs[i], &pictures);
        jobs[i].alone = transcript_run(alone, &jobs[i].options);
    }
    for (size_t i = 0; i < N_JOBS; i++) CHECK_OK(cria_request_submit(mixing, &jobs[i].options, &requests[i], &err));
    double error = 0;
    uint32_t n_drafted = 0, n_accepted = 0;
    for (job *j = jobs; j < jobs + N_JOBS; j++) {
        j->mixed = transcript_of(requests[j - jobs]);
        CHECK(j->mixed.error.status == CRIA_OK, "together: %s", j->mixed.error.message);
        CHECK(strstr(device, "cuBLAS") || transcript_agrees(&j->mixed, &j->alone), "request %d differs in company %s",
              (int)(j - jobs), j->alone.error.message);
        error = fmax(error, error_against_cpu(cpu, &cpus_pictures, j, &j->mixed));
        n_drafted += j->mixed.stats.n_drafted, n_accepted += j->mixed.stats.n_accepted;
        transcript_deinit(&j->alone);
        transcript_deinit(&j->mixed);
    }
    printf("{\"device\": \"%s\", \"error\": %.2g, \"drafted\": %u, \"accepted\": %u}\n", device, error, n_drafted,
           n_accepted);
    CHECK(error <= tolerance, "the results are %g from the CPU's", error);
    CHECK(n_drafted > 0 || !generates, "nothing was drafted");
    CHECK(!generates || strstr(device, "cuBLAS") || !has_replayed_no_graph(), "no step was replayed");
    test_images_destroy(&cpus_pictures);
    test_images_destroy(&pictures);
    cria_engine_destroy(cpu);
    cria_engine_destroy(mixing);
    cria_engine_destroy(alone);
    cria_model_destroy(on_cpu);
    cria_model_destroy(model);
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    path = argv[1];
    cria_model_options_init(&placement, sizeof placement);
    placement.n_gpu_layers = CRIA_UNLIMITED;
    cria_engine_options_init(&together, sizeof together);
    together.n_ctx = 256;
    together.n_sequences = N_JOBS;
    together.n_ubatch = 27;
    together.n_threads = placement.n_threads = 1;
    together.n_draft_min = together.n_draft_max = N_DRAFTED;
    read_settings(argv + 2);
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_gpu_agrees_with_itself_and_with_the_cpu)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

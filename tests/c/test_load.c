/* Loading as a library call: what it reports, cancelling it, and running out of memory in it. The Python tests check
 * what the models compute. */
#include "base/alloc.h"
#include "base/buffer.h"
#include "convert/convert.h"
#include "load/source.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* Experts and Llama 3's rope, so that its tensors are stacked, permuted, widened and made up. */
#define FOLDER "models--someone--Tiny-MoE/snapshots/0123"
enum { N_VOCAB = 8, WIDTH = 32, N_EXPERTS = 2, N_ROPE_FACTORS = 8 };

static const char CONFIG[] =
    "{\"model_type\": \"mixtral\", \"vocab_size\": 8, \"hidden_size\": 32, \"intermediate_size\": 32,"
    " \"num_hidden_layers\": 1, \"num_attention_heads\": 2, \"num_key_value_heads\": 2, \"num_local_experts\": 2,"
    " \"num_experts_per_tok\": 1, \"max_position_embeddings\": 128, \"rope_scaling\": {\"rope_type\": \"llama3\","
    " \"factor\": 8, \"low_freq_factor\": 1, \"high_freq_factor\": 4}}";
static const char TOKENIZER[] = "{\"model\": {\"type\": \"BPE\", \"vocab\": {\"a\": 0, \"b\": 1}, \"merges\": []}}";

static size_t n_stored_values;

static void list_tensor(cria_buffer *header, const char *name, size_t n_rows) {
    size_t begin = 2 * n_stored_values;
    n_stored_values += cria_max(n_rows, 1) * WIDTH;
    cria_buffer_printf(header, "%c\"model.%s.weight\": {\"dtype\": \"BF16\", \"shape\": [", begin ? ',' : '{', name);
    if (n_rows) cria_buffer_printf(header, "%zu, ", n_rows);
    cria_buffer_printf(header, "%d], \"data_offsets\": [%zu, %zu]}", WIDTH, begin, 2 * n_stored_values);
}

static void write_zero_weights(void) {
    static const char *const norms[] = {"norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"};
    cria_buffer header = {0}, file = {0};
    char name[64];
    n_stored_values = 0;
    list_tensor(&header, "embed_tokens", N_VOCAB);
    list_tensor(&header, "layers.0.block_sparse_moe.gate", N_EXPERTS);
    for (size_t i = 0; i < CRIA_COUNT(norms); i++) list_tensor(&header, norms[i], 0);
    for (const char *part = "qkvo"; *part; part++) {
        snprintf(name, sizeof name, "layers.0.self_attn.%c_proj", *part);
        list_tensor(&header, name, WIDTH);
    }
    for (int i = 0; i < 3 * N_EXPERTS; i++) {
        snprintf(name, sizeof name, "layers.0.block_sparse_moe.experts.%d.w%d", i / 3, i % 3 + 1);
        list_tensor(&header, name, WIDTH);
    }
    cria_buffer_append_byte(&header, '}');

    uint64_t header_bytes = header.len;
    cria_buffer_append(&file, (cria_str){(const char *)&header_bytes, sizeof header_bytes});
    cria_buffer_append(&file, cria_buffer_view(&header));
    for (size_t i = 0; i < 2 * n_stored_values; i++) cria_buffer_append_byte(&file, 0);
    test_write_file(FOLDER "/model.safetensors", cria_buffer_view(&file));
    cria_buffer_deinit(&header);
    cria_buffer_deinit(&file);
}

static int write_folder(void **state) {
    if (test_enter_scratch(state) || mkdir("models--someone--Tiny-MoE", 0700) ||
        mkdir("models--someone--Tiny-MoE/snapshots", 0700) || mkdir(FOLDER, 0700))
        return -1;
    test_write_file(FOLDER "/config.json", cria_str_of(CONFIG));
    test_write_file(FOLDER "/tokenizer.json", cria_str_of(TOKENIZER));
    test_write_file(FOLDER "/generation_config.json", cria_str_of("{\"temperature\": 0.5}"));
    write_zero_weights();
    return 0;
}

static cria_model_options options_with(const char *quant) {
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.quant = quant;
    options.n_threads = 2;
    return options;
}

TEST(two_models_describe_themselves) {
    cria_model *own, *quantised;
    cria_model_options options = options_with("q8_0");
    CHECK_OK(cria_model_load(FOLDER, NULL, &own, &err));
    CHECK_OK(cria_model_load(FOLDER "/", &options, &quantised, &err));

    const cria_model_info *info = cria_model_describe(own), *smaller = cria_model_describe(quantised);
    assert_string_equal(info->name, "Tiny-MoE");
    assert_string_equal(smaller->name, "Tiny-MoE");
    assert_string_equal(info->architecture, "llama");
    assert_string_equal(info->quant, "BF16");
    assert_string_equal(smaller->quant, "Q8_0");
    assert_int_equal(info->n_parameters, n_stored_values + N_ROPE_FACTORS);
    assert_int_equal(smaller->n_parameters, info->n_parameters);
    assert_true(smaller->size_bytes < info->size_bytes);
    assert_true(info->n_vocab == N_VOCAB && info->d_model == WIDTH && info->n_layers == 1 && info->n_ctx_train == 128);
    assert_true(info->generates && info->pooling == CRIA_POOLING_NONE);

    cria_sampling sampling;
    cria_sampling_init(&sampling, sizeof sampling, quantised);
    assert_true(sampling.temperature == 0.5F);
    cria_model_destroy(own);
    cria_model_destroy(quantised);
}

typedef struct {
    size_t n_reports, n_allowed;
    uint64_t done_bytes, total_bytes;
} progress_log;

static bool note_progress(void *user, const char *what, uint64_t done_bytes, uint64_t total_bytes) {
    progress_log *log = user;
    CHECK(*what && done_bytes >= log->done_bytes && done_bytes <= total_bytes, "progress went astray");
    log->done_bytes = done_bytes;
    log->total_bytes = total_bytes;
    return ++log->n_reports <= log->n_allowed;
}

TEST(progress_reaches_its_total_and_any_report_can_cancel) {
    progress_log log = {.n_allowed = SIZE_MAX};
    cria_model_options options = options_with(NULL);
    options.progress = (cria_progress){note_progress, &log};
    options.n_threads = 1; /* With more, the number of reports differs from one load to the next. */
    cria_model *model;
    CHECK_OK(cria_model_load(FOLDER, &options, &model, &err));
    cria_model_destroy(model);
    assert_true(log.total_bytes > 0 && log.done_bytes == log.total_bytes);

    for (size_t n_reports = log.n_reports, n = 0; n < n_reports; n++) {
        log = (progress_log){.n_allowed = n};
        CHECK_FAILS(cria_model_load(FOLDER, &options, &model, &err), CRIA_ERR_CANCELLED, "cancel");
        assert_null(model);
        assert_int_equal(log.n_reports, n + 1);
    }
}

static bool cut_weights_at_report(__attribute__((unused)) void *user, __attribute__((unused)) const char *what,
                                  __attribute__((unused)) uint64_t done, __attribute__((unused)) uint64_t total) {
    return truncate(FOLDER "/model.safetensors", 0) == 0;
}

TEST(a_file_that_changes_fails_a_load_by_name_and_spares_a_loaded_model) {
    cria_model *model;
    cria_model_options options = options_with(NULL);
    options.progress.report = cut_weights_at_report;
    options.n_threads = 1;
    CHECK_FAILS(cria_model_load(FOLDER, &options, &model, &err), CRIA_ERR_IO, "model.safetensors changed");
    write_zero_weights();

    /* Converted, the rope's factors are in the file, and each engine reads them for its graph. */
    cria_source source = {0};
    CHECK_OK(cria_source_open(&source, FOLDER, (cria_source_options){0}, &err));
    CHECK_OK(cria_convert(source.checkpoint, "model.gguf", (cria_convert_options){.n_threads = 1}, &err));
    cria_source_close(&source);
    CHECK_OK(cria_model_load("model.gguf", NULL, &model, &err));
    assert_int_equal(truncate("model.gguf", 0), 0);
    cria_engine *engine;
    CHECK_OK(cria_engine_create(model, NULL, &engine, &err));
    cria_engine_destroy(engine);
    cria_model_destroy(model);
}

TEST(any_allocation_may_fail) {
    cria_model_options options = options_with("Q4_0");
    cria_model *model;
    uint64_t before = cria_alloc_count();
    CHECK_OK(cria_model_load(FOLDER, &options, &model, &err));
    cria_model_destroy(model);

    for (uint64_t n_allocations = cria_alloc_count() - before, n = 0; n < n_allocations; n++) {
        cria_error err = {0};
        cria_alloc_fail_after(n);
        cria_status status = cria_model_load(FOLDER, &options, &model, &err);
        cria_alloc_stop_failing();
        CHECK(status == CRIA_ERR_NO_MEMORY && !model, "allocation %zu gave status %d, \"%s\"", (size_t)n, status,
              err.message);
    }
}

TEST(wrong_arguments_are_named) {
    cria_model *model;
    cria_model_options options = options_with("Q9");
    CHECK_FAILS(cria_model_load(FOLDER, &options, &model, &err), CRIA_ERR_INVALID, "Q9");
    CHECK_FAILS(cria_model_load(NULL, NULL, &model, &err), CRIA_ERR_INVALID, "no model");
    CHECK_FAILS(cria_model_load("absent.gguf", NULL, &model, &err), CRIA_ERR_NOT_FOUND, "absent.gguf");
}

TEST(a_value_past_a_limit_has_its_own_status) {
    cria_model *model;
    cria_engine *engine;
    cria_request *request;
    CHECK_OK(cria_model_load(FOLDER, NULL, &model, &err));
    cria_engine_options sizes;
    cria_engine_options_init(&sizes, sizeof sizes);
    sizes.n_sequences = 1025;
    CHECK_FAILS(cria_engine_create(model, &sizes, &engine, &err), CRIA_ERR_LIMIT, "1024");
    sizes.n_sequences = 0;
    CHECK_FAILS(cria_engine_create(model, &sizes, &engine, &err), CRIA_ERR_INVALID, "1024");
    sizes.n_sequences = 1;
    sizes.n_draft_max = 65;
    CHECK_FAILS(cria_engine_create(model, &sizes, &engine, &err), CRIA_ERR_LIMIT, "64");

    CHECK_OK(cria_engine_create(model, NULL, &engine, &err));
    cria_request_options options;
    cria_request_options_init(&options, sizeof options, model);
    options.prompt = (cria_token_span){&(cria_token){0}, 1};
    options.n_choices = 129;
    CHECK_FAILS(cria_request_submit(engine, &options, &request, &err), CRIA_ERR_LIMIT, "128");
    cria_sampling sampling;
    cria_sampling_init(&sampling, sizeof sampling, model);
    sampling.n_samplers = CRIA_MAX_SAMPLERS + 1;
    options.n_choices = 1;
    options.sampling = &sampling;
    CHECK_FAILS(cria_request_submit(engine, &options, &request, &err), CRIA_ERR_LIMIT, "16");
    cria_engine_destroy(engine);
    cria_model_destroy(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_models_describe_themselves),
        cmocka_unit_test(progress_reaches_its_total_and_any_report_can_cancel),
        cmocka_unit_test(a_file_that_changes_fails_a_load_by_name_and_spares_a_loaded_model),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(wrong_arguments_are_named),
        cmocka_unit_test(a_value_past_a_limit_has_its_own_status),
    };
    return cmocka_run_group_tests(tests, write_folder, test_leave_scratch);
}

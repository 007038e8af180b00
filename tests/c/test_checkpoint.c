/* What the Python tests cannot reach: every cut, many corruptions, failing allocations, and reads of part of a row. */
#include "convert/convert.h"
#include "format/mix.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <math.h>

enum { ROW_LEN = 2304 };

/* Two tensors, each of two rows of random weights. */
static cria_checkpoint small_checkpoint(size_t row_len) {
    static float values[2 * ROW_LEN];
    test_random random = {1};
    for (size_t i = 0; i < CRIA_COUNT(values); i++) values[i] = test_random_f32(&random);
    cria_checkpoint checkpoint = {0};
    cria_metadata_set_u32(&checkpoint.metadata, "count", 7);
    cria_metadata_set_array(&checkpoint.metadata, "words", CRIA_META_STRING, (cria_str[]){CRIA_STR("a"), CRIA_STR("")},
                            2);
    cria_metadata_set_array(&checkpoint.metadata, "reals", CRIA_META_F32, values, 3);
    cria_tensor tensor = {"blk.0.attn_v.weight", CRIA_TYPE_F32, 2, {row_len, 2, 1, 1}, .data = (const uint8_t *)values};
    CHECK_OK(cria_checkpoint_add(&checkpoint, tensor, &err));
    tensor.name = "other.weight";
    CHECK_OK(cria_checkpoint_add(&checkpoint, tensor, &err));
    return checkpoint;
}

static cria_buffer small_gguf(void) {
    cria_checkpoint checkpoint = small_checkpoint(8);
    cria_buffer bytes = {0};
    CHECK_OK(cria_convert(&checkpoint, "model.gguf", (cria_convert_options){.n_threads = 1}, &err));
    CHECK_OK(cria_file_read("model.gguf", SIZE_MAX, &bytes, &err));
    cria_checkpoint_close(&checkpoint);
    return bytes;
}

static cria_buffer small_safetensors(void) {
    cria_str header = CRIA_STR("{\"a\":{\"dtype\":\"BF16\",\"shape\":[2,4],\"data_offsets\":[0,16]},"
                               "\"b\":{\"dtype\":\"F32\",\"shape\":[4],\"data_offsets\":[16,32]}}");
    cria_buffer bytes = {0};
    cria_buffer_append(&bytes, (cria_str){(const char *)&header.len, sizeof header.len});
    cria_buffer_append(&bytes, header);
    cria_buffer_printf(&bytes, "%032d", 0);
    return bytes;
}

static const struct {
    cria_buffer (*make)(void);
    cria_status (*open)(cria_checkpoint *, const char *, cria_error *);
    const char *file, *path;
} FORMATS[] = {
    {small_gguf, cria_checkpoint_open_gguf, "model.gguf", "model.gguf"},
    {small_safetensors, cria_checkpoint_open_safetensors, "model.safetensors", "."},
};

/* Whatever opens must have all its tensors inside the file, and whatever does not must name the file. */
static cria_status open_bytes(size_t format, cria_str bytes) {
    test_write_file(FORMATS[format].file, bytes);
    cria_checkpoint checkpoint = {0};
    cria_error err = {0};
    cria_status status = FORMATS[format].open(&checkpoint, FORMATS[format].path, &err);
    CHECK(status == CRIA_OK || (err.status == status && strstr(err.message, FORMATS[format].file)), "%s", err.message);
    for (size_t i = 0; status == CRIA_OK && i < checkpoint.tensors.len; i++) {
        const cria_tensor *tensor = checkpoint.tensors.data[i];
        size_t offset = tensor->in_file.offset;
        CHECK(offset <= bytes.len && cria_tensor_bytes(tensor) <= bytes.len - offset, "%s is outside", tensor->name);
    }
    cria_checkpoint_close(&checkpoint);
    return status;
}

TEST(every_cut_is_refused) {
    for (size_t format = 0; format < CRIA_COUNT(FORMATS); format++) {
        cria_buffer bytes = FORMATS[format].make();
        for (size_t len = 0; len <= bytes.len; len++)
            CHECK(open_bytes(format, (cria_str){bytes.data, len}) == (len < bytes.len ? CRIA_ERR_CORRUPT : CRIA_OK),
                  "%s with %zu of %zu bytes", FORMATS[format].file, len, bytes.len);
        cria_buffer_deinit(&bytes);
    }
}

TEST(corruption_is_refused_or_harmless) {
    enum { N_ROUNDS = 3000 };
    static const char likely[] = "\0\1\2\x08\x09\x20\x7F\x80\xFF"
                                 "019-,";
    test_random random = {2};
    for (size_t format = 0; format < CRIA_COUNT(FORMATS); format++) {
        cria_buffer bytes = FORMATS[format].make();
        size_t n_refused = 0;
        for (int round = 0; round < N_ROUNDS; round++) {
            char *damaged = cria_strdup(cria_buffer_view(&bytes));
            for (int n = 0; n <= round % 3; n++)
                damaged[test_random_below(&random, bytes.len)] = likely[test_random_below(&random, sizeof likely)];
            n_refused += open_bytes(format, (cria_str){damaged, bytes.len}) != CRIA_OK;
            cria_free(damaged);
        }
        CHECK(n_refused > N_ROUNDS / 4 && n_refused < N_ROUNDS, "%zu were refused", n_refused);
        cria_buffer_deinit(&bytes);
    }
}

static cria_status open_and_convert(size_t format) {
    cria_checkpoint stored = {0}, quantised = {0};
    cria_status status = FORMATS[format].open(&stored, FORMATS[format].path, NULL);
    if (status == CRIA_OK) status = cria_checkpoint_quantise(&quantised, &stored, "Q8_0", NULL);
    if (status == CRIA_OK) status = cria_convert(&quantised, "/dev/null", (cria_convert_options){.n_threads = 2}, NULL);
    cria_checkpoint_close(&quantised);
    cria_checkpoint_close(&stored);
    return status;
}

TEST(any_allocation_may_fail) {
    for (size_t format = 0; format < CRIA_COUNT(FORMATS); format++) {
        cria_buffer bytes = FORMATS[format].make();
        test_write_file(FORMATS[format].file, cria_buffer_view(&bytes));
        cria_buffer_deinit(&bytes);
        uint64_t before = cria_alloc_count();
        assert_int_equal(open_and_convert(format), CRIA_OK);
        for (uint64_t n = cria_alloc_count() - before; n-- > 0;) {
            cria_alloc_fail_after(n);
            assert_int_equal(open_and_convert(format), CRIA_ERR_NO_MEMORY);
        }
    }
}

static bool cancel(__attribute__((unused)) void *user, __attribute__((unused)) const char *what, uint64_t done_bytes,
                   uint64_t total_bytes) {
    return done_bytes < total_bytes;
}

TEST(a_cancelled_conversion_leaves_nothing) {
    cria_checkpoint checkpoint = small_checkpoint(8);
    cria_convert_options options = {.progress = {.report = cancel}};
    CHECK_FAILS(cria_convert(&checkpoint, "cancelled.gguf", options, &err), CRIA_ERR_CANCELLED, "cancelled");
    assert_false(cria_path_exists("cancelled.gguf"));
    cria_checkpoint_close(&checkpoint);
}

/* Through two encodings, of which the first has the longer blocks. */
TEST(any_part_of_a_row_equals_that_part_of_the_whole) {
    cria_checkpoint original = small_checkpoint(ROW_LEN), once = {0}, twice = {0};
    CHECK_OK(cria_checkpoint_quantise(&once, &original, "Q6_K", &err));
    CHECK_OK(cria_checkpoint_quantise(&twice, &once, "Q8_0", &err));
    static float whole[ROW_LEN], part[ROW_LEN];
    const cria_tensor *tensor = twice.tensors.data[1];
    cria_tensor_decode(tensor, 1, 0, ROW_LEN, whole);
    cria_tensor_decode(original.tensors.data[1], 1, 0, ROW_LEN, part);
    for (size_t i = 0; i < ROW_LEN; i++) CHECK(fabsf(whole[i] - part[i]) < 0.04F, "value %zu is far off", i);
    for (size_t first = 0; first < ROW_LEN; first += 3 * 32)
        for (size_t len = 32; first + len <= ROW_LEN; len += 11 * 32) {
            cria_tensor_decode(tensor, 1, first, len, part);
            assert_memory_equal(part, whole + first, len * sizeof *part);
        }
    cria_checkpoint_close(&twice);
    cria_checkpoint_close(&once);
    cria_checkpoint_close(&original);
}

/* Under the sanitizers this also shows that no float, however odd, is converted to an integer that cannot hold it. */
TEST(encoders_take_any_bits_and_hide_no_broken_weight) {
    static const cria_type types[] = {CRIA_TYPE_Q4_0, CRIA_TYPE_Q5_0, CRIA_TYPE_Q5_1, CRIA_TYPE_Q8_0,
                                      CRIA_TYPE_Q4_K, CRIA_TYPE_Q5_K, CRIA_TYPE_Q6_K};
    test_random random = {3};
    for (int exponent = -155; exponent <= 130; exponent++)
        for (size_t t = 0; t < CRIA_COUNT(types); t++) {
            float values[256], decoded[256];
            uint8_t blocks[sizeof values];
            for (size_t i = 0; i < 256; i++) values[i] = ldexpf(test_random_f32(&random), exponent);
            cria_type_encode(types[t], values, 256, blocks);
            cria_type_decode(types[t], blocks, 256, decoded);
            for (size_t i = 0; i < 256; i++) {
                bool close = fabs((double)decoded[i] - values[i]) <= ldexp(0.25, exponent) + 2e-4;
                CHECK(close || (exponent > 15 && !isfinite(decoded[i])), "%s made %g of %g",
                      cria_type_describe(types[t])->name, decoded[i], values[i]);
            }
        }
}

TEST(getters_refuse_the_wrong_kind_by_name) {
    cria_checkpoint checkpoint = small_checkpoint(8);
    cria_metadata *metadata = &checkpoint.metadata;
    uint32_t count = 1;
    float real;
    CHECK_OK(cria_metadata_u32(metadata, "absent", &count, &err));
    CHECK_OK(cria_metadata_f32(metadata, "count", &real, &err));
    assert_true(count == 1 && real == 7);
    CHECK_FAILS(cria_metadata_f32(metadata, "reals", &real, &err), CRIA_ERR_CORRUPT, "reals must be a finite number");
    CHECK_FAILS(cria_metadata_string(metadata, "count", &(cria_str){0}, &err), CRIA_ERR_CORRUPT, "but is 7 (u32)");
    cria_metadata_set(metadata, (cria_meta_entry){"count", CRIA_META_I64, .len = 1, .data = &(int64_t){-1}});
    CHECK_FAILS(cria_metadata_u32(metadata, "count", &count, &err), CRIA_ERR_CORRUPT, "but is -1");
    cria_metadata_set_f32(metadata, "count", NAN);
    CHECK_FAILS(cria_metadata_f32(metadata, "count", &real, &err), CRIA_ERR_CORRUPT, "nan");
    assert_int_equal(metadata->entries.len, 3);
    cria_checkpoint_close(&checkpoint);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_cut_is_refused),
        cmocka_unit_test(corruption_is_refused_or_harmless),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(a_cancelled_conversion_leaves_nothing),
        cmocka_unit_test(any_part_of_a_row_equals_that_part_of_the_whole),
        cmocka_unit_test(encoders_take_any_bits_and_hide_no_broken_weight),
        cmocka_unit_test(getters_refuse_the_wrong_kind_by_name),
    };
    return cmocka_run_group_tests(tests, test_enter_scratch, test_leave_scratch);
}

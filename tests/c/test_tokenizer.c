/* What the Python tests cannot reach: failing allocations, damaged files, and the limits on work. */
#include "support/testing.h"

#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/tokenizer.h"

#include <stdio.h>
#include <unistd.h>

/* With ' for ", which keeps them readable. */
static const char *const samples[] = {
    "{'added_tokens': [{'id': 6, 'content': '<s>', 'special': true, 'lstrip': true}, "
    "                  {'id': 7, 'content': 'é', 'normalized': true, 'single_word': true}],"
    " 'normalizer': {'type': 'NFKC'},"
    " 'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': ["
    "     {'type': 'Split', 'pattern': {'Regex': '\\\\s?[\\\\p{L}]+'}, 'behavior': 'Isolated'}, {'type': "
    "'ByteLevel'}]},"
    " 'post_processor': {'type': 'RobertaProcessing', 'cls': ['<s>', 6], 'sep': ['<s>', 6]},"
    " 'model': {'vocab': {'a': 0, 'b': 1, 'Ġ': 2, 'ab': 3, 'Ġab': 4, '\\n': 5}, 'merges': ['a b', ['Ġ', 'ab']]}}",

    "{'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'Prepend', 'prepend': '▁'},"
    "     {'type': 'Replace', 'pattern': {'String': ' '}, 'content': '▁'}]},"
    " 'model': {'unk_token': '?', 'byte_fallback': true, 'merges': ['a b', '▁ ab'],"
    "           'vocab': {'?': 0, '<0xFF>': 1, 'a': 2, 'b': 3, '▁': 4, 'ab': 5, '▁ab': 6}}}",

    "{'normalizer': {'type': 'Precompiled', 'precompiled_charsmap': 'DAAAAACAAQBhDQAAAAAAgGIA'},"
    " 'pre_tokenizer': {'type': 'Metaspace', 'replacement': '▁'},"
    " 'model': {'unk_id': 0, 'vocab': [['?', 0], ['a', -1.5], ['b', -2e0], ['▁', -1], ['▁ab', -3.1]]}}",

    "{'normalizer': {'type': 'BertNormalizer'}, 'pre_tokenizer': {'type': 'BertPreTokenizer'},"
    " 'model': {'type': 'WordPiece', 'unk_token': '?', 'continuing_subword_prefix': '##',"
    "           'vocab': {'?': 0, 'a': 1, '##b': 2, 'ab': 3}}}",
};

static const cria_str text = CRIA_STR("abab ab <s>e\xCC\x87\xCC\xA3 \xC3\xA9 \xFF日本 Ab");
static char folder[] = "/tmp/cria-tokenizer-XXXXXX", path[sizeof folder + sizeof "/tokenizer.json"];

static void write_sample(cria_str sample) {
    unlink(path); /* Truncating makes some file systems wait for the disk. */
    FILE *file = fopen(path, "w");
    CHECK(file, "cannot write %s", path);
    for (size_t i = 0; i < sample.len; i++) fputc(sample.data[i] == '\'' ? '"' : sample.data[i], file);
    fclose(file);
}

typedef struct {
    cria_metadata metadata;
    cria_tokenizer *tokenizer;
    cria_token_array tokens;
    cria_buffer decoded;
} trip;

static void trip_deinit(trip *t) {
    cria_metadata_deinit(&t->metadata);
    cria_tokenizer_destroy(t->tokenizer);
    cria_free(t->tokens.data);
    cria_buffer_deinit(&t->decoded);
}

static cria_status load(trip *t, bool keeps_pipeline, cria_error *err) {
    CRIA_TRY(cria_tokenizer_import(folder, 0, &t->metadata, err));
    if (!keeps_pipeline) {
        cria_metadata_set_string(&t->metadata, CRIA_KEY_PIPELINE, cria_str_of(""));
        cria_metadata_set_string(&t->metadata, "tokenizer.ggml.pre", cria_str_of("qwen2"));
        if (t->metadata.failed) return cria_no_memory(err);
    }
    return cria_tokenizer_create(&t->metadata, &t->tokenizer, err);
}

static cria_status round_trip(trip *t, bool keeps_pipeline, cria_error *err) {
    static const uint8_t is_quoted[64] = {[2] = 1, [3] = 1, [12] = 1};
    CRIA_TRY(load(t, keeps_pipeline, err));
    cria_encode_input input = {text, CRIA_ADD_SPECIAL | CRIA_PARSE_SPECIAL, is_quoted};
    CRIA_TRY(cria_tokenizer_encode(t->tokenizer, input, &t->tokens, err));
    return cria_tokenizer_decode(t->tokenizer, (cria_token_span){t->tokens.data, t->tokens.len}, &t->decoded, err);
}

static void fail_each_allocation(bool keeps_pipeline) {
    trip expected = {0};
    uint64_t before = cria_alloc_count();
    CHECK_OK(round_trip(&expected, keeps_pipeline, &err));
    for (uint64_t n = cria_alloc_count() - before; n-- > 0;) {
        trip got = {0};
        cria_alloc_fail_after(n);
        cria_status status = round_trip(&got, keeps_pipeline, NULL);
        cria_alloc_stop_failing();
        /* A pattern that could not be compiled to machine code still runs. */
        bool is_same =
            status == CRIA_OK && cria_str_equal(cria_buffer_view(&got.decoded), cria_buffer_view(&expected.decoded));
        CHECK(status == CRIA_ERR_NO_MEMORY || is_same, "allocation %d gave status %d", (int)n, status);
        trip_deinit(&got);
    }
    trip_deinit(&expected);
}

TEST(any_allocation_may_fail) {
    for (size_t i = 0; i < CRIA_COUNT(samples); i++) {
        write_sample(cria_str_of(samples[i]));
        fail_each_allocation(true);
        fail_each_allocation(false);
    }
}

TEST(a_damaged_file_works_or_is_refused_with_a_message) {
    static const char symbols[] = "'{}[],:\\-.0199eaA/ ";
    test_random random = {1};
    size_t n_working = 0, n_rounds = 6000;
    for (size_t round = 0; round < n_rounds; round++) {
        char sample[1024];
        size_t len = (size_t)snprintf(sample, sizeof sample, "%s", samples[round % CRIA_COUNT(samples)]);
        for (size_t n = 1 + test_random_below(&random, 2); n > 0; n--)
            sample[test_random_below(&random, len)] = symbols[test_random_below(&random, sizeof symbols)];
        write_sample((cria_str){sample, round % 11 ? len : test_random_below(&random, len)});
        trip t = {0};
        cria_error err = {0};
        cria_status status = round_trip(&t, round % 3, &err);
        CHECK(status == CRIA_OK || (status == err.status && status != CRIA_ERR_NO_MEMORY && *err.message),
              "round %zu gave status %d: %s", round, status, err.message);
        n_working += status == CRIA_OK;
        trip_deinit(&t);
    }
    CHECK(n_working > n_rounds / 20, "only %zu files got as far as encoding", n_working);
}

static void check_refuses_text(const char *sample, cria_str refused, const char *words) {
    trip t = {0};
    write_sample(cria_str_of(sample));
    CHECK_OK(load(&t, true, &err));
    CHECK_FAILS(cria_tokenizer_encode(t.tokenizer, (cria_encode_input){.text = refused}, &t.tokens, &err),
                CRIA_ERR_LIMIT, words);
    CHECK(t.tokens.len == 0, "a failure left %zu tokens", t.tokens.len);
    trip_deinit(&t);
}

#define ONE_TOKEN "'model': {'vocab': {'a': 0}, 'merges': []}"
#define TENFOLD "{'type': 'Replace', 'pattern': {'String': 'a'}, 'content': 'aaaaaaaaaa'}"

TEST(work_is_limited) {
    cria_str run = cria_str_of("aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!");
    check_refuses_text("{'pre_tokenizer': {'type': 'Split', 'pattern': {'Regex': '(a|aa)+$'}}, " ONE_TOKEN "}", run,
                       "backtracks");
    check_refuses_text("{'normalizer': {'type': 'Sequence', 'normalizers': [" TENFOLD "," TENFOLD "]}, " ONE_TOKEN "}",
                       run, "grows");
    /* The length is refused before any byte is read. */
    check_refuses_text("{" ONE_TOKEN "}", (cria_str){"", CRIA_MAX_TEXT_BYTES + 1}, "at most");
}

TEST(decoding_refuses_an_id_outside_the_vocabulary) {
    trip t = {0};
    write_sample(cria_str_of("{" ONE_TOKEN "}"));
    CHECK_OK(load(&t, true, &err));
    cria_token_span tokens = {(cria_token[]){0, 1}, 2};
    CHECK_FAILS(cria_tokenizer_decode(t.tokenizer, tokens, &t.decoded, &err), CRIA_ERR_INVALID, "token 1 has id 1");
    trip_deinit(&t);
}

int main(void) {
    if (!mkdtemp(folder)) return 1;
    snprintf(path, sizeof path, "%s/tokenizer.json", folder);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(a_damaged_file_works_or_is_refused_with_a_message),
        cmocka_unit_test(work_is_limited),
        cmocka_unit_test(decoding_refuses_an_id_outside_the_vocabulary),
    };
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(path);
    rmdir(folder);
    return n_failed;
}

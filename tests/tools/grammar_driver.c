/* grammar_driver PATH: loads the tokenizer of a GGUF file or a folder, and answers each line of JSON on standard input
 * with one on standard output. A request gives a grammar and what to do with it:
 *
 *   "gbnf": TEXT, "triggers": [[KIND, TOKEN or TEXT]]   or   "schema": TEXT, "options": {...}
 *   "after": MARKUP              with "gbnf": free text and this marker come first
 *   "inputs": [TEXT or [ids]]    follows each under the masks; answers "yes", "so far" or "no"
 *   "unmasked": true             follows the inputs by accept alone, which is much cheaper
 *   "walks": N, "seed": N        draws N outputs under the masks
 *   "audit": N                   at every Nth token, checks each bit of the mask against accept, and rolls back
 *   "starve": true               first repeats the request with each allocation failing in turn */
#include "base/json.h"
#include "format/checkpoint.h"
#include "load/loaded.h"
#include "support/driver.h"
#include "support/testing.h"
#include "text/grammar/grammar.h"
#include "text/grammar/matcher.h"
#include "text/grammar/trie.h"

#include <stdio.h>
#include <time.h>

enum { MAX_WALK_LEN = 400 };

static cria_model model;
static size_t n_vocab;
static cria_token end_token;
static cria_token_array ascii_tokens, closing_tokens;
static json_t *logged;

typedef struct {
    const json_t *request;
    cria_grammar *grammar;
    cria_matcher *matcher;
    test_random random;
    size_t n_masks;
    double mask_ms;
    cria_error err;
} job;

/* Unlike the wall clock, it does not count the turns of other programs. */
static double cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static size_t count_of(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

/* ---- Grammars ---- */

static cria_status compile_with_options(job *j, cria_str text, const json_t *given) {
    cria_schema_options options = {
        .relaxed = json_object_get(given, "relaxed"),
        .raw_string_until = cria_json_str(json_object_get(given, "raw_string_until")),
        .string_delimiter = cria_json_str(json_object_get(given, "string_delimiter")),
        .any_order = json_object_get(given, "any_order"),
        .bare_keys = json_object_get(given, "bare_keys"),
        .compact = json_object_get(given, "compact"),
    };
    json_t *schema;
    CRIA_TRY(cria_json_parse(text, &schema, &j->err));
    cria_rules *rules;
    cria_status status = cria_rules_create(model.vocabulary, &rules, &j->err);
    if (status == CRIA_OK)
        status = cria_rules_finish(rules, cria_rule_schema(rules, schema, options), &j->grammar, &j->err);
    cria_rules_destroy(rules);
    json_decref(schema);
    return status;
}

static cria_status compile_after(job *j, cria_str marker, cria_str gbnf) {
    cria_rules *rules;
    CRIA_TRY(cria_rules_create(model.vocabulary, &rules, &j->err));
    cria_rule root = CRIA_SEQUENCE(rules, cria_rule_text_without(rules, (cria_str_span){&marker, 1}),
                                   cria_rule_markup(rules, marker), cria_rule_gbnf(rules, gbnf));
    cria_status status = cria_rules_finish(rules, root, &j->grammar, &j->err);
    cria_rules_destroy(rules);
    return status;
}

static cria_status compile(job *j) {
    cria_str gbnf = cria_json_str(json_object_get(j->request, "gbnf"));
    json_t *schema = json_object_get(j->request, "schema"), *options = json_object_get(j->request, "options");
    json_t *given = json_object_get(j->request, "triggers");
    cria_str marker = cria_json_str(json_object_get(j->request, "after"));
    if (marker.len > 0) return compile_after(j, marker, gbnf);
    if (options) return compile_with_options(j, cria_json_str(schema), options);
    if (schema) return cria_grammar_from_schema(&model, cria_json_str(schema), &j->grammar, &j->err);
    if (!given) return cria_grammar_from_gbnf(&model, gbnf, &j->grammar, &j->err);

    cria_trigger triggers[8];
    size_t n_triggers = cria_min(json_array_size(given), CRIA_COUNT(triggers));
    for (size_t i = 0; i < n_triggers; i++) {
        json_t *kind = json_array_get(json_array_get(given, i), 0),
               *value = json_array_get(json_array_get(given, i), 1);
        triggers[i] = (cria_trigger){json_integer_value(kind), json_integer_value(value), cria_json_str(value)};
    }
    return cria_grammar_from_lazy_gbnf(&model, gbnf, (cria_trigger_span){triggers, n_triggers}, &j->grammar, &j->err);
}

/* ---- Masks ---- */

static bool allows(const uint64_t *mask, cria_token token) {
    return !mask || cria_mask_allows(mask, token);
}

static void audit(job *j, const uint64_t *mask) {
    uint64_t *copy = cria_memdup(mask, cria_ceil_div(n_vocab, 64), sizeof *mask);
    for (cria_token token = 0; token < n_vocab; token++) {
        bool accepted = cria_matcher_accept(j->matcher, token, NULL) == CRIA_OK;
        require(accepted == allows(copy, token), "the mask and accept disagree");
        cria_matcher_rollback(j->matcher, accepted);
    }
    cria_free(copy);
}

static cria_status next_mask(job *j, const uint64_t **mask) {
    double start_ms = cpu_ms();
    CRIA_TRY(cria_matcher_mask(j->matcher, mask, &j->err));
    j->mask_ms += cpu_ms() - start_ms;
    size_t period = count_of(j->request, "audit"), n_earlier = j->n_masks++;
    if (!period || n_earlier % period != 0 || !*mask) return CRIA_OK;
    audit(j, *mask);
    return cria_matcher_mask(j->matcher, mask, &j->err);
}

static cria_status restart(job *j) {
    cria_matcher_destroy(j->matcher);
    return cria_matcher_create(j->grammar, &j->matcher, &j->err);
}

/* ---- Following an input ---- */

/* Now and then takes some tokens back and gives them again, as a rejected draft does. */
static cria_status step_back(job *j, cria_token_span done) {
    if (!count_of(j->request, "audit") || test_random_below(&j->random, 4) != 0) return CRIA_OK;
    size_t n_tokens = test_random_below(&j->random, cria_min(done.len, CRIA_MATCHER_MAX_ROLLBACK) + 1);
    cria_matcher_rollback(j->matcher, n_tokens);
    for (size_t i = done.len - n_tokens; i < done.len; i++)
        CRIA_TRY(cria_matcher_accept(j->matcher, done.data[i], &j->err));
    return CRIA_OK;
}

static cria_status follow_tokens(job *j, cria_token_span tokens, json_t *results) {
    CRIA_TRY(restart(j));
    const uint64_t *mask;
    size_t len = 0;
    for (;; len++) {
        CRIA_TRY(next_mask(j, &mask));
        if (len == tokens.len || !allows(mask, tokens.data[len])) break;
        CRIA_TRY(cria_matcher_accept(j->matcher, tokens.data[len], &j->err));
        CRIA_TRY(step_back(j, (cria_token_span){tokens.data, len + 1}));
    }
    json_array_append_new(results, json_string(len < tokens.len ? "no" : allows(mask, end_token) ? "yes" : "so far"));
    return CRIA_OK;
}

static cria_status accept_tokens(job *j, cria_token_span tokens, json_t *results) {
    CRIA_TRY(restart(j));
    cria_status status = CRIA_OK;
    size_t len = 0;
    for (; len <= tokens.len && status == CRIA_OK; len++)
        status = cria_matcher_accept(j->matcher, len < tokens.len ? tokens.data[len] : end_token, &j->err);
    if (status != CRIA_OK && status != CRIA_ERR_INVALID) return status;
    json_array_append_new(results, json_string(status == CRIA_OK ? "yes" : len > tokens.len ? "so far" : "no"));
    return CRIA_OK;
}

static cria_status follow(job *j, const json_t *input, json_t *results) {
    cria_token_array tokens = {0};
    cria_encode_input text = {.text = cria_json_str(input), .flags = CRIA_PARSE_SPECIAL};
    cria_status status = cria_tokenizer_encode(model.tokenizer, text, &tokens, &j->err);
    for (size_t i = 0; i < json_array_size(input); i++)
        if (!cria_array_push(&tokens, json_integer_value(json_array_get(input, i)))) status = cria_no_memory(&j->err);
    cria_token_span span = {tokens.data, tokens.len};
    if (status == CRIA_OK)
        status = (json_object_get(j->request, "unmasked") ? accept_tokens : follow_tokens)(j, span, results);
    cria_free(tokens.data);
    return status;
}

/* ---- Random walks ---- */

/* An allowed token from a random place on. Without a list, from the whole vocabulary. */
static cria_token draw_among(job *j, const uint64_t *mask, const cria_token_array *list) {
    size_t len = list ? list->len : n_vocab, start = 0;
    for (size_t i = 0; i < 200 + len; i++) {
        start = i < 200 ? test_random_below(&j->random, len) : (start + 1) % len;
        cria_token token = list ? list->data[start] : start;
        if (allows(mask, token)) return token;
    }
    return CRIA_NO_TOKEN;
}

/* Favours punctuation, or a walk would seldom leave its first string. */
static cria_token draw(job *j, const uint64_t *mask) {
    uint32_t choice = test_random_below(&j->random, 10);
    if (choice < 3 && allows(mask, end_token)) return end_token;
    cria_token token = choice < 3 ? draw_among(j, mask, &closing_tokens) : CRIA_NO_TOKEN;
    if (token == CRIA_NO_TOKEN && choice < 7) token = draw_among(j, mask, &ascii_tokens);
    return token == CRIA_NO_TOKEN ? draw_among(j, mask, NULL) : token;
}

/* Appends the output, if it ends in time. */
static cria_status walk(job *j, cria_buffer *text, json_t *outputs) {
    CRIA_TRY(restart(j));
    for (size_t len = 0; len < MAX_WALK_LEN; len++) {
        const uint64_t *mask;
        CRIA_TRY(next_mask(j, &mask));
        cria_token token = draw(j, mask);
        require(token != CRIA_NO_TOKEN, "a walk came to a dead end");
        CRIA_TRY(cria_matcher_accept(j->matcher, token, &j->err));
        if (cria_tokenizer_ends_generation(model.tokenizer, token)) {
            if (text->failed) return cria_no_memory(&j->err);
            json_t *output = json_stringn(cria_buffer_view(text).data, text->len);
            require(json_array_append_new(outputs, output) == 0, "an output is not UTF-8");
            break;
        }
        cria_buffer_append(text, cria_tokenizer_bytes(model.tokenizer, token));
    }
    return CRIA_OK;
}

/* ---- Requests ---- */

static json_t *answer(const json_t *request) {
    job j = {.request = request, .random = {count_of(request, "seed")}};
    json_t *results = json_array(), *outputs = json_array(), *inputs = json_object_get(request, "inputs");
    logged = json_array();
    double start_ms = cpu_ms();
    cria_status status = compile(&j);
    double compile_ms = cpu_ms() - start_ms;
    for (size_t i = 0; i < json_array_size(inputs) && status == CRIA_OK; i++)
        status = follow(&j, json_array_get(inputs, i), results);
    for (size_t i = 0; i < count_of(request, "walks") && status == CRIA_OK; i++) {
        cria_buffer text = {0};
        status = walk(&j, &text, outputs);
        cria_buffer_deinit(&text);
    }
    cria_grammar_destroy(j.grammar);
    cria_matcher_destroy(j.matcher);
    return json_pack("{si ss so so so sf sf sI}", "status", status, "error", status == CRIA_OK ? "" : j.err.message,
                     "results", results, "outputs", outputs, "logged", logged, "compile_ms", compile_ms, "mask_ms",
                     j.mask_ms, "n_masks", (json_int_t)j.n_masks);
}

static void starve(const json_t *request) {
    json_t *fed = answer(request);
    uint64_t before = cria_alloc_count();
    json_decref(answer(request));
    for (uint64_t n = cria_alloc_count() - before; n-- > 0;) {
        cria_alloc_fail_after(n);
        json_t *starved = answer(request);
        cria_alloc_stop_failing();
        require(count_of(starved, "status") == CRIA_ERR_NO_MEMORY ||
                    json_equal(json_object_get(starved, "results"), json_object_get(fed, "results")),
                "a failed allocation changed the answer");
        json_decref(starved);
    }
    json_decref(fed);
}

static void keep_log_line(void *user, cria_log_level level, const char *line) {
    (void)user, (void)level;
    json_array_append_new(logged, json_string(line));
}

static void load(const char *path, cria_checkpoint *file) {
    cria_error err = {0};
    cria_status status = cria_path_is_folder(path) ? cria_tokenizer_import(path, 0, &file->metadata, &err)
                                                   : cria_checkpoint_open_gguf(file, path, &err);
    const cria_tries *tries;
    require(status == CRIA_OK && cria_tokenizer_create(&file->metadata, &model.tokenizer, &err) == CRIA_OK &&
                cria_vocabulary_create(model.tokenizer, &model.vocabulary, &err) == CRIA_OK &&
                cria_vocabulary_tries(model.vocabulary, &tries, &err) == CRIA_OK,
            err.message);
    n_vocab = cria_tokenizer_n_vocab(model.tokenizer);
    end_token = cria_tokenizer_special(model.tokenizer, CRIA_SPECIAL_EOS);
    require(end_token != CRIA_NO_TOKEN, "the tokenizer has no EOS");
    for (cria_token token = 0; token < n_vocab; token++) {
        cria_str text = cria_tokenizer_bytes(model.tokenizer, token);
        if (text.len != 1 || text.data[0] <= 0) continue;
        require(cria_array_push(&ascii_tokens, token), "out of memory");
        if (strchr("\",]}@", text.data[0])) require(cria_array_push(&closing_tokens, token), "out of memory");
    }
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    cria_checkpoint file = {0};
    load(argv[1], &file);
    cria_log_set_callback(keep_log_line, NULL);
    for (json_t *request; (request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL));
         json_decref(request)) {
        if (json_object_get(request, "starve")) starve(request);
        json_t *reply = answer(request);
        json_dumpf(reply, stdout, JSON_COMPACT);
        putchar('\n');
        fflush(stdout);
        json_decref(reply);
    }
    cria_vocabulary_destroy(model.vocabulary);
    cria_tokenizer_destroy(model.tokenizer);
    cria_checkpoint_close(&file);
    return 0;
}

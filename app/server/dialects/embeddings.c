/* Embeddings in OpenAI's and llama.cpp's shapes, and reranking in Jina's, Cohere's and TEI's. */
#include "server/dialects/embeddings.h"

#include "base/alloc.h"
#include "base/norm.h"
#include "server/dialects/handlers.h"
#include "server/output.h"
#include "server/truncation.h"

#include <microhttpd.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_INPUTS = 2048, MAX_NUMBERS = 1 << 24, MAX_QUERIES_BYTES = 8 << 20, MAX_IN_FLIGHT = 64 };

typedef struct {
    exchange *x;
    const char *key; /* The field that holds the texts. */
    prompt_list prompts;
    CRIA_ARRAY(uint32_t) second_segments; /* Only for reranking. */
    cria_pooling pooling;
    uint32_t norm, max_width;
    bool is_base64, is_query_too_long;
    json_t *vectors; /* For each prompt, an array of its vectors. */
    size_t n_tokens;
} job;

static void deinit_job(job *j) {
    prompt_list_deinit(&j->prompts);
    cria_free(j->second_segments.data);
    json_decref(j->vectors);
}

static json_t *numbers_json(const job *j, const float *numbers, size_t len) {
    if (!j->is_base64) {
        json_t *array = json_array();
        for (size_t i = 0; i < len; i++) add_item(&array, json_real(numbers[i]));
        return array;
    }
    uint8_t *text = cria_malloc(cria_ceil_div(len * sizeof(float), 3) + 1, 4);
    json_t *string =
        text ? json_stringn((char *)text, EVP_EncodeBlock(text, (const uint8_t *)numbers, (int)(len * sizeof(float))))
             : NULL;
    cria_free(text);
    return string;
}

static cria_status collect(job *j, cria_request *request, size_t n_tokens) {
    cria_error *err = &j->x->error;
    const cria_event *event;
    for (cria_status status; (status = exchange_poll(j->x, request, &event)) != CRIA_DONE;)
        if (status != CRIA_OK && status != CRIA_TIMEOUT) return status;
    json_t *rows = json_array();
    if (json_array_append_new(j->vectors, rows) != 0) return cria_no_memory(err);
    for (uint32_t row = 0; row < (j->pooling == CRIA_POOLING_NONE ? n_tokens : 1); row++) {
        cria_f32_span vector;
        CRIA_TRY(cria_request_embedding(request, row, &vector, err));
        size_t len = cria_min(vector.len, j->max_width);
        float *copy = cria_memdup(vector.data, len, sizeof *copy);
        if (!copy) return cria_no_memory(err);
        cria_normalise(copy, len, j->norm);
        int failed = json_array_append_new(rows, numbers_json(j, copy, len));
        cria_free(copy);
        if (failed) return cria_no_memory(err);
    }
    j->n_tokens += n_tokens;
    return CRIA_OK;
}

static cria_status submit(job *j, size_t index, cria_request **out) {
    cria_request_options options;
    cria_request_options_init(&options, sizeof options, j->x->served->model);
    options.prompt = (cria_token_span){j->prompts.data[index].data, j->prompts.data[index].len};
    options.images = prompt_list_images(&j->prompts, index);
    options.embed = true;
    options.max_tokens = 0;
    options.pooling = j->pooling;
    if (j->second_segments.len) options.second_segment = j->second_segments.data[index];
    cria_status status = exchange_submit(j->x, options, out);
    /* These are llama-server's words, which its clients may look for. */
    if (status == CRIA_ERR_CONTEXT_FULL) cria_error_prefix(&j->x->error, "the input is too large to process");
    if (status == CRIA_ERR_CONTEXT_FULL && j->is_query_too_long)
        cria_error_prefix(&j->x->error, "query");
    else if (status == CRIA_ERR_CONTEXT_FULL || status == CRIA_ERR_INVALID)
        cria_error_prefix(&j->x->error, "%s[%zu]", j->key, index);
    return status;
}

static cria_status check_size(const job *j) {
    size_t n_vectors = 0;
    for (size_t i = 0; i < j->prompts.len; i++)
        n_vectors += j->pooling == CRIA_POOLING_NONE ? j->prompts.data[i].len : 1;
    if (n_vectors * j->max_width <= MAX_NUMBERS) return CRIA_OK;
    return cria_fail(&j->x->error, CRIA_ERR_LIMIT,
                     "the response would hold %zu numbers; the limit is %d, so send less at a time",
                     n_vectors * j->max_width, MAX_NUMBERS);
}

/* Submits the prompts in groups, so that short ones share steps and other clients get a turn. */
static cria_status run_job(job *j, const char *kept_keys) {
    exchange *x = j->x;
    CRIA_TRY(exchange_finish_reading(x));
    CRIA_TRY(check_size(j));
    exchange_accept(x, kept_keys);
    j->vectors = json_array();
    for (size_t first = 0; first < j->prompts.len && x->error.status == CRIA_OK; first += MAX_IN_FLIGHT) {
        cria_request *requests[MAX_IN_FLIGHT];
        size_t n = 0;
        while (n < MAX_IN_FLIGHT && first + n < j->prompts.len && submit(j, first + n, &requests[n]) == CRIA_OK) n++;
        for (size_t i = 0; i < n && x->error.status == CRIA_OK; i++)
            collect(j, requests[i], j->prompts.data[first + i].len);
        for (size_t i = 0; i < n; i++) cria_request_cancel(requests[i]);
        for (size_t i = 0; i < n; i++) cria_request_destroy(requests[i]);
    }
    return x->error.status;
}

static json_t *first_vector(const job *j, size_t index) {
    return json_array_get(json_array_get(j->vectors, index), 0);
}

static json_t *list_json(const job *j, const char *key, json_t *items) {
    json_t *usage = OBJECT(PAIR("prompt_tokens", j->n_tokens), PAIR("total_tokens", j->n_tokens));
    return OBJECT(PAIR("object", "list"), PAIR("model", exchange_model_name(j->x)), PAIR(key, items),
                  PAIR("usage", usage));
}

/* Jina and Cohere also take a text as {"text": ...}. Gives that string, or else the value itself. */
static json_t *unwrapped(fields in, const char *name, json_t *value) {
    json_t *text = json_object_get(value, "text");
    if (json_object_get(value, "image"))
        field_fail(in, name, "has an image, and only its text would be read");
    else if (json_is_object(value) && !json_is_string(text) && !json_object_get(value, "prompt_string"))
        field_fail(in, name, "must have a string under \"text\"");
    return json_is_string(text) ? text : value;
}

/* In place, for a field of one text or many. */
static void unwrap_texts(fields in, const char *key) {
    json_t *given = field_any(in, key);
    if (json_is_object(given)) put_member(in, in.object, key, json_incref(unwrapped(in, key, given)));
    given = field_any(in, key);
    for (size_t i = 0; i < json_array_size(given); i++) {
        if (!json_is_object(json_array_get(given, i))) continue;
        char name[48];
        snprintf(name, sizeof name, "%s[%zu]", key, i);
        json_array_set(given, i, unwrapped(in, name, json_array_get(given, i)));
    }
}

/* ---- Embeddings ---- */

static cria_status read_texts(job *j) {
    exchange *x = j->x;
    j->key = field_any(x->in, "content") ? "content" : "input";
    truncation cut = read_truncation(x);
    unwrap_texts(x->in, j->key);
    CRIA_TRY(read_prompts(x, j->key, MAX_INPUTS, &j->prompts));
    cria_token_span frame;
    CRIA_TRY(cria_tokenize(x->served->model, cria_str_of(""), CRIA_ADD_SPECIAL, &frame, &x->error));
    for (size_t i = 0; i < j->prompts.len; i++) truncate_text(cut, frame, &j->prompts.data[i]);
    cria_free(frame.data);
    return CRIA_OK;
}

static cria_status read_embedding_job(job *j, bool is_native) {
    exchange *x = j->x;
    const model_settings *settings = x->served->settings;
    CRIA_TRY(exchange_become_job(x));
    j->pooling = settings->has_pooling ? settings->pooling : exchange_model_info(x)->pooling;
    if (j->pooling == CRIA_POOLING_NONE && !is_native)
        return cria_fail(
            &x->error, CRIA_ERR_INVALID,
            "the model names no way to pool its vectors into one; start the server with --pooling mean, cls or last");
    j->norm = settings->norm;
    field_count_or(x->in, "embd_normalize", CRIA_UNLIMITED, &j->norm);
    if (j->pooling == CRIA_POOLING_NONE || j->pooling == CRIA_POOLING_RANK) j->norm = CRIA_UNLIMITED;
    uint32_t width = j->max_width = exchange_model_info(x)->d_embedding;
    field_count(x->in, "dimensions", &j->max_width);
    if (j->max_width == 0 || j->max_width > width) field_fail(x->in, "dimensions", "must be from 1 to %u", width);
    cria_str format = field_text(x->in, "encoding_format");
    j->is_base64 = cria_str_is(format, "base64");
    if (format.len && !j->is_base64 && !cria_str_is(format, "float"))
        field_fail(x->in, "encoding_format", "must be float or base64");
    return read_texts(j);
}

static cria_status embed(exchange *x, bool is_native) {
    job j = {.x = x};
    if (read_embedding_job(&j, is_native) == CRIA_OK && run_job(&j, "") == CRIA_OK) {
        json_t *items = json_array();
        for (size_t i = 0; i < j.prompts.len; i++) {
            json_t *embedding = json_incref(is_native ? json_array_get(j.vectors, i) : first_vector(&j, i));
            add_item(&items, OBJECT(PAIR_IF(!is_native, "object", "embedding"), PAIR("index", i),
                                    PAIR("embedding", embedding)));
        }
        send_json(x, is_native ? items : list_json(&j, "data", items));
    }
    deinit_job(&j);
    return x->error.status;
}

cria_status embed_inputs(exchange *x, json_t **vectors, size_t *n_tokens) {
    job j = {.x = x};
    *vectors = json_array();
    if (read_embedding_job(&j, false) == CRIA_OK && run_job(&j, "") == CRIA_OK)
        for (size_t i = 0; i < j.prompts.len; i++) add_item(vectors, json_incref(first_vector(&j, i)));
    *n_tokens = j.n_tokens;
    deinit_job(&j);
    return x->error.status;
}

cria_status handle_embeddings(exchange *x) {
    return embed(x, field_any(x->in, "content") != NULL);
}

cria_status handle_native_embeddings(exchange *x) {
    return embed(x, true);
}

/* ---- Reranking ---- */

typedef struct {
    double score;
    int index;
} ranked;

static int best_first(const void *left, const void *right) {
    const ranked *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score) : a->index - b->index;
}

static cria_status add_pair(job *j, cria_str query, const json_t *document) {
    exchange *x = j->x;
    if (!json_is_string(document))
        return cria_fail(&x->error, CRIA_ERR_INVALID, "%s[%zu] must be a string", j->key, j->prompts.len);
    cria_token_array *tokens = prompt_list_add(x, &j->prompts);
    if (!tokens || !cria_array_push(&j->second_segments, 0)) return cria_no_memory(&x->error);
    cria_token_span pair;
    CRIA_TRY(cria_tokenize_pair(x->served->model, query, cria_json_str(document), &pair,
                                &j->second_segments.data[j->prompts.len - 1], &x->error));
    append_tokens(x, pair, tokens);
    cria_free(pair.data);
    return x->error.status;
}

static cria_status add_pairs(job *j, cria_str query, const json_t *documents, truncation cut) {
    exchange *x = j->x;
    cria_str empty = cria_str_of("");
    cria_token_span frame = {0}, with_query = {0};
    uint32_t unused;
    if (cria_tokenize_pair(x->served->model, empty, empty, &frame, &unused, &x->error) == CRIA_OK)
        cria_tokenize_pair(x->served->model, query, empty, &with_query, &unused, &x->error);
    uint32_t n_ctx = exchange_engine_info(x)->n_ctx_per_sequence;
    j->is_query_too_long = with_query.len >= n_ctx;
    for (size_t i = 0; i < json_array_size(documents) && x->error.status == CRIA_OK; i++) {
        if (add_pair(j, query, json_array_get(documents, i)) != CRIA_OK) break;
        size_t n_cut = truncate_pair(cut, frame, with_query, &j->prompts.data[i]);
        if (j->second_segments.data[i] != CRIA_UNLIMITED) j->second_segments.data[i] -= (uint32_t)n_cut;
        /* Every pair repeats the query, so stop at the first that will be refused. */
        if (j->prompts.data[i].len > n_ctx) break;
    }
    cria_free(frame.data);
    cria_free(with_query.data);
    return x->error.status;
}

static cria_status read_pairs(job *j) {
    exchange *x = j->x;
    if (exchange_model_info(x)->pooling != CRIA_POOLING_RANK)
        return exchange_refuse(x, MHD_HTTP_NOT_IMPLEMENTED, "this model has no head for ranking; load a reranker");
    CRIA_TRY(exchange_become_job(x));
    const json_t *documents = field_array(x->in, j->key);
    unwrap_texts(x->in, "query");
    cria_str query = field_text(x->in, "query");
    if (query.len == 0) field_fail(x->in, "query", "is required");
    if (json_array_size(documents) == 0 || json_array_size(documents) > MAX_INPUTS)
        field_fail(x->in, j->key, "must hold from 1 to %d strings", MAX_INPUTS);
    if (query.len * json_array_size(documents) > MAX_QUERIES_BYTES)
        field_fail(x->in, "query", "is read with each document, which adds up to more than the limit of %d MiB",
                   MAX_QUERIES_BYTES >> 20);
    unwrap_texts(x->in, j->key);
    truncation cut = read_truncation(x);
    CRIA_TRY(x->error.status);
    return add_pairs(j, query, documents, cut);
}

/* `text` is borrowed, and NULL if it is not to be returned. */
static json_t *result_json(ranked r, json_t *text, bool is_tei) {
    if (is_tei) return OBJECT(PAIR("index", r.index), PAIR("score", r.score), PAIR_IF(text, "text", json_incref(text)));
    return OBJECT(PAIR("index", r.index), PAIR("relevance_score", r.score),
                  PAIR_IF(text, "document", OBJECT(PAIR("text", json_incref(text)))));
}

cria_status handle_rerank(exchange *x) {
    bool is_tei = field_any(x->in, "texts") != NULL, returns_text = false;
    uint32_t top_n = MAX_INPUTS;
    field_count(x->in, "top_n", &top_n);
    field_bool(x->in, "return_text", &returns_text);
    field_bool(x->in, "return_documents", &returns_text);
    const char *key = is_tei ? "texts" : "documents";
    job j = {.x = x, .key = key, .pooling = CRIA_POOLING_RANK, .norm = CRIA_UNLIMITED, .max_width = 1};
    if (read_pairs(&j) == CRIA_OK && run_job(&j, returns_text ? key : "") == CRIA_OK) {
        ranked order[MAX_INPUTS];
        for (size_t i = 0; i < j.prompts.len; i++)
            order[i] = (ranked){json_number_value(json_array_get(first_vector(&j, i), 0)), (int)i};
        qsort(order, j.prompts.len, sizeof *order, best_first);
        json_t *results = json_array(), *texts = field_any(x->in, key);
        for (const ranked *r = order; r < order + cria_min(j.prompts.len, top_n); r++)
            add_item(&results, result_json(*r, json_array_get(texts, r->index), is_tei));
        send_json(x, is_tei ? results : list_json(&j, "results", results));
    }
    deinit_job(&j);
    return x->error.status;
}

/* embed_ids MODEL hidden|scores SECOND_SEGMENT N_UBATCH N_THREADS ID...
 * Writes raw floats to stdout: the last hidden state of every position, or a reranker's scores. The cache is F32. */
#include "cria.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_ID = 6, MAX_IDS = 512 };

static cria_error err;

static void check(cria_status status) {
    if (status == CRIA_OK) return;
    fprintf(stderr, "%s\n", err.message);
    exit(1);
}

static uint32_t number(const char *text) {
    return (uint32_t)strtoul(text, NULL, 10);
}

static void embed(cria_engine *engine, const cria_request_options *options) {
    cria_request *request;
    check(cria_request_submit(engine, options, &request, &err));
    const cria_event *event;
    for (cria_status status; (status = cria_request_poll(request, -1, &event, &err)) != CRIA_DONE;) check(status);
    size_t n_rows = options->pooling == CRIA_POOLING_NONE ? options->prompt.len : 1;
    for (uint32_t i = 0; i < n_rows; i++) {
        cria_f32_span row;
        check(cria_request_embedding(request, i, &row, &err));
        fwrite(row.data, sizeof *row.data, row.len, stdout);
    }
    cria_request_destroy(request);
}

int main(int argc, char **argv) {
    if (argc <= FIRST_ID || argc > FIRST_ID + MAX_IDS) return 2;
    cria_token ids[MAX_IDS];
    for (int i = FIRST_ID; i < argc; i++) ids[i - FIRST_ID] = number(argv[i]);

    cria_model *model;
    check(cria_model_load(argv[1], NULL, &model, &err));
    cria_engine_options sizes;
    cria_engine_options_init(&sizes, sizeof sizes);
    sizes.n_ubatch = number(argv[4]);
    sizes.n_threads = number(argv[5]);
    sizes.cache_type_k = sizes.cache_type_v = "f32";
    cria_engine *engine;
    check(cria_engine_create(model, &sizes, &engine, &err));

    cria_request_options options;
    cria_request_options_init(&options, sizeof options, model);
    options.prompt = (cria_token_span){ids, (size_t)(argc - FIRST_ID)};
    options.max_tokens = 0;
    options.embed = true;
    options.pooling = strcmp(argv[2], "scores") == 0 ? CRIA_POOLING_RANK : CRIA_POOLING_NONE;
    if (number(argv[3])) options.second_segment = number(argv[3]);
    embed(engine, &options);

    cria_engine_destroy(engine);
    cria_model_destroy(model);
    return 0;
}

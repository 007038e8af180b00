/* sampled_logits MODEL CACHE_TYPE ID...
 * Samples a few tokens after the prompt, and writes the raw logits of every position to stdout. It needs only the
 * library, so it is easy to build for another CPU. */
#include "support/testing.h"

#include <stdio.h>

enum { FIRST_ID = 3, MAX_IDS = 512, N_SAMPLED = 4 };

static void run(cria_engine *engine, const cria_request_options *options) {
    cria_request *request;
    CHECK_OK(cria_request_submit(engine, options, &request, &err));
    const cria_event *event;
    for (cria_status status; (status = cria_request_poll(request, -1, &event, NULL)) != CRIA_DONE;)
        CHECK(status == CRIA_OK, "the request failed with status %d", status);
    for (uint32_t position = 0; position < options->prompt.len + N_SAMPLED - 1; position++) {
        cria_f32_span row;
        CHECK_OK(cria_request_logits(request, position, &row, &err));
        fwrite(row.data, sizeof *row.data, row.len, stdout);
    }
    cria_request_destroy(request);
}

int main(int argc, char **argv) {
    if (argc <= FIRST_ID || argc > FIRST_ID + MAX_IDS) return 2;
    cria_token ids[MAX_IDS];
    for (int i = FIRST_ID; i < argc; i++) ids[i - FIRST_ID] = (cria_token)strtoul(argv[i], NULL, 10);

    cria_model *model;
    CHECK_OK(cria_model_load(argv[1], NULL, &model, &err));
    cria_engine_options sizes;
    cria_engine_options_init(&sizes, sizeof sizes);
    sizes.cache_type_k = sizes.cache_type_v = argv[2];
    sizes.n_threads = 1;
    cria_engine *engine;
    CHECK_OK(cria_engine_create(model, &sizes, &engine, &err));
    fputs(cria_engine_describe(engine)->device, stderr);

    cria_request_options options;
    cria_request_options_init(&options, sizeof options, model);
    options.prompt = (cria_token_span){ids, (size_t)(argc - FIRST_ID)};
    options.max_tokens = N_SAMPLED;
    options.logits_from = 0;
    cria_sampling sampling;
    cria_sampling_init(&sampling, sizeof sampling, model);
    sampling.seed = 1;
    sampling.ignore_eos = true;
    options.sampling = &sampling;
    run(engine, &options);

    cria_engine_destroy(engine);
    cria_model_destroy(model);
    return 0;
}

/* The C side of python_speed.py: batch_speed MODEL N_SEQUENCES N_TOKENS PROMPT...
 * Prints the seconds that the prompts take as one batch, then a line of token ids for each. */
#include "cria.h"

#include "base/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PROMPTS = 256, MAX_TOKENS = 1024, FIRST_PROMPT = 4 };

static cria_status submit(const cria_model *model, cria_engine *engine, const char *prompt, uint32_t n_tokens,
                          cria_request **out, cria_error *err) {
    cria_sampling sampling;
    cria_sampling_init(&sampling, sizeof sampling, model);
    sampling.seed = 1;
    sampling.ignore_eos = true;
    cria_request_options options;
    cria_request_options_init(&options, sizeof options, model);
    options.sampling = &sampling;
    options.max_tokens = n_tokens;
    options.group = 1;
    cria_status status =
        cria_tokenize(model, (cria_str){prompt, strlen(prompt)}, CRIA_ADD_SPECIAL, &options.prompt, err);
    if (status == CRIA_OK) status = cria_request_submit(engine, &options, out, err);
    cria_free(options.prompt.data);
    return status;
}

static bool collect(cria_request *request, cria_token *tokens, cria_error *err) {
    const cria_event *event;
    cria_status status;
    while ((status = cria_request_poll(request, -1, &event, err)) == CRIA_OK)
        if (event->kind == CRIA_EVENT_TOKEN) *tokens++ = event->token;
    return status == CRIA_DONE;
}

int main(int argc, char **argv) {
    static cria_request *requests[MAX_PROMPTS];
    static cria_token tokens[MAX_PROMPTS][MAX_TOKENS];
    int n_prompts = argc - FIRST_PROMPT;
    uint32_t n_tokens = n_prompts > 0 ? strtoul(argv[3], NULL, 10) : 0;
    if (n_prompts < 1 || n_prompts > MAX_PROMPTS || n_tokens > MAX_TOKENS) {
        fputs("usage: batch_speed MODEL N_SEQUENCES N_TOKENS PROMPT...\n", stderr);
        return 2;
    }
    cria_engine_options options;
    cria_engine_options_init(&options, sizeof options);
    options.n_sequences = strtoul(argv[2], NULL, 10);
    options.spec_type = "none";
    cria_error err;
    cria_model *model = NULL;
    cria_engine *engine = NULL;
    bool ok = cria_model_load(argv[1], NULL, &model, &err) == CRIA_OK &&
              cria_engine_create(model, &options, &engine, &err) == CRIA_OK;

    double begin_ms = cria_now_ms();
    for (int i = 0; ok && i < n_prompts; i++)
        ok = submit(model, engine, argv[FIRST_PROMPT + i], n_tokens, &requests[i], &err) == CRIA_OK;
    for (int i = 0; ok && i < n_prompts; i++) ok = collect(requests[i], tokens[i], &err);
    if (ok) printf("%f\n", (cria_now_ms() - begin_ms) / 1000);
    for (int i = 0; ok && i < n_prompts; i++)
        for (uint32_t n = 0; n < n_tokens; n++) printf("%u%c", tokens[i][n], n + 1 < n_tokens ? ' ' : '\n');

    if (!ok) fprintf(stderr, "%s\n", err.message);
    for (int i = 0; i < n_prompts; i++) cria_request_destroy(requests[i]);
    cria_engine_destroy(engine);
    cria_model_destroy(model);
    return !ok;
}

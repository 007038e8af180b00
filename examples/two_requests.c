/* Streams two answers at once. Run: two_requests MODEL */
#include <cria.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    const char *prompts[2] = {"The capital of France is", "def fibonacci(n):"};
    cria_error err = {.message = "usage: two_requests MODEL"};
    cria_model *model = NULL;
    cria_engine *engine = NULL;
    cria_request *requests[2] = {NULL, NULL};
    bool ok = argc == 2 && cria_model_load(argv[1], NULL, &model, &err) == CRIA_OK &&
              cria_engine_create(model, NULL, &engine, &err) == CRIA_OK;

    for (int i = 0; ok && i < 2; i++) {
        cria_request_options options;
        cria_request_options_init(&options, sizeof options, model);
        options.max_tokens = 16;
        cria_str text = {prompts[i], strlen(prompts[i])};
        ok = cria_tokenize(model, text, CRIA_ADD_SPECIAL, &options.prompt, &err) == CRIA_OK &&
             cria_request_submit(engine, &options, &requests[i], &err) == CRIA_OK;
        cria_free(options.prompt.data);
    }

    for (int i = 0, n_finished = 0; ok && n_finished < 2; i = 1 - i) {
        const cria_event *event;
        cria_status status = cria_request_poll(requests[i], 10, &event, &err);
        ok = status == CRIA_OK || status == CRIA_TIMEOUT || status == CRIA_DONE;
        if (status != CRIA_OK) continue;
        if (event->text.len) printf("%d: %.*s\n", i, (int)event->text.len, event->text.data);
        n_finished += event->kind == CRIA_EVENT_FINISH;
    }

    if (!ok) fprintf(stderr, "%s\n", err.message);
    cria_request_destroy(requests[0]);
    cria_request_destroy(requests[1]);
    cria_engine_destroy(engine);
    cria_model_destroy(model);
    return !ok;
}

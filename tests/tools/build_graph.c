/* build_graph PATH: builds a model's graph without loading its weights, and prints how many parameters it has. */
#include "load/source.h"
#include "model/model.h"

#include <stdio.h>

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    cria_source source = {0};
    cria_graph *graph = NULL;
    cria_error err;
    cria_status status = cria_source_open(&source, argv[1], (cria_source_options){0}, &err);
    if (status == CRIA_OK) status = cria_model_build_graph(source.checkpoint, &graph, &err);
    if (status == CRIA_OK)
        printf("%zu\n", cria_checkpoint_measure(source.checkpoint).n_values);
    else
        fprintf(stderr, "%s\n", err.message);
    cria_graph_destroy(graph);
    cria_source_close(&source);
    return status != CRIA_OK;
}

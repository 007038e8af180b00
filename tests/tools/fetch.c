/* fetch NAME [vocab]: finds a model as -hf does, without loading it, and prints its path and the type to load it as. */
#include "hub/hub.h"

#include <stdio.h>

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    cria_hub_model model;
    cria_error err;
    if (cria_hub_fetch(argv[1], (cria_hub_options){.vocab_only = argc > 2}, &model, &err) != CRIA_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    printf("%s\n%s\n", model.path, model.quant);
    return 0;
}

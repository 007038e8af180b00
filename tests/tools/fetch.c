/* fetch NAME [vocab | drafter | RANGE_BYTES]: finds a model as -hf does, without loading it, and prints its path and
 * the type to load it as. */
#include "hub/hub.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    const char *option = argc > 2 ? argv[2] : "";
    cria_hub_options options = {.vocab_only = strcmp(option, "vocab") == 0,
                                .wants_drafter = strcmp(option, "drafter") == 0,
                                .takes_any = true,
                                .range_bytes = strtoull(option, NULL, 10)};
    cria_hub_model model;
    cria_error err;
    if (cria_hub_fetch(argv[1], options, &model, &err) != CRIA_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    printf("%s\n%s\n", model.path, model.quant);
    return 0;
}

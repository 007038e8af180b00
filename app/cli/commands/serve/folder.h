/* folder.h: the models under --models-dir. */
#pragma once

#include "hub/catalog.h"

/* Adds each GGUF file, named without its ending, and each folder that holds one model, with its projector and its
 * drafter. Other folders are searched too, and their names begin those of their models. */
cria_status cli_list_folder(cria_catalog *catalog, const char *folder, cria_error *err);

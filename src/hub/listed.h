/* listed.h: what the sources of a catalog use to fill it. */
#pragma once

#include "hub/catalog.h"

#include <sys/stat.h>

/* Text that lives as long as the catalog. When memory runs out it is empty, and the next append fails. */
const char *cria_catalog_keep(cria_catalog *catalog, const char *format, ...) CRIA_PRINTF(2);
/* Takes over the model's JSON, even if it fails. */
cria_status cria_catalog_append(cria_catalog *catalog, cria_listed_model model, cria_error *err);
/* One model that cannot be read must not hide the others: this notes any failure but a lack of memory. */
cria_status cria_catalog_pass_over(cria_catalog *catalog, cria_status status, const cria_error *cause, cria_error *err);

/* Adds one of its files to its size and its time. */
void cria_listed_count(cria_listed_model *model, const struct stat *file);
/* Does that for the files that it would be loaded from. */
void cria_listed_count_all(cria_listed_model *model);
/* From the path, sizes and times of the same files. */
void cria_listed_take_digest(cria_listed_model *model);
void cria_listed_set_digest(cria_listed_model *model, cria_str content);

/* listing.h: asking the hub what a repository holds. */
#pragma once

#include "hub/cache.h"
#include "hub/http.h"

/* The latest commit of the main branch. The caller releases out->files, also after a failure. */
cria_status cria_revision_fetch(cria_http *http, const cria_repository *repository, cria_revision *out,
                                cria_error *err);

/* download.h: bringing one file of a revision into its snapshot. It appears there only once its size and its hash are
 * right. An interrupted download keeps its bytes for the next try, unless the disk is full. */
#pragma once

#include "hub/cache.h"
#include "hub/http.h"

typedef struct {
    const cria_repository *repository;
    const cria_revision *revision;
    cria_http *http; /* NULL: only what the cache already holds will do. */
    bool recheck;    /* Hash files that are already there, and replace damaged ones. */
    cria_progress progress;
    uint64_t range_bytes; /* As in cria_hub_options. */
} cria_download;

/* CRIA_ERR_NOT_FOUND if the revision has no such file, or if it takes a download and there is no `http`. */
cria_status cria_download_file(const cria_download *download, const char *name, cria_error *err);

/* As the revision lists it; 0 if it has no such file. */
uint64_t cria_download_size(const cria_download *download, const char *name);
/* True if the snapshot holds the file. */
bool cria_download_is_done(const cria_download *download, const char *name);
/* Extends `start`, which holds the file's first bytes, to `len` of them or all that it has. No hash vouches for them.
 */
cria_status cria_download_start(const cria_download *download, const char *name, size_t len, cria_buffer *start,
                                cria_error *err);

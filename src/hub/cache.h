/* cache.h: one repository's part of the hub cache. The layout is huggingface_hub's:
 *
 *     models--OWNER--NAME/refs/main              the commit, as text
 *                         trees/COMMIT.json      its files, with their sizes and hashes
 *                         snapshots/COMMIT/FILE  a link to the blob
 *                         blobs/HASH             the content; HASH.incomplete while it arrives
 *                         cria/MIX.gguf          cria's own: see load/kept.h
 *     .locks/models--OWNER--NAME/HASH.lock       held by whoever writes that blob */
#pragma once

#include "hub/path.h"

/* The parts of a path are limited so that it always fits. */
enum { CRIA_HUB_MAX_ROOT_BYTES = 2048, CRIA_HUB_MAX_NAME_BYTES = 200, CRIA_HUB_MAX_FILE_NAME_BYTES = 1024 };

cria_path cria_hub_root(void);
/* The folder for what is cria's alone. Touches no file, and fails if the environment names none. */
cria_status cria_find_own_cache(cria_path *out, cria_error *err);

typedef struct {
    char name[CRIA_HUB_MAX_NAME_BYTES]; /* owner/repo */
    cria_path folder, locks, token;
} cria_repository;

/* Checks the name and finds the cache. Touches no file. */
cria_status cria_repository_init(cria_repository *repository, cria_str name, cria_error *err);
/* Also takes a name without an owner, such as gpt2, under which other programs cache the hub's oldest models. */
cria_status cria_repository_init_cached(cria_repository *repository, cria_str name, cria_error *err);

/* A commit and its files. Zeroed means unknown; json_decref(files) releases one. */
typedef struct {
    char commit[41];
    json_t *files;   /* As in trees/COMMIT.json: by name, "size", "blob_id" and, if it is large, "lfs_sha256". */
    bool is_partial; /* Only what the snapshot happens to hold, without hashes. */
} cria_revision;

bool cria_is_hex(cria_str text, size_t n_digits);
/* True for a relative path that stays inside its folder. */
bool cria_is_safe_file_name(cria_str name);

cria_path cria_snapshot_path(const cria_repository *repository, const cria_revision *revision, const char *file);

/* Leaves the revision unknown if the cache has none. */
cria_status cria_revision_load(const cria_repository *repository, cria_revision *out, cria_error *err);
/* Makes it the one that later runs load. */
cria_status cria_revision_save(const cria_repository *repository, const cria_revision *revision, cria_error *err);

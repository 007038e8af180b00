#include "hub/hub.h"

#include "base/log.h"
#include "base/span.h"
#include "format/gguf.h"
#include "hub/choice.h"
#include "hub/download.h"
#include "hub/listing.h"
#include "hub/preview.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <strings.h>

typedef struct {
    cria_repository repository;
    const char *quant; /* May be empty. */
    cria_hub_options options;
    cria_hub_model *out;
} fetch;

/* ---- Which files hold the weights. Their names are the keys of an object, in order. ---- */

static cria_status add_name(json_t *names, const char *name, cria_error *err) {
    return name && json_object_set_nocheck(names, name, json_true()) == 0 ? CRIA_OK : cria_no_memory(err);
}

static cria_status list_parts(const char *first_part, json_t *names, cria_error *err) {
    cria_arena arena = {0};
    cria_status status = add_name(names, first_part, err);
    for (uint32_t number = 2; status == CRIA_OK && number <= cria_gguf_part_of(first_part).count; number++)
        status = add_name(names, cria_gguf_part_path(&arena, first_part, number), err);
    cria_arena_deinit(&arena);
    return status;
}

static cria_status list_shards(const cria_download *download, json_t *names, cria_error *err) {
    if (json_object_get(download->revision->files, CRIA_HUB_WEIGHTS)) return add_name(names, CRIA_HUB_WEIGHTS, err);
    CRIA_TRY(cria_download_file(download, CRIA_HUB_WEIGHT_INDEX, err));
    json_t *index, *shard;
    cria_path path = cria_snapshot_path(download->repository, download->revision, CRIA_HUB_WEIGHT_INDEX);
    CRIA_TRY(cria_json_read_file(path.text, &index, err));
    cria_status status = CRIA_OK;
    const char *tensor;
    json_object_foreach(json_object_get(index, "weight_map"), tensor, shard) {
        if (status == CRIA_OK) status = add_name(names, cria_json_str(shard).data, err);
    }
    json_decref(index);
    return status;
}

/* ---- Gathering ---- */

static cria_status gather_settings(const cria_download *download, cria_error *err) {
    const char *name;
    const json_t *entry;
    json_object_foreach(download->revision->files, name, entry) {
        if (cria_hub_is_setting(name)) CRIA_TRY(cria_download_file(download, name, err));
    }
    return CRIA_OK;
}

/* Those of a GGUF file, or of the folder if that is NULL. */
static cria_status gather_weights(const cria_download *download, const char *gguf, cria_hub_options options,
                                  cria_error *err) {
    json_t *names = json_object(), *unused;
    cria_status status = gguf ? list_parts(gguf, names, err) : list_shards(download, names, err);
    if (status == CRIA_OK && download->http && !options.takes_any)
        status = cria_hub_preview(download, gguf, names, options, err);
    const char *name;
    json_object_foreach(names, name, unused) {
        if (status == CRIA_OK) status = cria_download_file(download, name, err);
    }
    json_decref(names);
    return status;
}

/* Makes the snapshot hold the whole model. Without `http` that succeeds only if the cache has it all. */
static cria_status gather(const fetch *f, const cria_revision *revision, cria_http *http, cria_error *err) {
    cria_download download = {&f->repository,        revision, http, http && f->options.refresh, f->options.progress,
                              f->options.range_bytes};
    const char *gguf;
    CRIA_TRY(cria_hub_choose(&f->repository, revision, f->quant, f->options, &gguf, err));
    if (!gguf) CRIA_TRY(gather_settings(&download, err));
    if (gguf || !f->options.vocab_only) CRIA_TRY(gather_weights(&download, gguf, f->options, err));
    cria_path path = cria_snapshot_path(&f->repository, revision, gguf ? gguf : "");
    snprintf(f->out->path, sizeof f->out->path, "%s", path.text);
    snprintf(f->out->quant, sizeof f->out->quant, "%s", gguf ? "" : f->quant);
    return CRIA_OK;
}

static bool cache_serves(const fetch *f, const cria_revision *cached) {
    return cached->files && gather(f, cached, NULL, NULL) == CRIA_OK;
}

/* The ref moves last, so the revision in use stays in use until the new one is whole. */
static cria_status fetch_from_hub(const fetch *f, const cria_revision *cached, cria_error *err) {
    cria_http http;
    cria_revision latest = {0};
    cria_status status = cria_http_init(&http, f->repository.token.text, err);
    if (status == CRIA_OK) status = cria_revision_fetch(&http, &f->repository, &latest, err);
    if (status == CRIA_OK) {
        status = gather(f, &latest, &http, err);
        if (status == CRIA_OK) status = cria_revision_save(&f->repository, &latest, err);
    } else if (!f->options.refresh && cache_serves(f, cached)) {
        cria_log(CRIA_LOG_WARNING, "cannot ask the hub whether the cached %s is whole; using it as it is",
                 f->repository.name);
        status = CRIA_OK;
    }
    json_decref(latest.files);
    cria_http_deinit(&http);
    return status;
}

static atomic_bool has_gone_offline;

void cria_hub_go_offline(void) {
    has_gone_offline = true;
}

static bool is_offline(void) {
    static const char *const yes[] = {"1", "on", "yes", "true"};
    const char *value = getenv("HF_HUB_OFFLINE");
    for (size_t i = 0; value && i < CRIA_COUNT(yes); i++)
        if (strcasecmp(value, yes[i]) == 0) return true;
    return has_gone_offline;
}

static cria_status resolve(const fetch *f, const cria_revision *cached, const char *name, cria_error *err) {
    bool offline = is_offline();
    /* Without its tree, a snapshot may lack a file that nothing would miss, such as the chat template. */
    bool trust_cache = offline || (!f->options.refresh && !cached->is_partial);
    if (trust_cache && cache_serves(f, cached)) return CRIA_OK;
    if (!offline) return fetch_from_hub(f, cached, err);
    if (has_gone_offline)
        return cria_fail(err, CRIA_ERR_NOT_FOUND, "%s has not been downloaded; run: cria pull %s", name, name);
    return cria_fail(err, CRIA_ERR_NOT_FOUND,
                     "%s is not wholly in the cache at %.200s; unset HF_HUB_OFFLINE to download it", name,
                     f->repository.folder.text);
}

static cria_status resolve_drafter(const fetch *f, const cria_revision *cached, const char *name, cria_error *err) {
    const char *gguf = cached->files ? cria_hub_choose_drafter(cached, f->quant) : NULL;
    if (!gguf) return CRIA_OK;
    snprintf(f->out->path, sizeof f->out->path, "%s", cria_snapshot_path(&f->repository, cached, gguf).text);
    cria_download download = {&f->repository, cached, .progress = f->options.progress};
    if (gather_weights(&download, gguf, f->options, NULL) == CRIA_OK) return CRIA_OK;
    if (is_offline())
        return cria_fail(err, CRIA_ERR_NOT_FOUND, "the cache lacks %.200s of %s; unset HF_HUB_OFFLINE to download it",
                         gguf, name);
    cria_http http;
    download.http = &http;
    cria_status status = cria_http_init(&http, f->repository.token.text, err);
    http.is_impatient = true;
    if (status == CRIA_OK) status = gather_weights(&download, gguf, f->options, err);
    cria_http_deinit(&http);
    return status;
}

/* A GGUF file's projector, or a folder's settings for its tower. */
static cria_status gather_sight(const fetch *f, const cria_download *download, cria_error *err) {
    const cria_revision *revision = download->revision;
    const char *gguf, *projector, *name;
    const json_t *entry;
    CRIA_TRY(cria_hub_choose(&f->repository, revision, f->quant, f->options, &gguf, err));
    json_object_foreach(revision->files, name, entry) {
        if (!gguf && cria_hub_is_tower_setting(name)) CRIA_TRY(cria_download_file(download, name, err));
    }
    if (!gguf || !(projector = cria_hub_choose_projector(revision, gguf))) return CRIA_OK;
    CRIA_TRY(cria_download_file(download, projector, err));
    cria_path path = cria_snapshot_path(&f->repository, revision, projector);
    snprintf(f->out->projector, sizeof f->out->projector, "%s", path.text);
    return CRIA_OK;
}

/* The model is there by now, and runs without: so this does not wait for a hub that is busy or silent. */
static cria_status add_sight(const fetch *f, cria_error *err) {
    cria_revision cached;
    cria_http http = {0};
    cria_download download = {&f->repository, &cached, .progress = f->options.progress,
                              .range_bytes = f->options.range_bytes};
    cria_error cause = {0};
    cria_status status = cria_revision_load(&f->repository, &cached, &cause);
    bool is_known = status == CRIA_OK;
    if (is_known) status = gather_sight(f, &download, &cause);
    if (is_known && (status != CRIA_OK || f->options.refresh) && !is_offline()) {
        download.http = &http;
        download.recheck = f->options.refresh;
        status = cria_http_init(&http, f->repository.token.text, &cause);
        http.is_impatient = !f->options.refresh;
        if (status == CRIA_OK) status = gather_sight(f, &download, &cause);
        cria_http_deinit(&http);
    }
    json_decref(cached.files);
    if (status == CRIA_OK) return CRIA_OK;
    if (status == CRIA_ERR_CANCELLED || f->options.refresh) return cria_fail(err, status, "%s", cause.message);
    cria_log(CRIA_LOG_WARNING, "the model will not see images: %s", cause.message);
    return CRIA_OK;
}

typedef cria_status resolver(const fetch *f, const cria_revision *cached, const char *name, cria_error *err);

static cria_status run_fetch(resolver *find, const char *name, cria_hub_options options, cria_hub_model *out,
                             cria_error *err) {
    *out = (cria_hub_model){0};
    const char *colon = strchrnul(name, ':');
    fetch f = {.quant = *colon ? colon + 1 : "", .options = options, .out = out};
    CRIA_TRY(cria_repository_init(&f.repository, (cria_str){name, (size_t)(colon - name)}, err));
    cria_revision cached;
    cria_status status = cria_revision_load(&f.repository, &cached, err);
    if (status == CRIA_OK) status = find(&f, &cached, name, err);
    json_decref(cached.files);
    return status == CRIA_OK && options.wants_projector ? add_sight(&f, err) : status;
}

cria_status cria_hub_fetch(const char *name, cria_hub_options options, cria_hub_model *out, cria_error *err) {
    return run_fetch(resolve, name, options, out, err);
}

cria_status cria_hub_fetch_shipped_drafter(const char *name, cria_progress progress, cria_hub_model *out,
                                           cria_error *err) {
    return run_fetch(resolve_drafter, name, (cria_hub_options){.takes_any = true, .progress = progress}, out, err);
}

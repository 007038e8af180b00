#include "load/kept.h"

#include "base/log.h"
#include "base/span.h"
#include "base/walk.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

static const char STAMP_KEY[] = "cria.kept.stamp";

/* ---- Where, and whether it still holds ---- */

static bool shapes_the_matrices(const char *name) {
    return fnmatch("*.safetensors", name, 0) == 0 || strcmp(basename(name), "config.json") == 0;
}

/* A new revision links to the same blobs where they have not changed. Copying a cache may round the times. */
static cria_status take_stamp(const char *folder, uint64_t *stamp) {
    cria_walk walk;
    cria_status status = cria_walk_init(&walk, folder, 2, NULL);
    *stamp = XXH3_64bits(CRIA_VERSION, strlen(CRIA_VERSION));
    for (size_t i = 0; i < walk.entries.len; i++) {
        const cria_walked *file = &walk.entries.data[i];
        if (!shapes_the_matrices(file->name)) continue;
        const int64_t facts[] = {file->content.st_size, file->content.st_mtime};
        char blob[PATH_MAX];
        const char *name = realpath(file->path, blob) ? basename(blob) : file->name;
        *stamp = XXH3_64bits_withSeed(facts, sizeof facts, XXH3_64bits_withSeed(name, strlen(name), *stamp));
    }
    cria_walk_deinit(&walk);
    return status;
}

static bool name_file(const char *folder, const char *mix, cria_kept_place *out) {
    char snapshot[PATH_MAX];
    if (toupper((unsigned char)*mix) != 'Q' || !realpath(folder, snapshot)) return false;
    char *above = strrchr(snapshot, '/');
    *above = '\0';
    above = strrchr(snapshot, '/');
    if (!above || strcmp(above, "/snapshots") != 0) return false;
    *above = '\0';
    if (fnmatch("models--*", basename(snapshot), 0) != 0) return false;
    int len = snprintf(out->path, sizeof out->path, "%s/" CRIA_KEPT_FOLDER "/%s.gguf", snapshot, mix);
    if (len >= (int)sizeof out->path) return false;
    for (char *c = basename(out->path); *c != '.'; c++) *c = (char)toupper((unsigned char)*c);
    return true;
}

cria_status cria_kept_find_place(const char *folder, const char *mix, cria_kept_place *out) {
    return name_file(folder, mix, out) ? take_stamp(folder, &out->stamp) : CRIA_ERR_NOT_FOUND;
}

static cria_status open_if_current(cria_checkpoint *kept, const cria_kept_place *place) {
    CRIA_TRY(cria_checkpoint_open_gguf(kept, place->path, NULL));
    const cria_meta_entry *stamp = cria_metadata_find(&kept->metadata, STAMP_KEY);
    bool has_stamp = stamp && stamp->type == CRIA_META_U64 && stamp->len == 1;
    return has_stamp && *(const uint64_t *)stamp->data == place->stamp ? CRIA_OK : CRIA_ERR_NOT_FOUND;
}

bool cria_kept_is_current(const cria_kept_place *place) {
    cria_checkpoint kept = {0};
    bool is_current = open_if_current(&kept, place) == CRIA_OK;
    cria_checkpoint_close(&kept);
    return is_current;
}

/* ---- Which matrices ---- */

static bool takes_encoding(const cria_source *source, size_t index) {
    const cria_tensor *tensor = source->quantised.tensors.data[index];
    return tensor->type != source->translated.tensors.data[index]->type && cria_tensor_bytes(tensor) > 0 &&
           cria_type_describe(tensor->type)->block_len > 1;
}

cria_status cria_kept_gather(const cria_source *source, const cria_kept_place *place, cria_checkpoint *out,
                             cria_error *err) {
    cria_metadata_set_string(&out->metadata, "general.type", cria_str_of("kept matrices"));
    cria_metadata_set(&out->metadata, (cria_meta_entry){STAMP_KEY, CRIA_META_U64, .len = 1, .data = &place->stamp});
    for (size_t i = 0; i < source->quantised.tensors.len; i++)
        if (takes_encoding(source, i)) CRIA_TRY(cria_checkpoint_add(out, *source->quantised.tensors.data[i], err));
    return out->metadata.failed ? cria_no_memory(err) : CRIA_OK;
}

/* Encoding a piece of one row takes no time, and shows a change in the importer or the quantiser. */
static bool agree(const cria_tensor *fresh, const cria_tensor *kept) {
    if (!kept || kept->type != fresh->type || memcmp(kept->shape, fresh->shape, sizeof kept->shape) != 0) return false;
    uint8_t pieces[2][CRIA_TENSOR_PIECE * sizeof(float)];
    size_t row = cria_tensor_n_rows(fresh) / 3, len = cria_min(fresh->shape[0], CRIA_TENSOR_PIECE);
    cria_tensor_read(fresh, row, 0, len, pieces[0]);
    cria_tensor_read(kept, row, 0, len, pieces[1]);
    return memcmp(pieces[0], pieces[1], cria_type_bytes(fresh->type, len)) == 0;
}

static bool all_agree(const cria_source *source) {
    for (size_t i = 0; i < source->quantised.tensors.len; i++) {
        const cria_tensor *fresh = source->quantised.tensors.data[i];
        if (takes_encoding(source, i) && !agree(fresh, cria_checkpoint_find(&source->kept, fresh->name))) return false;
    }
    return true;
}

cria_status cria_kept_apply(cria_source *source, const char *folder, const char *mix, cria_error *err) {
    cria_kept_place place;
    cria_status status = cria_kept_find_place(folder, mix, &place);
    if (status == CRIA_OK) status = open_if_current(&source->kept, &place);
    if (status != CRIA_OK) {
        cria_checkpoint_close(&source->kept);
    } else if (!all_agree(source)) {
        cria_log(CRIA_LOG_WARNING, "%s does not match the model, and is not used; remove it to have it made again",
                 place.path);
        cria_checkpoint_close(&source->kept);
    } else {
        cria_log(CRIA_LOG_DEBUG, "the quantised matrices come from %s", place.path);
        for (size_t i = 0; i < source->quantised.tensors.len; i++) {
            const cria_tensor **tensor = &source->quantised.tensors.data[i];
            if (takes_encoding(source, i)) *tensor = cria_checkpoint_find(&source->kept, (*tensor)->name);
        }
    }
    return status == CRIA_ERR_NO_MEMORY ? cria_no_memory(err) : CRIA_OK;
}

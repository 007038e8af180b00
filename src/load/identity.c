/* A model's fingerprint would not do here: two fine-tunes of one base may differ in rows that it does not read. */
#include "load/identity.h"

#include "base/own_code.h"
#include "base/span.h"
#include "load/fingerprint.h"
#include "load/vision/vision.h"

#include <inttypes.h>
#include <xxhash.h>

enum {
    PIECE_BYTES = 256 << 10,
    LEAST_REMEMBERED_BYTES = 16 << 20,
    /* A file's times move in ticks, so one that has only just been written may change again without their showing. */
    SETTLING_S = 3,
};

cria_disk_layout cria_blueprint_disk_layout(const cria_blueprint *blueprint, const cria_backend *backend,
                                            const cria_executor *target, const cria_executor *drafter) {
    cria_disk_layout layout = {.shape = blueprint->cache};
    memcpy(layout.item_bytes, backend->describe(target).item_bytes, sizeof layout.item_bytes);
    if (!drafter) return layout;
    cria_executor_info added = backend->describe(drafter);
    layout.item_bytes[CRIA_ITEM_PAGE] += added.item_bytes[CRIA_ITEM_PAGE] + added.item_bytes[CRIA_ITEM_WINDOW];
    layout.item_bytes[CRIA_ITEM_STATE] += added.item_bytes[CRIA_ITEM_STATE];
    return layout;
}

/* ---- Files ---- */

/* Nobody can write to a file and keep this, since the inode's own time cannot be set. */
static cria_digest name_version(const struct stat *file) {
    uint64_t facts[] = {file->st_dev,          file->st_ino,         file->st_size,        file->st_mtim.tv_sec,
                        file->st_mtim.tv_nsec, file->st_ctim.tv_sec, file->st_ctim.tv_nsec};
    return cria_sha256(&(cria_str){(char *)facts, sizeof facts}, 1);
}

static cria_digest hash_content(cria_pinned_file *file, uint8_t *piece) {
    cria_digest digest = {0};
    for (size_t at = 0, end = cria_pinned_whole(file).size_bytes; at < end; at += PIECE_BYTES) {
        cria_file_span span = {file, at, cria_min(PIECE_BYTES, end - at)};
        cria_pinned_read(span, piece);
        XXH128_hash_t hash = XXH3_128bits(piece, span.size_bytes);
        cria_digest_absorb(&digest, &hash, sizeof hash);
    }
    return digest;
}

/* Of the content that was loaded. If the file may no longer have that, its version then stands for it. */
static cria_digest name_file(cria_pinned_file *file, cria_disk *disk, uint8_t *piece) {
    const struct stat *opened = cria_pinned_status(file);
    cria_disk_file note = {name_version(opened), sizeof(cria_digest)};
    bool is_remembered = opened->st_size >= LEAST_REMEMBERED_BYTES && opened->st_ctime + SETTLING_S < time(NULL);
    cria_digest digest;
    if (is_remembered && cria_disk_recall(disk, note, digest.bytes)) return digest;
    digest = hash_content(file, piece);
    if (!cria_pinned_is_untouched(file)) return note.name;
    if (is_remembered) cria_disk_remember(disk, note, digest.bytes);
    return digest;
}

/* ---- What is made of them ---- */

/* A folder's name is only that of the place. */
static void absorb_settings(cria_digest *digest, const cria_metadata *settings) {
    for (size_t i = 0; i < settings->entries.len; i++) {
        const cria_meta_entry *entry = &settings->entries.data[i];
        if (strcmp(entry->key, "general.name") == 0) continue;
        cria_digest_absorb(digest, entry->key, strlen(entry->key));
        cria_digest_absorb(digest, (uint64_t[]){entry->type, cria_hash_value(0, entry)}, 2 * sizeof(uint64_t));
    }
}

/* A folder's settings can leave no key, and instead change how a tensor is derived, which one row shows, or become a
 * vector, as a rope's factors do. */
static void absorb_tensor(cria_digest *digest, const cria_tensor *tensor, uint8_t *piece) {
    cria_digest_absorb(digest, tensor->name, strlen(tensor->name));
    cria_digest_absorb(digest, &tensor->type, sizeof tensor->type);
    cria_digest_absorb(digest, tensor->shape, sizeof tensor->shape);
    bool is_stored = !tensor->derivation && !tensor->data;
    if (is_stored || cria_tensor_bytes(tensor) == 0) return;
    for (size_t first = 0; first < tensor->shape[0]; first += CRIA_TENSOR_PIECE) {
        size_t len = cria_min(tensor->shape[0] - first, CRIA_TENSOR_PIECE);
        cria_tensor_read(tensor, cria_tensor_n_rows(tensor) / 2, first, len, piece);
        cria_digest_absorb(digest, piece, cria_type_bytes(tensor->type, len));
    }
}

static void absorb_checkpoint(cria_digest *digest, const cria_checkpoint *checkpoint, uint8_t *piece) {
    absorb_settings(digest, &checkpoint->metadata);
    for (size_t i = 0; i < checkpoint->tensors.len; i++) absorb_tensor(digest, checkpoint->tensors.data[i], piece);
}

static void absorb_files(cria_digest *digest, const cria_checkpoint *stored, cria_disk *disk, uint8_t *piece) {
    for (size_t i = 0; i < stored->files.len; i++) {
        cria_digest name = name_file(stored->files.data[i], disk, piece);
        cria_digest_absorb(digest, &name, sizeof name);
    }
}

static void absorb_source(cria_digest *digest, const cria_source *source, cria_disk *disk, uint8_t *piece) {
    absorb_files(digest, &source->stored, disk, piece);
    absorb_files(digest, &source->kept, disk, piece);
    if (source->checkpoint) absorb_checkpoint(digest, source->checkpoint, piece);
}

/* ---- The engine ---- */

/* Every level of the CPU gives the same bytes, so none is named. */
static void describe_arithmetic(const cria_blueprint *blueprint, const cria_executor *target, cria_buffer *out) {
    const cria_model *model = blueprint->model;
    static const char OWN[] = CRIA_VERSION;
    cria_buffer_printf(out, "cria %s, build %" PRIx64 ", keys %d, values %d\n", OWN, cria_hash_code_around(OWN),
                       (int)blueprint->executor.key_type, (int)blueprint->executor.value_type);
    if (model->backend->identify) model->backend->identify(target, out);
}

cria_status cria_blueprint_identify(const cria_blueprint *blueprint, const cria_executor *target,
                                    const cria_executor *drafter, cria_disk *disk, cria_digest *out, cria_error *err) {
    cria_buffer arithmetic = {0};
    describe_arithmetic(blueprint, target, &arithmetic);
    if (drafter) cria_buffer_printf(&arithmetic, "%s\n", blueprint->drafter.parts.type);
    uint8_t *piece = arithmetic.failed ? NULL : cria_malloc(PIECE_BYTES, 1);
    *out = cria_sha256(&(cria_str){arithmetic.data, arithmetic.len}, 1);
    cria_buffer_deinit(&arithmetic);
    if (!piece) return cria_no_memory(err);
    absorb_source(out, &blueprint->model->source, disk, piece);
    if (blueprint->model->vision) {
        const cria_projector *projector = &blueprint->model->vision->projector;
        absorb_files(out, &projector->original, disk, piece);
        absorb_checkpoint(out, projector->checkpoint, piece);
    }
    if (drafter) {
        absorb_source(out, &blueprint->drafter.source, disk, piece);
        absorb_checkpoint(out, &blueprint->drafter.quantised_target, piece);
    }
    cria_free(piece);
    return CRIA_OK;
}

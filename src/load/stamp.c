#include "load/stamp.h"

#include "base/span.h"
#include "load/fingerprint.h"
#include "model/drafters/tuned.h"

#include <xxhash.h>

/* It changes with the network's equations and with the judge's clues. */
enum { VERSION = 1 };

static const char VERSION_KEY[] = CRIA_TUNED_ARCHITECTURE ".version";
static const char TARGET_KEY[] = CRIA_TUNED_ARCHITECTURE ".target";
static const char CHECKSUM_KEY[] = CRIA_TUNED_ARCHITECTURE ".checksum";

static uint64_t hash_tensor(uint64_t hash, const cria_tensor *tensor) {
    size_t n_values = cria_tensor_n_rows(tensor) * tensor->shape[0];
    for (size_t first = 0; first < n_values; first += CRIA_TENSOR_PIECE) {
        uint8_t piece[CRIA_TENSOR_PIECE * sizeof(double)];
        size_t len = cria_min(n_values - first, CRIA_TENSOR_PIECE);
        cria_tensor_read(tensor, 0, first, len, piece);
        hash = XXH3_64bits_withSeed(piece, cria_type_bytes(tensor->type, len), hash);
    }
    return hash;
}

/* Of the tensors and the lists of numbers. */
static uint64_t checksum_of(const cria_checkpoint *drafter) {
    uint64_t hash = 0;
    for (size_t i = 0; i < drafter->tensors.len; i++) hash = hash_tensor(hash, drafter->tensors.data[i]);
    for (size_t i = 0; i < drafter->metadata.entries.len; i++) {
        const cria_meta_entry *entry = &drafter->metadata.entries.data[i];
        if (entry->is_array && entry->type != CRIA_META_STRING) hash = cria_hash_value(hash, entry);
    }
    return hash;
}

static void note(cria_checkpoint *drafter, const char *key, uint64_t value) {
    cria_metadata_set(&drafter->metadata, (cria_meta_entry){key, CRIA_META_U64, .len = 1, .data = &value});
}

static bool has_noted(const cria_checkpoint *drafter, const char *key, uint64_t value) {
    const cria_meta_entry *entry = cria_metadata_find(&drafter->metadata, key);
    return entry && entry->type == CRIA_META_U64 && entry->len == 1 && *(const uint64_t *)entry->data == value;
}

void cria_stamp_tuned_drafter(cria_checkpoint *drafter, uint64_t fingerprint) {
    note(drafter, VERSION_KEY, VERSION);
    note(drafter, TARGET_KEY, fingerprint);
    note(drafter, CHECKSUM_KEY, checksum_of(drafter));
}

cria_status cria_check_stamp(const cria_checkpoint *drafter, uint64_t fingerprint, cria_error *err) {
    cria_str architecture = {0};
    cria_metadata_string(&drafter->metadata, "general.architecture", &architecture, NULL);
    if (!cria_str_is(architecture, CRIA_TUNED_ARCHITECTURE)) return CRIA_OK;
    if (!has_noted(drafter, VERSION_KEY, VERSION))
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "it was tuned by another release; run cria tune again");
    if (!has_noted(drafter, TARGET_KEY, fingerprint))
        return cria_fail(err, CRIA_ERR_INVALID, "it was tuned for another model; run cria tune on this one");
    if (!has_noted(drafter, CHECKSUM_KEY, checksum_of(drafter)))
        return cria_fail(err, CRIA_ERR_CORRUPT, "it is damaged; run cria tune again");
    return CRIA_OK;
}

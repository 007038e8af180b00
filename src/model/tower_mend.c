/* The view of a projector that a tower's equations read: only what serves images, and one form for what files vary. */
#include "model/import/kernel.h"
#include "model/tower_blocks.h"

static bool starts_with(const char *name, const char *prefix) {
    return cria_str_starts_with(cria_str_of(name), cria_str_of(prefix));
}

/* llama.cpp's converter once gave each of the two the other's name. */
static bool has_swapped_names(const cria_checkpoint *projector) {
    const cria_tensor *up = cria_checkpoint_find(projector, "v.blk.0.ffn_up.weight");
    return up && up->shape[0] > up->shape[1] && cria_checkpoint_find(projector, "v.blk.0.ln2.weight") &&
           cria_checkpoint_find(projector, "v.blk.0.ln2.weight")->shape[0] == up->shape[1];
}

static cria_name swap_name(const char *name) {
    static const char *const pair[] = {"ffn_up", "ffn_down"};
    for (size_t i = 0; i < 2; i++) {
        const char *found = strstr(name, pair[i]);
        if (found) return cria_name_of("%.*s%s%s", (int)(found - name), name, pair[1 - i], found + strlen(pair[i]));
    }
    return cria_name_of("%s", name);
}

static void add_tensor(cria_importer *im, const cria_tower_family *family, const cria_tensor *stored) {
    if (!cria_is_tower_tensor(stored->name)) return;
    if (family->mend) stored = family->mend(im, stored);
    if (stored && starts_with(stored->name, "v.patch_embd.weight") && stored->rank == 4) {
        const size_t *shape = stored->shape;
        stored = cria_recut(im, stored, 2, (size_t[]){shape[0] * shape[1] * shape[2], shape[3]});
    }
    if (!stored || cria_import_failed(im)) return;
    cria_tensor tensor = *stored;
    cria_name swapped = swap_name(tensor.name);
    if (has_swapped_names(im->stored)) tensor.name = swapped.text;
    im->error.status = cria_checkpoint_add(im->out, tensor, &im->error);
}

static void copy_keys(const cria_metadata *from, cria_metadata *to) {
    for (size_t i = 0; i < from->entries.len; i++) {
        cria_meta_entry entry = from->entries.data[i];
        if (starts_with(entry.key, "clip.")) cria_metadata_set(to, entry);
        if (strcmp(entry.key, "clip.vision.attention.layer_norm_epsilon") != 0) continue;
        entry.key = "clip.vision.attention.layer_norm_rms_epsilon"; /* One key serves both kinds of norm. */
        cria_metadata_set(to, entry);
    }
}

cria_status cria_tower_mend(const cria_tower_family *family, const cria_checkpoint *projector, cria_checkpoint *out,
                            cria_error *err) {
    cria_architecture keys = cria_tower_keys(family);
    cria_importer im = {.architecture = &keys, .stored = projector, .out = out};
    copy_keys(&projector->metadata, &out->metadata);
    for (size_t i = 0; i < projector->tensors.len && !cria_import_failed(&im); i++)
        add_tensor(&im, family, projector->tensors.data[i]);
    if (out->metadata.failed) cria_import_fail(&im, CRIA_ERR_NO_MEMORY, "out of memory");
    if (err && cria_import_failed(&im)) *err = im.error;
    return im.error.status;
}

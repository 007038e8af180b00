/* Renaming a folder's tensors by tables, and making sure that none is left over. */
#include "format/mix.h"
#include "model/import/derive.h"

#include <stdio.h>

/* ---- Finding stored tensors ---- */

/* Which of these a name begins with depends on the class that saved the model. */
static cria_str without_wrappers(const char *name) {
    static const cria_str wrappers[] = {CRIA_STR("model."),    CRIA_STR("language_model."), CRIA_STR("transformer."),
                                        CRIA_STR("bert."),     CRIA_STR("distilbert."),     CRIA_STR("roberta."),
                                        CRIA_STR("backbone."), CRIA_STR("text_model.")};
    cria_str rest = cria_str_of(name);
    for (size_t i = 0; i < CRIA_COUNT(wrappers);) {
        if (cria_str_starts_with(rest, wrappers[i])) {
            rest = cria_str_slice(rest, wrappers[i].len, rest.len);
            i = 0;
        } else {
            i++;
        }
    }
    return rest;
}

void cria_import_index_weights(cria_importer *im) {
    im->claimed_by = cria_import_alloc(im, im->stored->tensors.len, sizeof *im->claimed_by);
    for (size_t i = 0; i < im->stored->tensors.len && !cria_import_failed(im); i++)
        if (!cria_map_put(&im->stored_index, without_wrappers(im->stored->tensors.data[i]->name), (uint32_t)i))
            cria_import_fail(im, CRIA_ERR_NO_MEMORY, "out of memory");
}

const cria_tensor *cria_stored_weight(const cria_importer *im, const char *stored_name) {
    uint32_t index = cria_map_get(&im->stored_index, without_wrappers(stored_name));
    return index == CRIA_MAP_ABSENT ? NULL : im->stored->tensors.data[index];
}

/* NULL if the tensor is absent, or an earlier table took it. */
static const cria_tensor *claim_if_free(cria_importer *im, const char *stored_name) {
    uint32_t index = cria_map_get(&im->stored_index, without_wrappers(stored_name));
    if (index == CRIA_MAP_ABSENT || (im->claimed_by[index] && im->claimed_by[index] != im->n_tables)) return NULL;
    im->claimed_by[index] = im->n_tables;
    const cria_tensor *tensor = im->stored->tensors.data[index];
    if (tensor->shape[0] && cria_tensor_n_rows(tensor)) return tensor;
    cria_import_fail(im, CRIA_ERR_CORRUPT, "tensor %.200s is empty", tensor->name);
    return NULL;
}

const cria_tensor *cria_import_claim(cria_importer *im, const char *stored_name) {
    const cria_tensor *tensor = claim_if_free(im, stored_name);
    if (!tensor) cria_import_fail(im, CRIA_ERR_CORRUPT, "tensor %.200s is missing", stored_name);
    return tensor;
}

void cria_import_alias(cria_importer *im, const char *from, const char *to) {
    for (size_t i = 0; i < im->stored->tensors.len; i++) {
        cria_str name = without_wrappers(im->stored->tensors.data[i]->name);
        if (!cria_str_starts_with(name, cria_str_of(from))) continue;
        const char *alias = cria_arena_printf(&im->out->arena, "%s%s", to, name.data + strlen(from));
        if (!alias || !cria_map_put(&im->stored_index, cria_str_of(alias), (uint32_t)i))
            cria_import_fail(im, CRIA_ERR_NO_MEMORY, "out of memory");
    }
}

void cria_import_ignore(cria_importer *im, const char *part) {
    for (size_t i = 0; im->claimed_by && i < im->stored->tensors.len; i++)
        if (!im->claimed_by[i] && strstr(im->stored->tensors.data[i]->name, part)) im->claimed_by[i] = CRIA_IGNORED;
}

void cria_import_ignore_other_parts(cria_importer *im) {
    /* A tower is translated apart (tower.h), and cria computes the rope's frequencies itself. */
    static const char *const unused[] = {
        "vision", "visual.", "audio", "multi_modal_projector.", "mm_projector.", "connector.", "rotary_emb.inv_freq",
    };
    for (size_t i = 0; i < CRIA_COUNT(unused); i++) cria_import_ignore(im, unused[i]);
}

void cria_import_check_weights(cria_importer *im) {
    cria_import_ignore_other_parts(im);
    for (size_t i = 0; i < im->stored->tensors.len && !cria_import_failed(im); i++)
        if (!im->claimed_by[i])
            cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "unknown tensor %.200s: cria's %s has no use for it",
                             im->stored->tensors.data[i]->name, im->architecture->name);
}

/* ---- Translating them ---- */

void cria_import_put(cria_importer *im, const char *name, const cria_tensor *tensor) {
    if (cria_import_failed(im)) return;
    cria_type type = tensor->type;
    if (!cria_type_is_float(type))
        cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "tensor %.200s has type %s; cria reads F32, F16 and BF16 here",
                         tensor->name, cria_type_describe(type)->name);
    if (type != CRIA_TYPE_F32 && (tensor->rank <= 1 || cria_mix_spares(name)))
        tensor = cria_map_values(im, tensor, NULL);
    cria_tensor renamed = *tensor;
    renamed.name = name;
    if (!cria_import_failed(im)) im->error.status = cria_checkpoint_add(im->out, renamed, &im->error);
}

static cria_name fill_in(const char *pattern, size_t block, size_t expert, const char *suffix) {
    cria_name name;
    size_t len = 0;
    for (const char *c = pattern; *c; c++) {
        if (*c == '#' || *c == '*')
            len += (size_t)snprintf(name.text + len, sizeof name.text - len, "%zu", *c == '#' ? block : expert);
        else
            name.text[len++] = *c;
    }
    snprintf(name.text + len, sizeof name.text - len, "%s", suffix);
    return name;
}

/* NULL if there is no expert 0. */
static const cria_tensor *claim_experts(cria_importer *im, const char *pattern, size_t block, const char *suffix) {
    size_t n_experts = 0;
    while (claim_if_free(im, fill_in(pattern, block, n_experts, suffix).text)) n_experts++;
    const cria_tensor **experts = n_experts ? cria_import_alloc(im, n_experts, sizeof *experts) : NULL;
    if (!experts) return NULL;
    for (size_t e = 0; e < n_experts; e++) experts[e] = cria_stored_weight(im, fill_in(pattern, block, e, suffix).text);
    return cria_stack(im, experts, n_experts);
}

static void import_row(cria_importer *im, const cria_weight_name *row, size_t block) {
    static const struct {
        const char *gguf, *stored;
    } suffixes[] = {{"", ""}, {".weight", ".weight"}, {".bias", ".bias"}, {".weight", ".gamma"}, {".bias", ".beta"}};

    for (size_t i = 0; i < CRIA_COUNT(suffixes) && !cria_import_failed(im); i++) {
        const cria_tensor *tensor = strchr(row->stored, '*')
                                        ? claim_experts(im, row->stored, block, suffixes[i].stored)
                                        : claim_if_free(im, fill_in(row->stored, block, 0, suffixes[i].stored).text);
        if (!tensor) continue;
        if (row->transform) tensor = row->transform(im, tensor);
        cria_import_put(im, fill_in(row->gguf, block, 0, suffixes[i].gguf).text, tensor);
    }
}

static void import_table(cria_importer *im, const cria_weight_name *table, size_t n_blocks) {
    im->n_tables++;
    for (size_t block = 0; block < n_blocks; block++)
        for (const cria_weight_name *row = table; row->gguf; row++)
            if (block == 0 || strchr(row->stored, '#')) import_row(im, row, block);
}

void cria_import_weights(cria_importer *im, const cria_weight_name *table) {
    cria_partial_import *partial = im->partial;
    if (!partial) {
        import_table(im, table, cria_max(im->n_blocks, 1)); /* A tower may have no layers. */
        return;
    }
    cria_error outside = im->error;
    im->error = partial->error;
    partial->is_in_table = true;
    import_table(im, table, partial->n_blocks);
    partial->is_in_table = false;
    partial->error = im->error;
    im->error = outside;
}

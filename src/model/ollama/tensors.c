/* The tensors of Ollama's files, under llama.cpp's names. */
#include "base/span.h"
#include "model/import/join.h"
#include "model/ollama/mending.h"

/* ---- Names ---- */

static bool is_left_out(const char *name) {
    static const char *const starts[] = {"v.", "a.", "mm.", "model.vision_tower.", "mtp."};
    for (size_t i = 0; i < CRIA_COUNT(starts); i++)
        if (cria_str_starts_with(cria_str_of(name), cria_str_of(starts[i]))) return true;
    return false;
}

/* NULL if none applies. */
static const cria_renaming *renaming_of(const char *name, const cria_renaming *names) {
    for (; names && names->theirs; names++)
        if (names->theirs[0] == '.' ? cria_str_ends_with(cria_str_of(name), cria_str_of(names->theirs))
                                    : strcmp(name, names->theirs) == 0)
            return names;
    return NULL;
}

static bool needs_mending(const cria_checkpoint *file, const cria_renaming *names) {
    for (size_t i = 0; i < file->tensors.len; i++)
        if (is_left_out(file->tensors.data[i]->name) || renaming_of(file->tensors.data[i]->name, names)) return true;
    return false;
}

/* Lists them again. The list only shrinks, so it is not overwritten before it is read. */
cria_status cria_mend_tensors(cria_mending *m, const cria_renaming *names, cria_error *err) {
    if (!needs_mending(m->file, names)) return CRIA_OK;
    size_t len = m->file->tensors.len;
    m->file->tensors.len = 0;
    cria_map_deinit(&m->file->index);
    for (size_t i = 0; i < len && !m->keys->failed; i++) {
        cria_tensor tensor = *m->file->tensors.data[i];
        const cria_renaming *renaming = renaming_of(tensor.name, names);
        if (is_left_out(tensor.name) || (renaming && !renaming->ours)) continue;
        int n_kept = renaming ? (int)(strlen(tensor.name) - strlen(renaming->theirs)) : 0;
        if (renaming) tensor.name = cria_mend_printf(m, "%.*s%s", n_kept, tensor.name, renaming->ours);
        CRIA_TRY(cria_checkpoint_add(m->file, tensor, err));
    }
    return CRIA_OK;
}

/* ---- Matrices that are cut otherwise. If one cannot be mended, the model finds a tensor amiss. ---- */

void cria_mend_gate_into_up(cria_mending *m) {
    cria_importer im = {.out = m->file};
    for (size_t layer = 0; !cria_import_failed(&im); layer++) {
        const cria_tensor *halves[] = {
            cria_checkpoint_find(m->file, cria_mend_printf(m, "blk.%zu.ffn_gate.weight", layer)),
            cria_checkpoint_find(m->file, cria_mend_printf(m, "blk.%zu.ffn_up.weight", layer))};
        if (!halves[0] || !halves[1]) break;
        const cria_tensor *both = cria_join(&im, halves, CRIA_COUNT(halves), CRIA_ACROSS_ROWS);
        cria_tensor *named = cria_import_alloc(&im, 1, sizeof *named);
        if (!named) break;
        *named = *both;
        named->name = halves[1]->name;
        m->file->tensors.data[cria_map_get(&m->file->index, cria_str_of(named->name))] = named;
    }
    m->keys->failed |= im.error.status == CRIA_ERR_NO_MEMORY;
}

static void add_beside(cria_mending *m, cria_importer *im, const cria_tensor *both, const char *suffix,
                       const cria_tensor *part) {
    cria_tensor named = *part;
    named.name = cria_mend_printf(m, "%.*s%s", (int)(strlen(both->name) - strlen("kv_b.weight")), both->name, suffix);
    if (!cria_import_failed(im)) im->error.status = cria_checkpoint_add(m->file, named, &im->error);
}

static void split_latent(cria_mending *m, cria_importer *im, const cria_tensor *both, size_t n_heads, size_t d_value) {
    size_t d_plain = both->shape[1] / cria_max(n_heads, 1) - d_value;
    const cria_tensor *keys = cria_rows_of_heads(im, both, n_heads, 0, d_plain);
    add_beside(m, im, both, "k_b.weight", cria_transpose(im, cria_without_blocks(im, keys)));
    add_beside(m, im, both, "v_b.weight", cria_rows_of_heads(im, both, n_heads, d_plain, d_value));
}

void cria_mend_split_latent(cria_mending *m, size_t n_heads, size_t d_value) {
    cria_importer im = {.out = m->file};
    for (size_t i = 0, len = m->file->tensors.len; i < len; i++) {
        const cria_tensor *tensor = m->file->tensors.data[i];
        if (cria_str_ends_with(cria_str_of(tensor->name), cria_str_of(".attn_kv_b.weight")))
            split_latent(m, &im, tensor, n_heads, d_value);
    }
    m->keys->failed |= im.error.status == CRIA_ERR_NO_MEMORY;
}

/* ---- Qwen3.5's MTP head. Its layer has GGUF's names, but its norms lack their 1, and its experts lie apart. ---- */

static void add_to_block(cria_mending *m, cria_importer *im, const char *name, const cria_tensor *tensor) {
    if (!tensor || cria_import_failed(im)) return;
    cria_tensor added =
        *(cria_str_ends_with(cria_str_of(name), cria_str_of("norm.weight")) ? cria_plus_one(im, tensor) : tensor);
    added.name = cria_mend_printf(m, "blk.%zu.%s", im->n_blocks, name);
    if (!cria_import_failed(im)) im->error.status = cria_checkpoint_add(m->file, added, &im->error);
}

static const cria_tensor *find_expert(cria_mending *m, size_t expert, const char *part) {
    return cria_checkpoint_find(m->file,
                                cria_mend_printf(m, "mtp.layers.0.mlp.experts.%zu.%s_proj.weight", expert, part));
}

static void add_experts(cria_mending *m, cria_importer *im, const char *part) {
    size_t n_experts = 0;
    while (find_expert(m, n_experts, part)) n_experts++;
    const cria_tensor **experts = n_experts ? cria_import_alloc(im, n_experts, sizeof *experts) : NULL;
    for (size_t i = 0; experts && i < n_experts; i++) experts[i] = find_expert(m, i, part);
    if (experts && !m->keys->failed)
        add_to_block(m, im, cria_mend_printf(m, "ffn_%s_exps.weight", part), cria_stack(im, experts, n_experts));
}

void cria_mend_qwen35_mtp(cria_mending *m) {
    static const cria_str layer = CRIA_STR("mtp.layers.0.");
    static const char *const parts[] = {"gate", "up", "down"};
    static const cria_renaming ends[] = {
        {"mtp.fc.weight", "nextn.eh_proj.weight"},
        {"mtp.pre_fc_norm_embedding.weight", "nextn.enorm.weight"},
        {"mtp.pre_fc_norm_hidden.weight", "nextn.hnorm.weight"},
        {"mtp.norm.weight", "nextn.shared_head_norm.weight"},
        {"mtp.shared_head.norm.weight", "nextn.shared_head_norm.weight"},
        {"mtp.shared_head.head.weight", "nextn.shared_head_head.weight"},
        {"mtp.embed_tokens.weight", "nextn.embed_tokens.weight"},
    };
    if (!cria_checkpoint_find(m->file, ends[0].theirs)) return;
    cria_importer im = {.out = m->file};
    while (cria_checkpoint_find(m->file, cria_mend_printf(m, "blk.%zu.attn_norm.weight", im.n_blocks))) im.n_blocks++;
    if (cria_checkpoint_find(m->file, cria_mend_printf(m, "blk.%zu.%s", im.n_blocks - 1, ends[0].ours))) return;

    for (size_t i = 0, len = m->file->tensors.len; i < len; i++) {
        const cria_tensor *tensor = m->file->tensors.data[i];
        if (cria_str_starts_with(cria_str_of(tensor->name), layer) && !strstr(tensor->name, ".mlp.experts."))
            add_to_block(m, &im, tensor->name + layer.len, tensor);
    }
    for (size_t i = 0; i < CRIA_COUNT(ends); i++)
        add_to_block(m, &im, ends[i].ours, cria_checkpoint_find(m->file, ends[i].theirs));
    for (size_t i = 0; i < CRIA_COUNT(parts); i++) add_experts(m, &im, parts[i]);
    cria_metadata_set_u32(m->keys, cria_mend_setting(m, "block_count"), (uint32_t)im.n_blocks + 1);
    cria_metadata_set_u32(m->keys, cria_mend_setting(m, "nextn_predict_layers"), 1);
    /* After any other failure the head lacks a tensor, and the model runs without it. */
    m->keys->failed |= im.error.status == CRIA_ERR_NO_MEMORY;
}

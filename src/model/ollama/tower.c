/* Ollama's converter keeps a tower in the model's own file, and half in transformers' names. */
#include "base/span.h"
#include "format/mix.h"
#include "model/import/join.h"
#include "model/import/kernel.h"
#include "model/ollama/mending.h"
#include "model/ollama/ollama.h"
#include "model/tower_blocks.h"

#include <math.h>
#include <stdlib.h>

/* ---- Keys ---- */

typedef struct {
    cria_importer im; /* From the tower's tensors to the projector. */
    const cria_metadata *keys;
    cria_str architecture;
} lifting;

/* NULL if absent, or if it is the 0 that Ollama writes for what a config leaves out. */
static const cria_meta_entry *their(const lifting *l, const char *name) {
    const cria_meta_entry *entry =
        cria_metadata_find(l->keys, cria_name_of("%.*s.%s", CRIA_STR_ARG(l->architecture), name).text);
    double number = 0;
    return entry && (entry->is_array ? entry->len > 0 : cria_meta_entry_real(entry, 0, &number) && number != 0) ? entry
                                                                                                                : NULL;
}

/* 0 if there is none. */
static size_t their_count(const lifting *l, const char *name, size_t index) {
    const cria_meta_entry *entry = their(l, name);
    int64_t count = 0;
    return entry && index < entry->len && cria_meta_entry_integer(entry, index, &count) && count <= CRIA_MAX_COUNT &&
                   count > 0
               ? (size_t)count
               : 0;
}

static void copy_setting(lifting *l, const char *theirs, const char *ours) {
    if (!their(l, theirs)) return;
    cria_meta_entry copy = *their(l, theirs);
    cria_name key = cria_name_of("clip.vision.%s", ours);
    copy.key = key.text;
    cria_metadata_set(&l->im.out->metadata, copy);
}

static void copy_settings(lifting *l) {
    static const char *const alike[] = {"attention.head_count",
                                        "attention.layer_norm_epsilon",
                                        "block_count",
                                        "embedding_length",
                                        "image_mean",
                                        "image_size",
                                        "image_std",
                                        "patch_size",
                                        "projector.scale_factor",
                                        "rope.freq_base",
                                        "spatial_merge_size",
                                        "window_size"};
    static const cria_renaming others[] = {{"embedding_length", "projection_dim"},
                                           {"spatial_merge_size", "spatial_merge_size"},
                                           {"vision.shortest_edge", "image_min_pixels"},
                                           {"vision.longest_edge", "image_max_pixels"}};
    for (size_t i = 0; i < CRIA_COUNT(alike); i++) copy_setting(l, cria_name_of("vision.%s", alike[i]).text, alike[i]);
    for (size_t i = 0; i < CRIA_COUNT(others); i++) copy_setting(l, others[i].theirs, others[i].ours);
}

/* ---- Families. Each supplies the keys that only it has, and may replace a tensor that has been renamed. ---- */

static void set_up_gemma3(lifting *l) {
    size_t n_patches = their_count(l, "vision.image_size", 0) / cria_max(their_count(l, "vision.patch_size", 0), 1);
    size_t n_cells = (size_t)sqrt((double)their_count(l, "mm.tokens_per_image", 0));
    if (n_cells) cria_set_count(&l->im, "projector.scale_factor", n_patches / n_cells);
}

static const cria_tensor *lift_gemma4(lifting *l, const cria_tensor *tensor) {
    /* A second copy of the matrices' limits, all in one. */
    bool is_copy = strcmp(tensor->name, "v.clamp_data") == 0;
    return is_copy && cria_checkpoint_find(l->im.stored, "v.blk.0.attn_q.input_min") ? NULL : tensor;
}

/* Its heads pair their halves, as a folder's do. */
static const cria_tensor *lift_mistral3(lifting *l, const cria_tensor *tensor) {
    if (!strstr(tensor->name, ".attn_q.") && !strstr(tensor->name, ".attn_k.")) return tensor;
    size_t n_pairs = tensor->shape[1] / cria_max(their_count(l, "vision.attention.head_count", 0), 1) / 2;
    cria_interleaving halves = {.n_groups = 2, .group_len = n_pairs, .item_len = 1};
    return cria_interleave(&l->im, tensor, CRIA_ACROSS_ROWS, halves);
}

static void set_up_qwen25(lifting *l) {
    size_t first_unwindowed = their_count(l, "vision.fullatt_block_indexes", 0);
    cria_set_count(&l->im, "n_wa_pattern", their(l, "vision.fullatt_block_indexes") ? first_unwindowed + 1 : 8);
}

static void add(lifting *l, const cria_tensor *tensor, const char *name) {
    if (!tensor || cria_import_failed(&l->im)) return;
    cria_tensor named = *tensor;
    named.name = name;
    l->im.error.status = cria_checkpoint_add(l->im.out, named, &l->im.error);
}

/* llama.cpp takes them only as one. Ollama's quantiser may have given the values another type. */
static void add_qkv(lifting *l, cria_str layer, const char *suffix) {
    cria_importer *im = &l->im;
    const cria_tensor *parts[3];
    cria_tensor *alike = cria_import_alloc(im, CRIA_COUNT(parts), sizeof *alike);
    for (size_t i = 0; i < CRIA_COUNT(parts) && !cria_import_failed(im); i++) {
        cria_name name = cria_name_of("%.*s.attn_%c%s", CRIA_STR_ARG(layer), "qkv"[i], suffix);
        const cria_tensor *part = cria_checkpoint_find(im->stored, name.text);
        if (!part) return;
        alike[i] = cria_tensor_encoded(part, i > 0 ? alike[0].type : part->type);
        alike[i].rank = 2;
        parts[i] = &alike[i];
    }
    if (cria_import_failed(im)) return;
    bool is_bias = cria_tensor_n_rows(alike) == 1;
    const cria_tensor *all = cria_join(im, parts, CRIA_COUNT(parts), is_bias ? CRIA_ALONG_ROW : CRIA_ACROSS_ROWS);
    if (all && is_bias) all = cria_reshape(im, all, 1, all->shape);
    add(l, all, cria_name_of("%.*s.attn_qkv%s", CRIA_STR_ARG(layer), suffix).text);
}

static const cria_tensor *lift_qwen3(lifting *l, const cria_tensor *tensor) {
    static const cria_str merger = CRIA_STR("v.deepstack_merger.");
    cria_str name = cria_str_of(tensor->name);
    const char *query = strstr(name.data, ".attn_q.");
    if (query) add_qkv(l, (cria_str){name.data, (size_t)(query - name.data)}, query + strlen(".attn_q"));
    if (query || strstr(name.data, ".attn_k.") || strstr(name.data, ".attn_v.")) return NULL;

    if (cria_str_is(name, "v.position_embd.weight")) {
        size_t side = (size_t)sqrt((double)tensor->shape[1]);
        cria_set_count(&l->im, "image_size", side * their_count(l, "vision.patch_size", 0));
    } else if (cria_str_is(name, "v.patch_embd.weight")) {
        add(l, cria_second_frame(&l->im, tensor), "v.patch_embd.weight.1");
        return cria_first_frame(&l->im, tensor);
    } else if (cria_str_starts_with(name, merger)) { /* They are numbered in the list's order, and not by layer. */
        char *rest;
        size_t layer = their_count(l, "vision.deepstack_visual_indexes", strtoul(name.data + merger.len, &rest, 10));
        add(l, tensor, cria_name_of("v.deepstack.%zu%s", layer, rest).text);
        return NULL;
    }
    return tensor;
}

/* Parts of names. The first that a name has counts. */
static const cria_renaming GEMMA3_NAMES[] = {{".patch_embedding.", ".patch_embd."},
                                             {".position_embedding.", ".position_embd."},
                                             {".layer_norm1.", ".ln1."},
                                             {".attn_output.", ".attn_out."},
                                             {".layer_norm2.", ".ln2."},
                                             {".mlp.fc1.", ".ffn_up."},
                                             {".mlp.fc2.", ".ffn_down."},
                                             {".post_layernorm.", ".post_ln."},
                                             {"mm.mm_", "mm."},
                                             {0}};
static const cria_renaming MISTRAL3_NAMES[] = {
    {".patch_conv.", ".patch_embd."}, {".encoder_norm.", ".pre_ln."}, {".attn_norm.", ".ln1."},
    {".attn_output.", ".attn_out."},  {".ffn_norm.", ".ln2."},        {"mm.norm.", "mm.input_norm."},
    {".merging_layer.", "."},         {"mm.linear_", "mm."},          {0}};
static const cria_renaming QWEN25_NAMES[] = {{".patch_embd_0.", ".patch_embd."},
                                             {".patch_embd_1.weight", ".patch_embd.weight.1"},
                                             {".merger.ln_q.", ".post_ln."},
                                             {"v.merger.mlp.", "mm."},
                                             {0}};
static const cria_renaming QWEN3_NAMES[] = {{".patch_embed.", ".patch_embd."},
                                            {".pos_embed.", ".position_embd."},
                                            {".norm1.", ".ln1."},
                                            {".norm2.", ".ln2."},
                                            {".mlp.linear_fc1.", ".ffn_up."},
                                            {".mlp.linear_fc2.", ".ffn_down."},
                                            {"v.merger.norm.", "v.post_ln."},
                                            {"v.merger.linear_fc1.", "mm.0."},
                                            {"v.merger.linear_fc2.", "mm.2."},
                                            {".linear_fc", ".fc"},
                                            {0}};

typedef struct {
    float mean[3], deviation[3];
} channels;

static const channels PLAIN = {{0, 0, 0}, {1, 1, 1}}, HALVES = {{0.5F, 0.5F, 0.5F}, {0.5F, 0.5F, 0.5F}};
static const channels CLIP = {{0.48145466F, 0.4578275F, 0.40821073F}, {0.26862954F, 0.26130258F, 0.27577711F}};

/* With what published models have, where the file may not say. */
typedef struct {
    const char *architecture; /* Or how its name begins. */
    const char *projector, *activation_key;
    const channels *channels;
    float epsilon;
    const cria_renaming *names;
    void (*set_up)(lifting *l);
    const cria_tensor *(*lift)(lifting *l, const cria_tensor *tensor); /* NULL leaves it out. */
} family;

static const family FAMILIES[] = {
    {"gemma3", "gemma3", "clip.use_gelu", &HALVES, 1e-6F, GEMMA3_NAMES, .set_up = set_up_gemma3},
    {"gemma4", "gemma4v", "clip.use_gelu", &PLAIN, 1e-6F, .lift = lift_gemma4},
    {"mistral3", "pixtral", "clip.use_silu", &CLIP, 1e-5F, MISTRAL3_NAMES, .lift = lift_mistral3},
    {"qwen2vl", "qwen2.5vl_merger", "clip.use_silu", &CLIP, 1e-6F, QWEN25_NAMES, .set_up = set_up_qwen25},
    {"qwen3", "qwen3vl_merger", "clip.use_gelu", &HALVES, 1e-6F, QWEN3_NAMES, .lift = lift_qwen3},
};

/* ---- All of them ---- */

static void set_keys(lifting *l, const family *f) {
    cria_metadata *keys = &l->im.out->metadata;
    cria_label_projector(keys, f->projector);
    cria_metadata_set_bool(keys, f->activation_key, true);
    cria_set_array(&l->im, "image_mean", CRIA_META_F32, f->channels->mean, 3);
    cria_set_array(&l->im, "image_std", CRIA_META_F32, f->channels->deviation, 3);
    cria_set_real(&l->im, "attention.layer_norm_epsilon", f->epsilon);
    cria_set_count(&l->im, "image_size", 224); /* llama.cpp needs one also where it means nothing. */
    copy_settings(l);
    if (f->set_up) f->set_up(l);
}

static cria_name renamed(const char *name, const cria_renaming *names) {
    for (; names && names->theirs; names++) {
        const char *at = strstr(name, names->theirs);
        if (at) return cria_name_of("%.*s%s%s", (int)(at - name), name, names->ours, at + strlen(names->theirs));
    }
    return cria_name_of("%s", name);
}

static void lift_tensor(lifting *l, const family *f, const cria_tensor *stored) {
    cria_name name = renamed(stored->name, f->names);
    cria_tensor *tensor = cria_import_alloc(&l->im, 1, sizeof *tensor);
    if (!tensor) return;
    *tensor = *stored;
    tensor->name = cria_arena_strdup(&l->im.out->arena, cria_str_of(name.text));
    if (!tensor->name) {
        cria_import_fail(&l->im, CRIA_ERR_NO_MEMORY, "out of memory");
        return;
    }
    if (strcmp(name.text, "v.blk.0.ffn_up.weight") == 0)
        cria_set_count(&l->im, "feed_forward_length", tensor->shape[1]);
    add(l, f->lift ? f->lift(l, tensor) : tensor, name.text);
}

cria_status cria_set_ollama_tower_aside(const cria_checkpoint *file, cria_checkpoint *tower, cria_error *err) {
    for (size_t i = 0; i < file->tensors.len; i++)
        if (cria_is_tower_tensor(file->tensors.data[i]->name))
            CRIA_TRY(cria_checkpoint_add(tower, *file->tensors.data[i], err));
    return CRIA_OK;
}

cria_status cria_translate_ollama_tower(const cria_metadata *keys, const cria_checkpoint *tower, cria_checkpoint *out,
                                        cria_error *err) {
    static const cria_architecture clip = {.name = "clip.vision"};
    lifting l = {.im = {.architecture = &clip, .stored = tower, .out = out}, keys, CRIA_STR("")};
    CRIA_TRY(cria_metadata_string(keys, "general.architecture", &l.architecture, err));
    if (tower->tensors.len == 0 || cria_str_is(l.architecture, "clip")) /* The second is itself a projector. */
        return cria_fail(err, CRIA_ERR_NOT_FOUND, "the model has no tower");
    const family *f = FAMILIES, *end = FAMILIES + CRIA_COUNT(FAMILIES);
    while (f < end && !cria_str_starts_with(l.architecture, cria_str_of(f->architecture))) f++;
    if (f == end)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "cria cannot run the tower of a %.*s",
                         CRIA_STR_ARG(l.architecture));

    set_keys(&l, f);
    for (size_t i = 0; i < tower->tensors.len; i++) lift_tensor(&l, f, tower->tensors.data[i]);
    if (out->metadata.failed) return cria_no_memory(err);
    if (err && cria_import_failed(&l.im)) *err = l.im.error;
    return l.im.error.status;
}

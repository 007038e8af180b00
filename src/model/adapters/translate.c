#include "model/adapters/translate.h"

#include "base/log.h"
#include "model/adapters/peft_modules.h"
#include "model/import/importer.h"

/* ---- A GGUF file has no config.json, but its keys give back all that decides how weights are arranged. ---- */

typedef struct {
    const cria_metadata *metadata;
    const char *architecture;
} gguf_keys;

static const cria_meta_entry *find_key(gguf_keys keys, const char *key) {
    return cria_metadata_find(keys.metadata, cria_name_of("%s.%s", keys.architecture, key).text);
}

static int64_t count_at(const cria_meta_entry *entry, size_t layer) {
    int64_t value = 0;
    size_t index = entry && entry->is_array ? layer : 0;
    bool is_count = entry && index < entry->len && cria_meta_entry_integer(entry, index, &value);
    return is_count && value > 0 && value <= CRIA_MAX_COUNT ? value : 0;
}

/* The largest of the layers', or 0. */
static int64_t count_of(gguf_keys keys, const char *key) {
    const cria_meta_entry *entry = find_key(keys, key);
    size_t largest = 0;
    for (size_t i = 0; entry && i < entry->len; i++) largest = cria_max(largest, (size_t)count_at(entry, i));
    return (int64_t)largest;
}

static int64_t ratio(int64_t a, int64_t b) {
    return b ? a / b : 0;
}

/* A hybrid's layers differ in the names of their weights. */
static bool recover_layer_types(gguf_keys keys, json_t *config) {
    const cria_meta_entry *heads = find_key(keys, "attention.head_count_kv");
    const cria_meta_entry *widths = find_key(keys, "feed_forward_length");
    if (!heads || !heads->is_array) return true;
    json_t *types = json_array();
    bool is_whole = json_object_set_new(config, "layers_block_type", types) == 0;
    const char *feed_forward = count_of(keys, "expert_count") ? "moe" : "mlp";
    for (size_t i = 0; is_whole && i < heads->len; i++) {
        bool is_feed_forward = widths && widths->is_array && !count_at(heads, i) && count_at(widths, i) &&
                               !cria_str_starts_with(cria_str_of(keys.architecture), cria_str_of("granite"));
        const char *type = count_at(heads, i) ? "attention" : is_feed_forward ? feed_forward : "mamba";
        is_whole = json_array_append_new(types, json_string(type)) == 0;
    }
    return is_whole;
}

static bool recover_config(gguf_keys keys, json_t *config) {
    int64_t d_model = count_of(keys, "embedding_length"), n_heads = count_of(keys, "attention.head_count");
    int64_t d_head = count_of(keys, "attention.key_length"), d_rope = count_of(keys, "rope.dimension_count");
    if (d_head == 0) d_head = ratio(d_model, n_heads);
    const struct {
        const char *key;
        int64_t value;
    } counts[] = {
        {"num_hidden_layers", count_of(keys, "block_count")},
        {"hidden_size", d_model},
        {"num_attention_heads", n_heads},
        {"num_key_value_heads", count_of(keys, "attention.head_count_kv")},
        {"head_dim", d_head},
        {"moe_intermediate_size", count_of(keys, "expert_feed_forward_length")},
        {"qk_nope_head_dim", count_of(keys, "attention.key_length_mla") - d_rope},
        {"qk_rope_head_dim", d_rope},
        {"v_head_dim", count_of(keys, "attention.value_length_mla")},
        {"kv_lora_rank", count_of(keys, "attention.kv_lora_rank")},
        {"indexer_n_heads", count_of(keys, "attention.indexer.head_count")},
        {"indexer_head_dim", count_of(keys, "attention.indexer.key_length")},
        {"linear_num_key_heads", count_of(keys, "ssm.group_count")},
        {"linear_num_value_heads", count_of(keys, "ssm.time_step_rank")},
        {"linear_key_head_dim", count_of(keys, "ssm.state_size")},
        {"linear_value_head_dim", ratio(count_of(keys, "ssm.inner_size"), count_of(keys, "ssm.time_step_rank"))},
    };
    bool is_whole = json_object_set_new(config, "num_local_experts", json_integer(count_of(keys, "expert_count"))) == 0;
    for (size_t i = 0; is_whole && i < CRIA_COUNT(counts); i++)
        is_whole =
            counts[i].value <= 0 || json_object_set_new(config, counts[i].key, json_integer(counts[i].value)) == 0;
    if (is_whole && d_head && find_key(keys, "rope.dimension_sections"))
        is_whole =
            json_object_set_new(config, "mrope_section", json_array()) == 0 &&
            json_object_set_new(config, "partial_rotary_factor", json_real((double)d_rope / (double)d_head)) == 0;
    return is_whole && recover_layer_types(keys, config);
}

/* ---- Translating ---- */

/* A model leaves out what only training or another of the checkpoint's uses needs. */
static void check_leftovers(cria_importer *im, cria_adapter_base base) {
    const char *left_out = NULL;
    cria_import_ignore_other_parts(im);
    for (size_t i = 0; i < im->stored->tensors.len && !cria_import_failed(im); i++) {
        const char *name = im->stored->tensors.data[i]->name;
        bool is_ignored = im->claimed_by[i] == CRIA_IGNORED;
        bool is_needed_pooler = is_ignored && strstr(name, "pooler.") &&
                                cria_checkpoint_find(base.checkpoint, "cls.weight") &&
                                !cria_checkpoint_find(im->out, "cls.weight");
        if (!im->claimed_by[i] || is_needed_pooler)
            cria_import_fail(im, CRIA_ERR_INVALID,
                             "it changes %.200s, which cria's %s lacks or cannot adapt; was it made for another model?",
                             name, im->architecture->name);
        /* Targets such as "q_proj" match in a tower too, which training on text never reaches. */
        if (is_ignored && !left_out && !cria_peft_is_untrained(im->stored->tensors.data[i])) left_out = name;
    }
    if (left_out && base.sees)
        cria_import_fail(
            im, CRIA_ERR_UNSUPPORTED,
            "cria cannot adapt %.200s; merge the adapter into the model, or for text alone set `no_projector`",
            left_out);
    if (left_out && !cria_import_failed(im))
        cria_log(CRIA_LOG_WARNING,
                 "an adapter's %.200s and the like are left out, as they are no part of the language model", left_out);
}

/* `im` has its config and its architecture. */
static cria_status translate(cria_importer im, cria_adapter_base base, size_t n_blocks, cria_error *err) {
    cria_partial_import partial = {.n_blocks = n_blocks};
    im.partial = &partial;
    cria_import_index_weights(&im);
    if (!cria_import_failed(&im)) {
        im.architecture->import(&im);
        if (im.error.status != CRIA_ERR_NO_MEMORY) im.error = partial.error;
        if (im.out->metadata.failed) cria_import_fail(&im, CRIA_ERR_NO_MEMORY, "out of memory");
        check_leftovers(&im, base);
    }
    cria_map_deinit(&im.stored_index);
    if (err && cria_import_failed(&im)) *err = im.error;
    return im.error.status;
}

/* A file of RoBERTa passes for BERT's, but its table lacks the rows before the first position. */
static bool has_other_positions(const cria_checkpoint *translated, const cria_checkpoint *model) {
    const cria_tensor *table = cria_checkpoint_find(translated, "position_embd.weight");
    const cria_tensor *own = cria_checkpoint_find(model, "position_embd.weight");
    return table && own && table->shape[1] != own->shape[1];
}

/* Several model types may share the file's architecture. The first that knows all the names, and fits, is taken. */
static cria_status translate_for_file(cria_importer im, gguf_keys keys, cria_adapter_base base, size_t n_blocks,
                                      cria_error *err) {
    const cria_architecture *row;
    CRIA_TRY(cria_architecture_find(CRIA_BY_GGUF_NAME, cria_str_of(keys.architecture), &row, err));
    cria_status status = CRIA_ERR_INVALID;
    for (; row->name && status != CRIA_ERR_NO_MEMORY; row++) {
        if (strcmp(row->name, keys.architecture) != 0 || !row->import) continue;
        cria_checkpoint_close(im.out);
        im.architecture = row;
        status = translate(im, base, n_blocks, err);
        if (status == CRIA_OK && !has_other_positions(im.out, base.checkpoint)) break;
    }
    return status;
}

cria_status cria_translate_alike(cria_adapter_base base, const cria_checkpoint *stored, cria_checkpoint *out,
                                 cria_error *err) {
    cria_str architecture = CRIA_STR("");
    CRIA_TRY(cria_metadata_string(&base.checkpoint->metadata, "general.architecture", &architecture, err));
    gguf_keys keys = {&base.checkpoint->metadata, architecture.data};
    size_t n_blocks = cria_min((size_t)count_of(keys, "block_count"), CRIA_MAX_LAYERS);
    cria_importer im = {.folder = base.path, .name = "", .stored = stored, .out = out};
    bool is_folder = cria_path_is_folder(base.path);
    json_t *config = is_folder ? cria_import_json(&im, "", "config.json", true) : json_object();
    if (!is_folder && (!config || !recover_config(keys, config)))
        cria_import_fail(&im, CRIA_ERR_NO_MEMORY, "out of memory");
    im.root = im.config = config;
    if (is_folder && config) cria_import_choose_architecture(&im, config);
    cria_status status = im.error.status;
    if (status == CRIA_OK)
        status = is_folder ? translate(im, base, n_blocks, err) : translate_for_file(im, keys, base, n_blocks, err);
    else if (err)
        *err = im.error;
    json_decref(config);
    return status;
}

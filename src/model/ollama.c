#include "model/ollama.h"

#include "base/span.h"
#include "text/tokenizer/charsmap.h"
#include "text/tokenizer/pipeline.h"

/* Keeps its first failure in the metadata's flag, so it is checked once. A key of the wrong type counts as absent here,
 * and is refused by whoever needs it. */
typedef struct {
    cria_checkpoint *file;
    cria_metadata *keys;
    const char *architecture; /* llama.cpp's name. */
} mending;

typedef struct {
    const char *theirs, *ours;
} renaming;

/* ---- Keys ---- */

static const char *joined(mending *m, cria_str start, const char *middle, cria_str end) {
    const char *text =
        cria_arena_printf(&m->file->arena, "%.*s%s%.*s", (int)start.len, start.data, middle, (int)end.len, end.data);
    m->keys->failed |= !text;
    return text ? text : "";
}

static const char *setting(mending *m, const char *name) {
    return joined(m, cria_str_of(m->architecture), ".", cria_str_of(name));
}

static bool has(const mending *m, const char *key) {
    return cria_metadata_find(m->keys, key) != NULL;
}

static cria_str text_of(const mending *m, const char *key) {
    cria_str text = CRIA_STR("");
    cria_metadata_string(m->keys, key, &text, NULL);
    return text;
}

static double number_of(const mending *m, const char *key) {
    const cria_meta_entry *entry = cria_metadata_find(m->keys, key);
    double number = 0;
    return entry && !entry->is_array && cria_meta_entry_real(entry, 0, &number) ? number : 0;
}

static void copy_key(mending *m, const char *from, const char *to) {
    const cria_meta_entry *stored = cria_metadata_find(m->keys, from);
    if (!stored || has(m, to)) return;
    cria_meta_entry copy = *stored;
    copy.key = to;
    cria_metadata_set(m->keys, copy);
}

static void supply_real(mending *m, const char *name, float value) {
    if (!has(m, setting(m, name))) cria_metadata_set_f32(m->keys, setting(m, name), value);
}

/* Ollama writes either of these where it knows no better. */
static void supply_word(mending *m, const char *key, const char *word) {
    cria_str stored = text_of(m, key);
    if (stored.len == 0 || cria_str_is(stored, "default")) cria_metadata_set_string(m->keys, key, cria_str_of(word));
}

static void rename_architecture(mending *m, const char *theirs) {
    cria_str prefix = cria_str_of(joined(m, cria_str_of(theirs), ".", cria_str_of("")));
    cria_metadata_set_string(m->keys, "general.architecture", cria_str_of(m->architecture));
    for (size_t i = 0, len = m->keys->entries.len; i < len; i++) {
        const char *key = m->keys->entries.data[i].key;
        if (cria_str_starts_with(cria_str_of(key), prefix)) copy_key(m, key, setting(m, key + prefix.len));
    }
}

static void rename_keys(mending *m) {
    static const renaming settings[] = {
        {"rope.global.freq_base", "rope.freq_base"},
        {"rope.local.freq_base", "rope.freq_base_swa"},
        {"rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"},
        {"rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"},
        {"rope.scaling.mscale_all_dim", "rope.scaling.yarn_log_multiplier"},
        {"rope.scaling_beta", "attention.temperature_scale"},
    };
    for (size_t i = 0; i < CRIA_COUNT(settings); i++)
        copy_key(m, setting(m, settings[i].theirs), setting(m, settings[i].ours));
    const cria_meta_entry *ends = cria_metadata_find(m->keys, "tokenizer.ggml.eos_token_ids");
    if (ends && ends->is_array && ends->type == CRIA_META_I32) copy_key(m, ends->key, CRIA_KEY_END_TOKENS);
}

/* ---- Tensors ---- */

/* The towers for pictures and sound, and Qwen3.5's drafting head as it is in the model's folder. */
static bool is_beside_the_model(const char *name) {
    static const char *const starts[] = {"v.", "a.", "mm.", "model.vision_tower.", "mtp."};
    for (size_t i = 0; i < CRIA_COUNT(starts); i++)
        if (cria_str_starts_with(cria_str_of(name), cria_str_of(starts[i]))) return true;
    return false;
}

static const char *renamed(mending *m, const char *name, const renaming *endings) {
    cria_str whole = cria_str_of(name);
    for (; endings && endings->theirs; endings++)
        if (cria_str_ends_with(whole, cria_str_of(endings->theirs)))
            return joined(m, cria_str_slice(whole, 0, whole.len - strlen(endings->theirs)), endings->ours,
                          cria_str_of(""));
    return name;
}

/* Lists them again. The list only shrinks, so it is not overwritten before it is read. */
static cria_status mend_tensors(mending *m, const renaming *endings, cria_error *err) {
    size_t len = m->file->tensors.len;
    m->file->tensors.len = 0;
    cria_map_deinit(&m->file->index);
    for (size_t i = 0; i < len && !m->keys->failed; i++) {
        cria_tensor tensor = *m->file->tensors.data[i];
        if (is_beside_the_model(tensor.name)) continue;
        tensor.name = renamed(m, tensor.name, endings);
        CRIA_TRY(cria_checkpoint_add(m->file, tensor, err));
    }
    return CRIA_OK;
}

/* ---- Families ---- */

/* Ollama keeps its templates outside the file, and in another language. Gemma 3 has no turn for the system. */
static const char GEMMA3_TEMPLATE[] = "{{ bos_token }}{% set has_system = messages[0].role == 'system' %}"
                                      "{% for message in (messages[1:] if has_system else messages) %}"
                                      "<start_of_turn>{{ 'model' if message.role == 'assistant' else message.role }}\n"
                                      "{% if loop.first and has_system %}{{ messages[0].content }}\n\n{% endif %}"
                                      "{{ message.content | trim }}<end_of_turn>\n"
                                      "{% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}";

static bool is_ollamas_gemma3(mending *m) {
    bool has_own_key = has(m, setting(m, "mm.tokens_per_image")) || has(m, setting(m, "vision.block_count")) ||
                       has(m, setting(m, "rope.local.freq_base")) || has(m, setting(m, "rope.global.freq_base")) ||
                       has(m, "tokenizer.ggml.add_padding_token") || has(m, "tokenizer.ggml.add_unknown_token");
    return has_own_key || !has(m, setting(m, "attention.layer_norm_rms_epsilon"));
}

/* The tokens that stand for pictures come last, and have no embedding. */
static void drop_tokens_without_rows(mending *m) {
    static const char *const lists[] = {"tokenizer.ggml.tokens", "tokenizer.ggml.scores", "tokenizer.ggml.token_type"};
    const cria_tensor *table = cria_checkpoint_find(m->file, "token_embd.weight");
    for (size_t i = 0; table && i < CRIA_COUNT(lists); i++) {
        const cria_meta_entry *list = cria_metadata_find(m->keys, lists[i]);
        if (list && list->is_array && list->len > table->shape[1])
            cria_metadata_set_array(m->keys, lists[i], list->type, list->data, table->shape[1]);
    }
}

static void mend_gemma3(mending *m) {
    if (!is_ollamas_gemma3(m)) return;
    supply_real(m, "attention.layer_norm_rms_epsilon", 1e-6F);
    supply_real(m, "rope.freq_base", 1e6F);
    /* Every size but the 1B stretches its rope to 128k. The 1B, of 26 layers, was given Gemma 2's cap by mistake. */
    if (number_of(m, setting(m, "context_length")) >= 131072) supply_real(m, "rope.scaling.factor", 8);
    const char *cap = setting(m, "final_logit_softcapping");
    if (number_of(m, setting(m, "block_count")) == 26 && number_of(m, cap) == 30)
        cria_metadata_set_f32(m->keys, cap, 0);
    supply_word(m, "tokenizer.chat_template", GEMMA3_TEMPLATE);
    drop_tokens_without_rows(m);
}

static void mend_gemma4(mending *m) {
    if (cria_str_is(text_of(m, "tokenizer.ggml.model"), "llama") && has(m, "tokenizer.ggml.merges"))
        cria_metadata_set_string(m->keys, "tokenizer.ggml.model", cria_str_of("gemma4"));
}

static void mend_gpt_oss(mending *m) {
    supply_word(m, setting(m, "rope.scaling.type"), "yarn");
    supply_word(m, "tokenizer.ggml.pre", "gpt-4o");
}

static void mend_mistral3(mending *m) {
    const char *scaling = setting(m, "rope.scaling.type");
    if (has(m, scaling)) supply_word(m, scaling, "none");
    supply_word(m, "tokenizer.ggml.pre", "tekken");
}

static void mend_llama(mending *m) {
    enum { LLAMA3_END_OF_TURN = 128009 };
    const cria_meta_entry *tokens = cria_metadata_find(m->keys, "tokenizer.ggml.tokens");
    if (tokens && tokens->type == CRIA_META_STRING && tokens->len > LLAMA3_END_OF_TURN &&
        cria_str_is(((const cria_str *)tokens->data)[LLAMA3_END_OF_TURN], "<|eot_id|>"))
        supply_word(m, "tokenizer.ggml.pre", "llama-bpe");
}

/* Snowflake's embedder has its map of characters in base64, with each digit a string. */
static void mend_bert(mending *m) {
    static const char key[] = "tokenizer.ggml.precompiled_charsmap";
    const cria_meta_entry *stored = cria_metadata_find(m->keys, key);
    if (!stored || stored->type != CRIA_META_STRING) return;
    char *digits = cria_arena_alloc(&m->file->arena, stored->len, 1);
    m->keys->failed |= !digits;
    for (size_t i = 0; digits && i < stored->len; i++) {
        cria_str digit = ((const cria_str *)stored->data)[i];
        if (digit.len == 1) digits[i] = digit.data[0];
    }
    size_t len = digits ? cria_charsmap_from_base64((cria_str){digits, stored->len}, (uint8_t *)digits) : SIZE_MAX;
    if (len != SIZE_MAX) cria_metadata_set_array(m->keys, key, CRIA_META_U8, digits, len);
}

static const renaming GEMMA4_TENSORS[] = {{".ffn_gate_inp.per_expert_scale", ".ffn_down_exps.scale"}, {0}};
static const renaming QWEN35_TENSORS[] = {{".ssm_dt", ".ssm_dt.bias"}, {0}};
static const renaming GPT_OSS_TENSORS[] = {{".attn_out.weight", ".attn_output.weight"},
                                           {".attn_out.bias", ".attn_output.bias"},
                                           {".attn_sinks", ".attn_sinks.weight"},
                                           {".ffn_norm.weight", ".post_attention_norm.weight"},
                                           {0}};

static const struct {
    renaming architecture;
    void (*mend)(mending *m);
    const renaming *tensor_endings;
} FAMILIES[] = {
    {{"bert", "bert"}, mend_bert, NULL},
    {{"gemma3", "gemma3"}, mend_gemma3, NULL},
    {{"gemma4", "gemma4"}, mend_gemma4, GEMMA4_TENSORS},
    {{"gptoss", "gpt-oss"}, mend_gpt_oss, GPT_OSS_TENSORS},
    {{"llama", "llama"}, mend_llama, NULL},
    {{"mistral3", "mistral3"}, mend_mistral3, NULL},
    {{"qwen35", "qwen35"}, NULL, QWEN35_TENSORS},
    {{"qwen35moe", "qwen35moe"}, NULL, QWEN35_TENSORS},
};

cria_status cria_mend_ollama_file(cria_checkpoint *file, cria_error *err) {
    mending m = {file, &file->metadata, NULL};
    if (has(&m, CRIA_KEY_PIPELINE)) return CRIA_OK; /* cria wrote it from a folder. */
    for (size_t i = 0; i < CRIA_COUNT(FAMILIES); i++) {
        renaming name = FAMILIES[i].architecture;
        if (!cria_str_is(text_of(&m, "general.architecture"), name.theirs)) continue;
        m.architecture = name.ours;
        if (strcmp(name.theirs, name.ours) != 0) rename_architecture(&m, name.theirs);
        rename_keys(&m);
        if (FAMILIES[i].mend) FAMILIES[i].mend(&m);
        CRIA_TRY(mend_tensors(&m, FAMILIES[i].tensor_endings, err));
    }
    return file->metadata.failed ? cria_no_memory(err) : CRIA_OK;
}

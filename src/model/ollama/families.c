/* What Ollama's converter does to each family's keys and names, undone. Some rows also meet llama.cpp's files, so each
 * change must be one that does nothing to those. */
#include "base/base64.h"
#include "base/span.h"
#include "model/ollama/mending.h"
#include "model/ollama/ollama.h"
#include "text/tokenizer/pipeline.h"

/* ---- Keys ---- */

static bool has(const cria_mending *m, const char *key) {
    return cria_metadata_find(m->keys, key) != NULL;
}

static cria_str text_of(const cria_mending *m, const char *key) {
    cria_str text = CRIA_STR("");
    cria_metadata_string(m->keys, key, &text, NULL);
    return text;
}

static double number_of(const cria_mending *m, const char *key) {
    const cria_meta_entry *entry = cria_metadata_find(m->keys, key);
    double number = 0;
    return entry && !entry->is_array && cria_meta_entry_real(entry, 0, &number) ? number : 0;
}

static void copy_key(cria_mending *m, const char *from, const char *to) {
    const cria_meta_entry *stored = cria_metadata_find(m->keys, from);
    if (!stored || has(m, to)) return;
    cria_meta_entry copy = *stored;
    copy.key = to;
    cria_metadata_set(m->keys, copy);
}

static void supply_real(cria_mending *m, const char *name, float value) {
    if (!has(m, cria_mend_setting(m, name))) cria_metadata_set_f32(m->keys, cria_mend_setting(m, name), value);
}

/* Ollama writes either of these where it knows no better. */
static void supply_word(cria_mending *m, const char *key, const char *word) {
    cria_str stored = text_of(m, key);
    if (stored.len == 0 || cria_str_is(stored, "default")) cria_metadata_set_string(m->keys, key, cria_str_of(word));
}

static void copy_setting(cria_mending *m, const char *from, const char *to) {
    copy_key(m, cria_mend_setting(m, from), cria_mend_setting(m, to));
}

static void set_count(cria_mending *m, const char *name, double value) {
    if (value >= 0 && value <= UINT32_MAX) cria_metadata_set_u32(m->keys, cria_mend_setting(m, name), (uint32_t)value);
}

static double setting_of(cria_mending *m, const char *name) {
    return number_of(m, cria_mend_setting(m, name));
}

static size_t count_of(cria_mending *m, const char *name) {
    double value = setting_of(m, name);
    return value >= 0 && value <= UINT32_MAX ? (size_t)value : 0;
}

static void rename_architecture(cria_mending *m, const char *theirs) {
    cria_str prefix = cria_str_of(cria_mend_printf(m, "%s.", theirs));
    cria_metadata_set_string(m->keys, "general.architecture", cria_str_of(m->architecture));
    for (size_t i = 0, len = m->keys->entries.len; i < len; i++) {
        const char *key = m->keys->entries.data[i].key;
        if (cria_str_starts_with(cria_str_of(key), prefix)) copy_key(m, key, cria_mend_setting(m, key + prefix.len));
    }
}

static void rename_keys(cria_mending *m) {
    static const cria_renaming settings[] = {
        {"rope.global.freq_base", "rope.freq_base"},
        {"rope.local.freq_base", "rope.freq_base_swa"},
        {"rope.swa.freq_base", "rope.freq_base_swa"},
        {"rope.swa.dimension_count", "rope.dimension_count_swa"},
        {"rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"},
        {"rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"},
        {"rope.scaling.mscale_all_dim", "rope.scaling.yarn_log_multiplier"},
        {"rope.scaling_beta", "attention.temperature_scale"},
    };
    for (size_t i = 0; i < CRIA_COUNT(settings); i++) copy_setting(m, settings[i].theirs, settings[i].ours);
    const cria_meta_entry *ends = cria_metadata_find(m->keys, "tokenizer.ggml.eos_token_ids");
    if (ends && ends->is_array && ends->type == CRIA_META_I32) copy_key(m, ends->key, CRIA_KEY_END_TOKENS);
}

/* ---- Families ---- */

/* Ollama keeps its templates outside the file, and in another language. Gemma 3 has no turn for the system. */
static const char GEMMA3_TEMPLATE[] = "{{ bos_token }}{% set has_system = messages[0].role == 'system' %}"
                                      "{% for message in (messages[1:] if has_system else messages) %}"
                                      "<start_of_turn>{{ 'model' if message.role == 'assistant' else message.role }}\n"
                                      "{% if loop.first and has_system %}{{ messages[0].content }}\n\n{% endif %}"
                                      "{% if message.content is string %}{{ message.content | trim }}{% else %}"
                                      "{% for part in message.content %}"
                                      "{{ '<start_of_image>' if part.type == 'image' else part.text | trim }}"
                                      "{% endfor %}{% endif %}<end_of_turn>\n"
                                      "{% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}";

static bool is_ollamas_gemma3(cria_mending *m) {
    bool has_own_key =
        has(m, cria_mend_setting(m, "mm.tokens_per_image")) || has(m, cria_mend_setting(m, "vision.block_count")) ||
        has(m, cria_mend_setting(m, "rope.local.freq_base")) || has(m, cria_mend_setting(m, "rope.global.freq_base")) ||
        has(m, "tokenizer.ggml.add_padding_token") || has(m, "tokenizer.ggml.add_unknown_token");
    return has_own_key || !has(m, cria_mend_setting(m, "attention.layer_norm_rms_epsilon"));
}

/* The tokens that stand for pictures come last, and have no embedding. */
static void drop_tokens_without_rows(cria_mending *m) {
    static const char *const lists[] = {"tokenizer.ggml.tokens", "tokenizer.ggml.scores", "tokenizer.ggml.token_type"};
    const cria_tensor *table = cria_checkpoint_find(m->file, "token_embd.weight");
    for (size_t i = 0; table && i < CRIA_COUNT(lists); i++) {
        const cria_meta_entry *list = cria_metadata_find(m->keys, lists[i]);
        if (list && list->is_array && list->len > table->shape[1])
            cria_metadata_set_array(m->keys, lists[i], list->type, list->data, table->shape[1]);
    }
}

static void mend_gemma3(cria_mending *m) {
    if (!is_ollamas_gemma3(m)) return;
    supply_real(m, "attention.layer_norm_rms_epsilon", 1e-6F);
    supply_real(m, "rope.freq_base", 1e6F);
    /* Every size but the 1B stretches its rope to 128k. The 1B, of 26 layers, was given Gemma 2's cap by mistake. */
    if (setting_of(m, "context_length") >= 131072) supply_real(m, "rope.scaling.factor", 8);
    const char *cap = cria_mend_setting(m, "final_logit_softcapping");
    if (setting_of(m, "block_count") == 26 && number_of(m, cap) == 30) cria_metadata_set_f32(m->keys, cap, 0);
    supply_word(m, "tokenizer.chat_template", GEMMA3_TEMPLATE);
    drop_tokens_without_rows(m);
}

/* Its older files call it a gemma3, and have that model's settings. */
static bool is_embedding_gemma(const cria_mending *m) {
    return cria_checkpoint_find(m->file, "dense.0.weight") != NULL;
}

static void mend_embedding_gemma(cria_mending *m) {
    cria_metadata_set_bool(m->keys, cria_mend_setting(m, "attention.causal"), false);
    set_count(m, "attention.sliding_window_pattern", 6);
}

static void mend_gemma4(cria_mending *m) {
    if (cria_str_is(text_of(m, "tokenizer.ggml.model"), "llama") && has(m, "tokenizer.ggml.merges"))
        cria_metadata_set_string(m->keys, "tokenizer.ggml.model", cria_str_of("gemma4"));
}

static void mend_gpt_oss(cria_mending *m) {
    supply_word(m, cria_mend_setting(m, "rope.scaling.type"), "yarn");
    supply_word(m, "tokenizer.ggml.pre", "gpt-4o");
}

static void mend_mistral3(cria_mending *m) {
    const char *scaling = cria_mend_setting(m, "rope.scaling.type");
    if (has(m, scaling)) supply_word(m, scaling, "none");
    supply_word(m, "tokenizer.ggml.pre", "tekken");
}

/* llama.cpp needs a fourth, of 0. Where a file has none, they are the published ones. */
static void mend_rope_sections(cria_mending *m, int32_t time, int32_t height, int32_t width) {
    copy_setting(m, "rope.mrope_section", "rope.dimension_sections");
    const char *key = cria_mend_setting(m, "rope.dimension_sections");
    const cria_meta_entry *stored = cria_metadata_find(m->keys, key);
    if (stored && (stored->type != CRIA_META_I32 || stored->len != 3)) return;
    int32_t sections[4] = {time, height, width};
    if (stored) memcpy(sections, stored->data, stored->len * sizeof *sections);
    cria_metadata_set_array(m->keys, key, CRIA_META_I32, sections, CRIA_COUNT(sections));
}

/* Layers without attention have no heads of keys, and the list ends before the MTP head. */
static void mend_qwen3next(cria_mending *m) {
    const cria_meta_entry *by_layer = cria_metadata_find(m->keys, cria_mend_setting(m, "attention.head_count_kv"));
    int64_t most = 0, n_heads;
    for (size_t i = 0; by_layer && by_layer->is_array && i < by_layer->len; i++)
        if (cria_meta_entry_integer(by_layer, i, &n_heads) && n_heads > most) most = n_heads;
    if (most > 0) set_count(m, "attention.head_count_kv", (double)most);
    cria_mend_qwen35_mtp(m);
}

static void mend_qwen35(cria_mending *m) {
    mend_qwen3next(m);
    mend_rope_sections(m, 11, 11, 10);
}

/* attn_factor is transformers' attention_factor here, which replaces YaRN's usual magnitude and does not multiply it.
 */
static void mend_yarn_magnitude(cria_mending *m) {
    const char *key = cria_mend_setting(m, "rope.scaling.attn_factor");
    if (!has(m, key) || !cria_str_is(text_of(m, cria_mend_setting(m, "rope.scaling.type")), "yarn")) return;
    copy_setting(m, "rope.scaling.attn_factor", "rope.scaling.yarn_attn_factor");
    cria_metadata_set_f32(m->keys, key, 1);
}

static void mend_olmo(cria_mending *m) {
    mend_yarn_magnitude(m);
    supply_word(m, "tokenizer.ggml.pre", "dbrx");
}

static bool is_ollamas_laguna(const cria_mending *m) {
    return has(m, "laguna.rope.swa.freq_base") || cria_checkpoint_find(m->file, "blk.0.attn_g.weight");
}

/* llama.cpp's files misname this norm. */
static bool is_ollamas_lfm2(const cria_mending *m) {
    return cria_checkpoint_find(m->file, "output_norm.weight") &&
           !cria_checkpoint_find(m->file, "token_embd_norm.weight");
}

static void mend_lfm2(cria_mending *m) {
    cria_metadata_set_string(m->keys, "tokenizer.ggml.pre", cria_str_of("lfm2"));
}

static void mend_qwen25_vl(cria_mending *m) {
    supply_word(m, "tokenizer.ggml.pre", "qwen2");
    mend_rope_sections(m, 16, 24, 24);
}

static void mend_qwen3_vl(cria_mending *m) {
    supply_word(m, "tokenizer.ggml.pre", "qwen2");
    mend_rope_sections(m, 24, 20, 20);
    const cria_meta_entry *taps = cria_metadata_find(m->keys, cria_mend_setting(m, "vision.deepstack_visual_indexes"));
    if (taps) set_count(m, "n_deepstack_layers", (double)taps->len);
}

static bool is_omni_with_experts(const cria_mending *m) {
    return number_of(m, "nemotron_h_omni.expert_count") > 0;
}

/* The widths of a head and of the latent have changed places. */
static void mend_latent_widths(cria_mending *m) {
    double rank = setting_of(m, "attention.kv_lora_rank"), d_head = setting_of(m, "attention.key_length");
    double d_value = setting_of(m, "attention.value_length");
    set_count(m, "attention.key_length_mla", d_head);
    set_count(m, "attention.value_length_mla", d_value > 0 ? d_value : d_head);
    set_count(m, "attention.key_length", rank + setting_of(m, "rope.dimension_count"));
    set_count(m, "attention.value_length", rank);
    set_count(m, "attention.head_count_kv", 1);
}

static void mend_glm47_flash(cria_mending *m) {
    mend_latent_widths(m);
    cria_metadata_set_string(m->keys, "tokenizer.ggml.pre", cria_str_of("glm4"));
}

/* So are llama.cpp's own files from before it cached the latent. */
static bool has_whole_latent_matrices(const cria_mending *m) {
    return !has(m, "deepseek2.attention.key_length_mla");
}

static void mend_deepseek(cria_mending *m) {
    mend_latent_widths(m);
    cria_mend_split_latent(m, count_of(m, "attention.head_count"), count_of(m, "attention.value_length_mla"));
}

static void mend_glm_ocr(cria_mending *m) {
    double share = setting_of(m, "rope.partial_rotary_factor");
    if (share > 0) set_count(m, "rope.dimension_count", share * setting_of(m, "attention.key_length"));
    copy_setting(m, "rope.mrope_section", "rope.dimension_sections");
    cria_metadata_set_string(m->keys, "tokenizer.ggml.pre", cria_str_of("chatglm-bpe"));
    cria_mend_gate_into_up(m);
}

static void mend_llama(cria_mending *m) {
    enum { LLAMA3_END_OF_TURN = 128009 };
    const cria_meta_entry *tokens = cria_metadata_find(m->keys, "tokenizer.ggml.tokens");
    if (tokens && tokens->type == CRIA_META_STRING && tokens->len > LLAMA3_END_OF_TURN &&
        cria_str_is(((const cria_str *)tokens->data)[LLAMA3_END_OF_TURN], "<|eot_id|>"))
        supply_word(m, "tokenizer.ggml.pre", "llama-bpe");
}

/* Snowflake's embedder has its map of characters in base64, with each digit a string. */
static void mend_bert(cria_mending *m) {
    static const char key[] = "tokenizer.ggml.precompiled_charsmap";
    const cria_meta_entry *stored = cria_metadata_find(m->keys, key);
    if (!stored || stored->type != CRIA_META_STRING) return;
    char *digits = cria_arena_alloc(&m->file->arena, stored->len, 1);
    m->keys->failed |= !digits;
    for (size_t i = 0; digits && i < stored->len; i++) {
        cria_str digit = ((const cria_str *)stored->data)[i];
        if (digit.len == 1) digits[i] = digit.data[0];
    }
    size_t len = digits ? cria_base64_decode((cria_str){digits, stored->len}, (uint8_t *)digits) : SIZE_MAX;
    if (len != SIZE_MAX) cria_metadata_set_array(m->keys, key, CRIA_META_U8, digits, len);
}

static const cria_renaming DEEPSEEK_TENSORS[] = {{".attn_kv_b.weight", NULL}, {0}};
static const cria_renaming EMBEDDING_GEMMA_TENSORS[] = {{"dense.0.weight", "dense_2.weight"},
                                                        {"dense.1.weight", "dense_3.weight"},
                                                        {"norm.weight", "output_norm.weight"},
                                                        {0}};
static const cria_renaming GLM_OCR_TENSORS[] = {{".attn_out.weight", ".attn_output.weight"},
                                                {".post_attn_norm.weight", ".post_attention_norm.weight"},
                                                {".post_ffn_norm.weight", ".post_ffw_norm.weight"},
                                                {".ffn_gate.weight", NULL},
                                                {0}};
static const cria_renaming LAGUNA_TENSORS[] = {{".attn_g.weight", ".attn_gate.weight"}, {0}};
static const cria_renaming LFM2_TENSORS[] = {{"output_norm.weight", "token_embd_norm.weight"}, {0}};
static const cria_renaming NEMOTRON_TENSORS[] = {
    {".ffn_latent_in.weight", ".ffn_latent_down.weight"}, {".ffn_latent_out.weight", ".ffn_latent_up.weight"}, {0}};
static const cria_renaming GEMMA4_TENSORS[] = {{".ffn_gate_inp.per_expert_scale", ".ffn_down_exps.scale"}, {0}};
static const cria_renaming QWEN35_TENSORS[] = {{".ssm_dt", ".ssm_dt.bias"}, {0}};
static const cria_renaming GPT_OSS_TENSORS[] = {{".attn_out.weight", ".attn_output.weight"},
                                                {".attn_out.bias", ".attn_output.bias"},
                                                {".attn_sinks", ".attn_sinks.weight"},
                                                {".ffn_norm.weight", ".post_attention_norm.weight"},
                                                {0}};

typedef struct {
    cria_renaming architecture;
    void (*mend)(cria_mending *m);
    const cria_renaming *tensors;
    bool (*applies)(const cria_mending *m); /* NULL: to every file of that architecture. */
} family;

/* The first that applies counts. */
static const family FAMILIES[] = {
    {{"bert", "bert"}, .mend = mend_bert},
    {{"deepseek2", "deepseek2"}, mend_deepseek, DEEPSEEK_TENSORS, has_whole_latent_matrices},
    {{"gemma3", "gemma-embedding"}, mend_embedding_gemma, EMBEDDING_GEMMA_TENSORS, is_embedding_gemma},
    {{"gemma3", "gemma3"}, .mend = mend_gemma3},
    {{"gemma4", "gemma4"}, mend_gemma4, .tensors = GEMMA4_TENSORS},
    {{"glm4", "glm4"}, .mend = NULL},
    {{"glm4moelite", "deepseek2"}, .mend = mend_glm47_flash},
    {{"glmocr", "glm4"}, mend_glm_ocr, .tensors = GLM_OCR_TENSORS},
    {{"gptoss", "gpt-oss"}, mend_gpt_oss, .tensors = GPT_OSS_TENSORS},
    {{"laguna", "laguna"}, mend_yarn_magnitude, LAGUNA_TENSORS, is_ollamas_laguna},
    {{"lfm2", "lfm2"}, mend_lfm2, LFM2_TENSORS, is_ollamas_lfm2},
    {{"lfm2moe", "lfm2moe"}, mend_lfm2, LFM2_TENSORS, is_ollamas_lfm2},
    {{"llama", "llama"}, .mend = mend_llama},
    {{"llama4", "llama4"}, .mend = NULL},
    {{"mistral3", "mistral3"}, .mend = mend_mistral3},
    {{"nemotron_h_moe", "nemotron_h_moe"}, .tensors = NEMOTRON_TENSORS},
    {{"nemotron_h_omni", "nemotron_h_moe"}, NULL, NEMOTRON_TENSORS, is_omni_with_experts},
    {{"nemotron_h_omni", "nemotron_h"}, .mend = NULL},
    {{"olmo2", "olmo2"}, .mend = mend_yarn_magnitude},
    {{"olmo3", "olmo2"}, .mend = mend_olmo},
    {{"qwen25vl", "qwen2vl"}, .mend = mend_qwen25_vl},
    {{"qwen35", "qwen35"}, mend_qwen35, .tensors = QWEN35_TENSORS},
    {{"qwen35moe", "qwen35moe"}, mend_qwen35, .tensors = QWEN35_TENSORS},
    {{"qwen3next", "qwen3next"}, mend_qwen3next, .tensors = QWEN35_TENSORS},
    {{"qwen3vl", "qwen3vl"}, .mend = mend_qwen3_vl},
    {{"qwen3vlmoe", "qwen3vlmoe"}, .mend = mend_qwen3_vl},
};

/* NULL if there is none. */
static const family *family_of(const cria_mending *m) {
    cria_str name = text_of(m, "general.architecture");
    for (const family *f = FAMILIES; f < FAMILIES + CRIA_COUNT(FAMILIES); f++)
        if (cria_str_is(name, f->architecture.theirs) && (!f->applies || f->applies(m))) return f;
    return NULL;
}

cria_status cria_mend_ollama_file(cria_checkpoint *file, cria_error *err) {
    cria_mending m = {file, &file->metadata, NULL};
    const family *f = family_of(&m);
    if (!f || has(&m, CRIA_KEY_PIPELINE)) return CRIA_OK; /* With that key, cria wrote it from a folder. */
    m.architecture = f->architecture.ours;
    if (strcmp(f->architecture.theirs, m.architecture) != 0) rename_architecture(&m, f->architecture.theirs);
    rename_keys(&m);
    if (f->mend) f->mend(&m);
    CRIA_TRY(cria_mend_tensors(&m, f->tensors, err));
    return file->metadata.failed ? cria_no_memory(err) : CRIA_OK;
}

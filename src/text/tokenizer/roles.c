#include "text/tokenizer/roles.h"

#define KEY(name) "tokenizer.ggml." name "_token_id"

enum { ENDS_GENERATION = 1, IS_SUPPRESSED = 2, MAX_SPELLINGS = 12 };

/* Many files name few of their special tokens, so the rest are known by their spellings, in order of preference. */
static const struct {
    const char *key, *older_key;
    bool ends_generation;
    const char *spellings[MAX_SPELLINGS];
} known[CRIA_N_SPECIALS] = {
    [CRIA_SPECIAL_BOS] = {KEY("bos"), .older_key = KEY("cls")},
    [CRIA_SPECIAL_EOS] = {KEY("eos"), .ends_generation = true},
    [CRIA_SPECIAL_EOT] = {KEY("eot"), .ends_generation = true,
                          .spellings = {"<|eot_id|>", "<|im_end|>", "<|return|>", "<|end|>", "<end_of_turn>", "<turn|>",
                                        "<end_of_utterance>", "<EOT>", "▁<EOT>", "<｜end▁of▁sentence｜>",
                                        "<|endoftext|>", "<|end_of_text|>"}},
    [CRIA_SPECIAL_EOM] = {KEY("eom"), .ends_generation = true, .spellings = {"<|eom_id|>"}},
    [CRIA_SPECIAL_UNKNOWN] = {.key = KEY("unknown")},
    [CRIA_SPECIAL_SEPARATOR] = {.key = KEY("seperator")}, /* GGUF spells it so. */
    [CRIA_SPECIAL_PADDING] = {.key = KEY("padding")},
    [CRIA_SPECIAL_MASK] = {.key = KEY("mask")},
    [CRIA_SPECIAL_FIM_PREFIX] = {KEY("fim_pre"), KEY("prefix"),
                                 .spellings = {"<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>",
                                               "<PRE>", "▁<PRE>", "<|code_prefix|>", "<|prefix|>"}},
    [CRIA_SPECIAL_FIM_SUFFIX] = {KEY("fim_suf"), KEY("suffix"),
                                 .spellings = {"<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>",
                                               "<SUF>", "▁<SUF>", "<|code_suffix|>", "<|suffix|>"}},
    [CRIA_SPECIAL_FIM_MIDDLE] = {KEY("fim_mid"), KEY("middle"),
                                 .spellings = {"<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>",
                                               "<MID>", "▁<MID>", "<|code_middle|>", "<|middle|>"}},
    [CRIA_SPECIAL_FIM_PADDING] = {KEY("fim_pad"), .ends_generation = true,
                                  .spellings = {"<|fim_pad|>", "<fim-pad>", "<fim_pad>"}},
    [CRIA_SPECIAL_FIM_REPOSITORY] = {KEY("fim_rep"), .ends_generation = true,
                                     .spellings = {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>",
                                                   "<reponame>"}},
    [CRIA_SPECIAL_FIM_SEPARATOR] = {KEY("fim_sep"), .ends_generation = true, .spellings = {"<|file_sep|>"}},
};

/* llama.cpp's converter does not keep generation_config.json's list of end tokens. */
static const char *const end_spellings[] = {
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|endoftext|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<|calls|>",
    "<|flush|>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<eos>",
    "<turn|>",
    "<|tool_response>",
    "<EOT>",
    "[EOT]",
    "[EOS]",
    "[e~[",
    "<｜end▁of▁sentence｜>",
};

bool cria_spells_end_of_turn(cria_str spelling) {
    if (spelling.len == 0 || (spelling.data[0] != '<' && spelling.data[0] != '[')) return false;
    for (size_t i = 0; i < CRIA_COUNT(end_spellings); i++)
        if (cria_str_is(spelling, end_spellings[i])) return true;
    return false;
}

const char *cria_special_key(cria_special role) {
    return known[role].key;
}

cria_status cria_special_read(const cria_metadata *metadata, cria_special role, size_t n_vocab, cria_token *out,
                              cria_error *err) {
    const cria_meta_entry *stored = cria_metadata_find(metadata, known[role].key);
    if (!stored && known[role].older_key) stored = cria_metadata_find(metadata, known[role].older_key);
    if (!stored) return CRIA_OK;
    int64_t id;
    if (stored->is_array || !cria_meta_entry_integer(stored, 0, &id))
        return cria_fail(err, CRIA_ERR_CORRUPT, "%s is not a token's id", stored->key);
    *out = (uint64_t)id < n_vocab ? (cria_token)id : CRIA_NO_TOKEN;
    return CRIA_OK;
}

/* A byte-level vocabulary learns tokens such as "</s>" from web pages, and there they mean nothing. */
static cria_token find_marker(const cria_vocab *vocab, const char *spelling) {
    cria_token token = cria_vocab_find(vocab, cria_str_of(spelling));
    bool is_learned = token != CRIA_NO_TOKEN && vocab->kinds[token] == CRIA_TOKEN_NORMAL;
    return is_learned && vocab->spelling == CRIA_SPELLING_BYTE_LEVEL ? CRIA_NO_TOKEN : token;
}

static bool has_marker(const cria_vocab *vocab, const char *spelling) {
    return find_marker(vocab, spelling) != CRIA_NO_TOKEN;
}

static void mark(cria_roles *roles, cria_token token, uint8_t set) {
    if (token != CRIA_NO_TOKEN) roles->sets[token] |= set;
}

static cria_status read_specials(cria_roles *roles, const cria_metadata *metadata, const json_t *defaults,
                                 const cria_vocab *vocab, cria_error *err) {
    for (cria_special role = 0; role < CRIA_COUNT(known); role++) {
        cria_token *token = &roles->specials[role];
        *token = cria_json_token(json_object_get(defaults, known[role].key), vocab->len);
        CRIA_TRY(cria_special_read(metadata, role, vocab->len, token, err));
        for (size_t i = 0; i < MAX_SPELLINGS && known[role].spellings[i] && *token == CRIA_NO_TOKEN; i++)
            *token = find_marker(vocab, known[role].spellings[i]);
        if (known[role].ends_generation) mark(roles, *token, ENDS_GENERATION);
    }
    return CRIA_OK;
}

static void mark_spelled_ends(cria_roles *roles, const cria_vocab *vocab) {
    for (size_t i = 0; i < CRIA_COUNT(end_spellings); i++)
        mark(roles, find_marker(vocab, end_spellings[i]), ENDS_GENERATION);
    /* Gemma has it as an HTML tag. */
    cria_token end_of_sentence = find_marker(vocab, "</s>");
    if (end_of_sentence != CRIA_NO_TOKEN && vocab->kinds[end_of_sentence] == CRIA_TOKEN_CONTROL)
        mark(roles, end_of_sentence, ENDS_GENERATION);
    /* In gpt-oss and its like, it closes one of the several messages in a turn. */
    bool has_channels = (has_marker(vocab, "<|return|>") && has_marker(vocab, "<|call|>")) ||
                        (has_marker(vocab, "<|flush|>") && has_marker(vocab, "<|calls|>"));
    if (has_channels && has_marker(vocab, "<|end|>")) roles->sets[find_marker(vocab, "<|end|>")] &= ~ENDS_GENERATION;
}

static cria_status mark_listed(cria_roles *roles, const cria_metadata *metadata, const char *key, size_t n_vocab,
                               uint8_t set, cria_error *err) {
    const cria_meta_entry *stored;
    CRIA_TRY(cria_metadata_array(metadata, key, CRIA_META_I32, &stored, err));
    for (size_t i = 0; stored && i < stored->len; i++) {
        int32_t id = ((const int32_t *)stored->data)[i];
        if (id >= 0 && (size_t)id < n_vocab) mark(roles, (cria_token)id, set);
    }
    return CRIA_OK;
}

static bool list_members(const cria_roles *roles, size_t n_vocab, uint8_t set, cria_token_array *out) {
    for (cria_token token = 0; token < n_vocab; token++)
        if ((roles->sets[token] & set) && !cria_array_push(out, token)) return false;
    return true;
}

cria_status cria_roles_init(cria_roles *roles, const cria_metadata *metadata, const json_t *pipeline,
                            const cria_vocab *vocab, cria_error *err) {
    roles->sets = cria_calloc(vocab->len, sizeof *roles->sets);
    if (!roles->sets) return cria_no_memory(err);
    CRIA_TRY(read_specials(roles, metadata, json_object_get(pipeline, "default_ids"), vocab, err));
    mark_spelled_ends(roles, vocab);
    CRIA_TRY(mark_listed(roles, metadata, CRIA_KEY_END_TOKENS, vocab->len, ENDS_GENERATION, err));
    CRIA_TRY(mark_listed(roles, metadata, "tokenizer.ggml.suppress_tokens", vocab->len, IS_SUPPRESSED, err));
    bool listed = list_members(roles, vocab->len, ENDS_GENERATION, &roles->end_tokens) &&
                  list_members(roles, vocab->len, IS_SUPPRESSED, &roles->suppressed);
    return listed ? CRIA_OK : cria_no_memory(err);
}

void cria_roles_deinit(cria_roles *roles) {
    cria_free(roles->end_tokens.data);
    cria_free(roles->suppressed.data);
    cria_free(roles->sets);
    *roles = (cria_roles){0};
}

bool cria_roles_end_generation(const cria_roles *roles, cria_token token) {
    return roles->sets[token] & ENDS_GENERATION;
}

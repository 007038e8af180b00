/* The special, end-of-generation and suppressed tokens of a folder, and those that are put around a text. */
#include "text/tokenizer/import.h"

#include "text/tokenizer/roles.h"

/* ---- Special tokens ---- */

/* The same setting may be in any of these; a multimodal model nests its text model's. */
static const json_t *setting(const cria_import *import, const char *key) {
    const json_t *files[] = {import->generation_config, import->config, json_object_get(import->config, "text_config")};
    for (size_t i = 0; i < CRIA_COUNT(files); i++) {
        const json_t *value = json_object_get(files[i], key);
        if (value && !json_is_null(value)) return value;
    }
    return NULL;
}

/* A token is named by a string, or by an object with one. */
static cria_token named_token(const cria_import *import, const char *key) {
    const json_t *name = json_object_get(import->tokenizer_config, key);
    if (!name || json_is_null(name)) name = json_object_get(import->special_tokens_map, key);
    return cria_import_find(import, json_is_object(name) ? cria_field_str(name, "content") : cria_json_str(name));
}

static cria_token numbered_token(const cria_import *import, const char *key) {
    const json_t *id = setting(import, key);
    return cria_json_token(json_is_array(id) ? json_array_get(id, 0) : id, import->n_vocab);
}

static cria_token either(cria_token preferred, cria_token otherwise) {
    return preferred != CRIA_NO_TOKEN ? preferred : otherwise;
}

static cria_token unknown_token(const cria_import *import) {
    const json_t *spelling = json_object_get(import->model, "unk_token");
    if (spelling) return cria_import_find(import, cria_json_str(spelling));
    return cria_json_token(json_object_get(import->model, "unk_id"), import->n_vocab);
}

static void find_specials(const cria_import *import, cria_token *specials) {
    cria_token first = either(named_token(import, "bos_token"), named_token(import, "cls_token"));
    cria_token last = either(named_token(import, "eos_token"), named_token(import, "sep_token"));
    for (size_t role = 0; role < CRIA_N_SPECIALS; role++) specials[role] = CRIA_NO_TOKEN;
    specials[CRIA_SPECIAL_BOS] = either(first, numbered_token(import, "bos_token_id"));
    specials[CRIA_SPECIAL_EOS] = either(last, numbered_token(import, "eos_token_id"));
    specials[CRIA_SPECIAL_UNKNOWN] = either(unknown_token(import), named_token(import, "unk_token"));
    specials[CRIA_SPECIAL_SEPARATOR] = named_token(import, "sep_token");
    specials[CRIA_SPECIAL_PADDING] = either(named_token(import, "pad_token"), numbered_token(import, "pad_token_id"));
    specials[CRIA_SPECIAL_MASK] = named_token(import, "mask_token");
}

/* llama.cpp has no list of the tokens that end a turn. Where it would know none of them by its spelling, as with GLM's
 * <|user|> and <|observation|>, two can go under GGUF's keys. */
static void name_turn_ends(const cria_import *import, cria_token *specials) {
    const json_t *listed = setting(import, "eos_token_id");
    cria_token ends[2] = {CRIA_NO_TOKEN, CRIA_NO_TOKEN};
    for (size_t i = 0, n_found = 0; i < json_array_size(listed); i++) {
        cria_token token = cria_json_token(json_array_get(listed, i), import->n_vocab);
        if (token == CRIA_NO_TOKEN || token == specials[CRIA_SPECIAL_EOS]) continue;
        if (cria_spells_end_of_turn(import->spellings[token])) return;
        if (n_found < CRIA_COUNT(ends)) ends[n_found++] = token;
    }
    specials[CRIA_SPECIAL_EOT] = ends[0];
    specials[CRIA_SPECIAL_EOM] = ends[1];
}

/* A setting that is one id or a list of them. Ids outside the vocabulary are dropped. */
static cria_status write_id_list(cria_import *import, const char *name, bool accepts_one, const char *key) {
    const json_t *listed = setting(import, name);
    if (!listed) return CRIA_OK;
    size_t n_listed = json_is_array(listed) ? json_array_size(listed) : 1, len = 0;
    int32_t *ids = cria_arena_alloc(&import->arena, n_listed, sizeof *ids);
    if (!ids) return cria_no_memory(import->err);
    for (size_t i = 0; i < n_listed; i++) {
        const json_t *id = accepts_one && !json_is_array(listed) ? listed : json_array_get(listed, i);
        if (!json_is_integer(id))
            return cria_fail(import->err, CRIA_ERR_CORRUPT, "%s in the configuration of %s is not a list of token ids",
                             name, import->folder);
        if (cria_json_token(id, import->n_vocab) != CRIA_NO_TOKEN) ids[len++] = (int32_t)json_integer_value(id);
    }
    if (len) cria_metadata_set_array(import->metadata, key, CRIA_META_I32, ids, len);
    return CRIA_OK;
}

/* ---- Frames ---- */

static cria_status put_template(cria_import *import, const json_t *processor, const char *key) {
    const json_t *items = json_object_get(processor, key);
    json_t *frame = json_array();
    CRIA_TRY(cria_import_set(import, import->pipeline, key, frame));
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *text = json_object_get(json_object_get(json_array_get(items, i), "Sequence"), "id");
        cria_str name = cria_field_str(json_object_get(json_array_get(items, i), "SpecialToken"), "id");
        json_t *ids = json_object_get(json_object_get(json_object_get(processor, "special_tokens"), name.data), "ids");
        if (!text && !json_is_array(ids))
            return cria_fail(import->err, CRIA_ERR_CORRUPT,
                             "the post-processor in tokenizer.json has no ids for \"%.*s\"", CRIA_STR_ARG(name));
        if (text ? json_array_append(frame, text) : json_array_extend(frame, ids)) return cria_no_memory(import->err);
    }
    return CRIA_OK;
}

/* In `layout`, [ is the first token, ] the last, and A and B are the texts. */
static cria_status put_frame(cria_import *import, const char *key, const char *layout, cria_token first,
                             cria_token last) {
    json_t *frame = json_array();
    CRIA_TRY(cria_import_set(import, import->pipeline, key, frame));
    for (; *layout; layout++) {
        cria_token token = *layout == '[' ? first : last;
        if (*layout == 'A' || *layout == 'B')
            CRIA_TRY(cria_import_append(import, frame, json_stringn(layout, 1)));
        else if (token != CRIA_NO_TOKEN)
            CRIA_TRY(cria_import_append(import, frame, json_integer(token)));
    }
    return CRIA_OK;
}

static cria_status put_frames_of_encoder(cria_import *import, const json_t *processor, const char *pair_layout) {
    cria_token first = cria_json_token(json_array_get(json_object_get(processor, "cls"), 1), import->n_vocab);
    cria_token last = cria_json_token(json_array_get(json_object_get(processor, "sep"), 1), import->n_vocab);
    CRIA_TRY(put_frame(import, "single", "[A]", first, last));
    return put_frame(import, "pair", pair_layout, first, last);
}

static cria_status put_frames(cria_import *import, const cria_token *specials) {
    json_t *declared = json_object_get(import->declared.rest, "post_processor"), *step;
    if ((step = cria_import_find_step(declared, "TemplateProcessing"))) {
        CRIA_TRY(put_template(import, step, "single"));
        return put_template(import, step, "pair");
    }
    if ((step = cria_import_find_step(declared, "BertProcessing"))) return put_frames_of_encoder(import, step, "[A]B]");
    if ((step = cria_import_find_step(declared, "RobertaProcessing")))
        return put_frames_of_encoder(import, step, "[A]]B]");
    cria_str type = cria_field_str(declared, "type");
    if (type.len && !cria_str_is(type, "ByteLevel") && !cria_str_is(type, "Sequence"))
        return cria_fail(import->err, CRIA_ERR_UNSUPPORTED, "the post-processor \"%.*s\" is not supported",
                         CRIA_STR_ARG(type));
    bool adds_bos = cria_field_bool(import->tokenizer_config, "add_bos_token", false);
    bool adds_eos = cria_field_bool(import->tokenizer_config, "add_eos_token", false);
    cria_token first = adds_bos ? specials[CRIA_SPECIAL_BOS] : CRIA_NO_TOKEN;
    cria_token last = adds_eos ? specials[CRIA_SPECIAL_EOS] : CRIA_NO_TOKEN;
    CRIA_TRY(put_frame(import, "single", "[A]", first, last));
    return put_frame(import, "pair", "[A][B]", first, last);
}

/* GGUF describes the frames by three flags, which refer to the special tokens. */
static void write_frame_flags(const cria_import *import, cria_token *specials) {
    const json_t *single = json_object_get(import->pipeline, "single"),
                 *pair = json_object_get(import->pipeline, "pair");
    size_t len = json_array_size(single);
    cria_token first = cria_json_token(json_array_get(single, 0), import->n_vocab);
    cria_token last = cria_json_token(json_array_get(single, len - 1), import->n_vocab);
    bool adds_first = first != CRIA_NO_TOKEN, adds_last = last != CRIA_NO_TOKEN;
    bool is_wordpiece = cria_field_is(import->model, "type", "WordPiece");
    bool separates = is_wordpiece || (adds_first && adds_last && json_array_size(pair) > len + 2);
    specials[CRIA_SPECIAL_BOS] = either(first, specials[CRIA_SPECIAL_BOS]);
    specials[CRIA_SPECIAL_EOS] = either(last, specials[CRIA_SPECIAL_EOS]);
    if (separates) specials[CRIA_SPECIAL_SEPARATOR] = either(specials[CRIA_SPECIAL_SEPARATOR], last);
    cria_metadata_set_bool(import->metadata, "tokenizer.ggml.add_bos_token", adds_first);
    cria_metadata_set_bool(import->metadata, "tokenizer.ggml.add_eos_token", adds_last && !is_wordpiece);
    cria_metadata_set_bool(import->metadata, "tokenizer.ggml.add_sep_token", separates);
}

cria_status cria_import_roles(cria_import *import) {
    cria_token specials[CRIA_N_SPECIALS], unknown = unknown_token(import);
    find_specials(import, specials);
    if (unknown != CRIA_NO_TOKEN) CRIA_TRY(cria_import_set(import, import->model, "unk_id", json_integer(unknown)));
    CRIA_TRY(put_frames(import, specials));
    write_frame_flags(import, specials);
    name_turn_ends(import, specials);
    for (cria_special role = 0; role < CRIA_COUNT(specials); role++)
        if (specials[role] != CRIA_NO_TOKEN)
            cria_metadata_set_u32(import->metadata, cria_special_key(role), specials[role]);
    CRIA_TRY(write_id_list(import, "eos_token_id", true, CRIA_KEY_END_TOKENS));
    return write_id_list(import, "suppress_tokens", false, "tokenizer.ggml.suppress_tokens");
}

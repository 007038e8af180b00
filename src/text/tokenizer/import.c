/* From a Hugging Face folder to GGUF's keys: the files, and the names under which llama.cpp reads the result. */
#include "text/tokenizer/import.h"

#include "base/file.h"
#include "text/tokenizer/presets.h"

static cria_status read_files(cria_import *import) {
    const char *path = cria_import_path(import, "tokenizer.json");
    if (!path) return cria_no_memory(import->err);
    if (!cria_path_exists(path))
        return cria_fail(import->err, CRIA_ERR_NOT_FOUND,
                         "%s has no tokenizer.json; AutoTokenizer's save_pretrained in transformers writes one",
                         import->folder);
    CRIA_TRY(cria_tables_read(&import->declared, path, import->err));
    CRIA_TRY(cria_import_read_json(import, "tokenizer_config.json", &import->tokenizer_config));
    CRIA_TRY(cria_import_read_json(import, "special_tokens_map.json", &import->special_tokens_map));
    CRIA_TRY(cria_import_read_json(import, "config.json", &import->config));
    return cria_import_read_json(import, "generation_config.json", &import->generation_config);
}

static const char *gguf_model_name(const cria_import *import) {
    if (cria_field_is(import->model, "type", "WordPiece")) return "bert";
    if (cria_field_is(import->model, "type", "Unigram")) return "t5";
    if (cria_pipeline_spelling(import->pipeline) != CRIA_SPELLING_METASPACE) return "gpt2";
    return cria_str_starts_with(cria_field_str(import->config, "model_type"), cria_str_of("gemma4")) ? "gemma4"
                                                                                                     : "llama";
}

static cria_str gguf_pre_name(const cria_import *import, const char *model_name) {
    if (strcmp(model_name, "gpt2") != 0) return cria_str_of(strcmp(model_name, "gemma4") == 0 ? "gemma4" : "default");
    bool is_byte_level = cria_pipeline_spelling(import->pipeline) == CRIA_SPELLING_BYTE_LEVEL;
    cria_str name = cria_preset_recognise(import->pipeline, cria_field_str(import->config, "model_type"));
    /* llama.cpp refuses a name that it does not know, which is better than other ids. */
    return is_byte_level && name.len ? name : cria_str_of("cria");
}

static void write_gguf_names(cria_import *import) {
    cria_metadata *metadata = import->metadata;
    const char *name = import->gguf_model = gguf_model_name(import);
    cria_metadata_set_string(metadata, "tokenizer.ggml.model", cria_str_of(name));
    cria_metadata_set_string(metadata, "tokenizer.ggml.pre", gguf_pre_name(import, name));
    if (strcmp(name, "bert") != 0) {
        bool adds_space = cria_pipeline_prefix(import->pipeline) != CRIA_PREFIX_NONE;
        cria_metadata_set_bool(metadata, "tokenizer.ggml.add_space_prefix", adds_space);
    }
}

static cria_status write_pipeline(const cria_import *import) {
    size_t len = json_dumpb(import->pipeline, NULL, 0, JSON_COMPACT);
    char *text = cria_malloc(len, 1);
    bool written = len && text && json_dumpb(import->pipeline, text, len, JSON_COMPACT) == len;
    if (written) cria_metadata_set_string(import->metadata, CRIA_KEY_PIPELINE, (cria_str){text, len});
    cria_free(text);
    return written && !import->metadata->failed ? CRIA_OK : cria_no_memory(import->err);
}

static cria_status translate(cria_import *import, size_t n_vocab) {
    CRIA_TRY(cria_import_steps(import));
    write_gguf_names(import);
    CRIA_TRY(cria_import_vocab(import, n_vocab));
    CRIA_TRY(cria_import_roles(import));
    CRIA_TRY(cria_import_chat_templates(import));
    return write_pipeline(import);
}

cria_status cria_tokenizer_import(const char *folder, size_t n_vocab, cria_metadata *metadata, cria_error *err) {
    cria_import import = {.folder = folder, .metadata = metadata, .err = err};
    cria_status status = read_files(&import);
    if (status == CRIA_OK) status = translate(&import, n_vocab);
    json_t *owned[] = {import.tokenizer_config, import.special_tokens_map, import.config, import.generation_config,
                       import.pipeline};
    for (size_t i = 0; i < CRIA_COUNT(owned); i++) json_decref(owned[i]);
    cria_tables_deinit(&import.declared);
    cria_arena_deinit(&import.arena);
    return status;
}

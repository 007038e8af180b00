/* import.h: the state that the stages of cria_tokenizer_import share. */
#pragma once

#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/tables.h"
#include "text/tokenizer/tokenizer.h"

typedef struct {
    const char *folder;
    cria_metadata *metadata;
    cria_arena arena;
    cria_error *err;

    cria_tables declared;                                                       /* tokenizer.json */
    json_t *tokenizer_config, *special_tokens_map, *config, *generation_config; /* NULL if the file is absent. */

    json_t *pipeline;
    json_t *model;          /* The pipeline's. */
    const char *gguf_model; /* The value of tokenizer.ggml.model. */
    cria_str *spellings;    /* As in tokenizer.json. */
    size_t n_vocab;
} cria_import;

/* The stages, in order. Each writes its GGUF keys and its part of the pipeline. */
cria_status cria_import_steps(cria_import *import);
cria_status cria_import_vocab(cria_import *import, size_t n_vocab);
cria_status cria_import_roles(cria_import *import);
cria_status cria_import_chat_templates(cria_import *import);

/* The first step of that type in `declared`, which is one step or a sequence of them. NULL if there is none. */
json_t *cria_import_find_step(json_t *declared, const char *type);
/* NULL when memory runs out. */
const char *cria_import_path(cria_import *import, const char *name);
/* *out is NULL if the folder has no such file. */
cria_status cria_import_read_json(cria_import *import, const char *name, json_t **out);

/* The token that tokenizer.json spells so, or CRIA_NO_TOKEN. It searches the whole vocabulary. */
cria_token cria_import_find(const cria_import *import, cria_str spelling);

/* These take over `value`, which is NULL if memory ran out. */
static inline cria_status cria_import_set(cria_import *import, json_t *object, const char *key, json_t *value) {
    return json_object_set_new(object, key, value) == 0 ? CRIA_OK : cria_no_memory(import->err);
}

static inline cria_status cria_import_append(cria_import *import, json_t *array, json_t *value) {
    return json_array_append_new(array, value) == 0 ? CRIA_OK : cria_no_memory(import->err);
}

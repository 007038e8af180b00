#include "load/vision/projector.h"

#include "format/mix.h"
#include "model/import/derive.h"
#include "model/ollama/ollama.h"
#include "model/tower.h"

static const char MAKER_KEY[] = "general.quantized_by", MAKER[] = "cria";

/* llama.cpp counts Pixtral's [IMG_BREAK] as a part of the image, and so looks for its embedding in the projector. */
static cria_status add_line_break(cria_checkpoint *projector, const cria_checkpoint *model, cria_error *err) {
    cria_str type = {0};
    const cria_meta_entry *tokens;
    CRIA_TRY(cria_metadata_string(&projector->metadata, "clip.projector_type", &type, err));
    CRIA_TRY(cria_metadata_array(&model->metadata, "tokenizer.ggml.tokens", CRIA_META_STRING, &tokens, err));
    const cria_tensor *table = cria_checkpoint_find(model, "token_embd.weight");
    if (!cria_str_is(type, "pixtral") || !tokens || !table) return CRIA_OK;

    cria_importer im = {.out = projector};
    size_t *token = cria_import_alloc(&im, 1, sizeof *token);
    if (!token) return cria_no_memory(err);
    while (*token < tokens->len && !cria_str_is(((const cria_str *)tokens->data)[*token], "[IMG_BREAK]")) ++*token;
    if (*token >= table->shape[1]) return cria_fail(err, CRIA_ERR_CORRUPT, "the vocabulary lacks [IMG_BREAK]");
    cria_tensor row = cria_tensor_encoded(cria_gather(&im, table, CRIA_ACROSS_ROWS, token, 1), CRIA_TYPE_F32);
    row.name = "v.token_embd.img_break";
    row.rank = 1;
    return cria_import_failed(&im) ? cria_no_memory(err) : cria_checkpoint_add(projector, row, err);
}

cria_status cria_projector_open_file(cria_projector *projector, const char *path, cria_error *err) {
    projector->checkpoint = &projector->original;
    return cria_checkpoint_open_gguf(&projector->original, path, err);
}

cria_status cria_projector_open(cria_projector *projector, const cria_source *source, const char *path,
                                const char *quant, cria_error *err) {
    cria_checkpoint *out = &projector->original;
    projector->checkpoint = out;
    bool is_folder = source->translated.tensors.len > 0;
    CRIA_TRY(is_folder ? cria_tower_import(path, &source->stored, out, err)
                       : cria_translate_ollama_tower(&source->stored.metadata, &source->inner_tower, out, err));
    CRIA_TRY(add_line_break(out, is_folder ? &source->translated : &source->stored, err));
    cria_metadata_set_string(&out->metadata, MAKER_KEY, cria_str_of(MAKER));
    if (out->metadata.failed) return cria_no_memory(err);
    if (!quant) return CRIA_OK;
    projector->checkpoint = &projector->quantised;
    return cria_checkpoint_quantise(&projector->quantised, out, cria_mix_for_tower(quant), err);
}

void cria_projector_close(cria_projector *projector) {
    cria_checkpoint_close(&projector->quantised);
    cria_checkpoint_close(&projector->original);
    *projector = (cria_projector){0};
}

bool cria_projector_is_converted(const char *path) {
    cria_checkpoint file = {0};
    cria_str maker = CRIA_STR("");
    if (cria_checkpoint_open_gguf(&file, path, NULL) == CRIA_OK)
        cria_metadata_string(&file.metadata, MAKER_KEY, &maker, NULL);
    bool is_ours = cria_str_is(maker, MAKER);
    cria_checkpoint_close(&file);
    return is_ours;
}

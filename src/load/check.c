#include "load/check.h"

#include "model/drafter.h"
#include "model/model.h"
#include "text/tokenizer/tokenizer.h"

static cria_status if_refusal(cria_status status) {
    return status == CRIA_ERR_UNSUPPORTED || status == CRIA_ERR_LIMIT ? status : CRIA_OK;
}

static cria_status check_graph(const cria_checkpoint *checkpoint, cria_error *err) {
    cria_graph *graph;
    cria_status status = cria_model_build_graph(checkpoint, &graph, err);
    cria_graph_destroy(graph);
    return if_refusal(status);
}

static cria_status check_tokenizer(const cria_checkpoint *checkpoint, cria_error *err) {
    cria_tokenizer *tokenizer = NULL;
    cria_status status = cria_tokenizer_create(&checkpoint->metadata, &tokenizer, err);
    cria_tokenizer_destroy(tokenizer);
    return if_refusal(status);
}

cria_status cria_model_check(const char *path, cria_source_options options, cria_error *err) {
    cria_source source = {0};
    cria_status status = cria_source_open(&source, path, options, err);
    if (status == CRIA_OK && !cria_is_only_a_drafter(source.checkpoint)) {
        if (!options.vocab_only) status = check_graph(source.checkpoint, err);
        if (status == CRIA_OK) status = check_tokenizer(source.checkpoint, err);
        if (status != CRIA_OK) cria_error_prefix(err, "%s", path);
    }
    cria_source_close(&source);
    return if_refusal(status);
}

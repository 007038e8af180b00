/* From a checkpoint to its architecture, and so to its sizes and its graph. */
#include "model/model.h"

#include "model/pooled.h"

cria_status cria_builder_init(cria_builder *b, const cria_checkpoint *checkpoint, cria_error *err) {
    *b = (cria_builder){0};
    cria_str kind = CRIA_STR("model"), name = {0};
    CRIA_TRY(cria_metadata_string(&checkpoint->metadata, "general.type", &kind, err));
    CRIA_TRY(cria_metadata_string(&checkpoint->metadata, "general.architecture", &name, err));
    if (cria_str_is(kind, "adapter"))
        return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                         "this file is an adapter; name it with `adapters`, beside its model");
    if (!cria_str_is(kind, "model"))
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "this file's general.type is \"%.*s\"; give a model's file instead",
                         CRIA_STR_ARG(kind));
    if (name.len == 0) return cria_fail(err, CRIA_ERR_CORRUPT, "the key general.architecture is missing");
    const cria_architecture *architecture;
    CRIA_TRY(cria_architecture_find(CRIA_BY_GGUF_NAME, name, &architecture, err));
    return cria_builder_init_as(b, architecture, checkpoint, err);
}

cria_status cria_model_read_sizes(const cria_checkpoint *checkpoint, cria_model_info *info, cria_error *err) {
    cria_builder b;
    cria_status status = cria_builder_init(&b, checkpoint, err);
    if (status == CRIA_OK) {
        size_t pooling = cria_count_or(&b, "pooling_type", CRIA_POOLING_NONE);
        if (pooling > CRIA_POOLING_RANK)
            cria_graph_fail(b.g, CRIA_ERR_UNSUPPORTED, "unknown pooling_type %zu", pooling);
        info->pooling = (cria_pooling)pooling;
        info->n_layers = (uint32_t)cria_depth(&b);
        info->d_model = info->d_embedding = (uint32_t)b.d_model;
        info->n_ctx_train = (uint32_t)cria_count(&b, "context_length");
        status = cria_builder_status(&b, err);
    }
    cria_builder_deinit(&b);
    return status;
}

static cria_status build(const cria_checkpoint *checkpoint, size_t n_image_parts, cria_graph **out, cria_graph **pooled,
                         cria_error *err) {
    *out = NULL;
    cria_builder b;
    cria_status status = cria_builder_init(&b, checkpoint, err);
    if (status == CRIA_OK) {
        b.n_image_parts = n_image_parts;
        b.g->is_encoder = !cria_flag_or(&b, "attention.causal", true);
        b.architecture->build(&b);
        b.g->images_are_spans &= n_image_parts > 0;
        if (b.g->imports.len != n_image_parts)
            cria_graph_fail(b.g, CRIA_ERR_UNSUPPORTED, "this %s model cannot take the tower's rows",
                            b.architecture->name);
        cria_build_dense_modules(&b);
        status = cria_builder_finish(&b, out, err);
    }
    if (status == CRIA_OK && pooled) {
        *pooled = b.pooled;
        b.pooled = NULL;
    }
    cria_builder_deinit(&b);
    return status;
}

cria_status cria_model_build_graphs(const cria_checkpoint *checkpoint, cria_graph **out, cria_graph **pooled,
                                    cria_error *err) {
    return build(checkpoint, 0, out, pooled, err);
}

cria_status cria_model_build_seeing_graph(const cria_checkpoint *checkpoint, size_t n_image_parts, cria_graph **out,
                                          cria_error *err) {
    return build(checkpoint, n_image_parts, out, NULL, err);
}

#include "load/draft.h"

#include "base/span.h"
#include "format/mix.h"
#include "load/stamp.h"
#include "model/model.h"

#include <strings.h>

/* Models of one family pad their vocabularies to different sizes. */
enum { MAX_PADDING_TOKENS = 512 };

/* A drafter's bits never reach the output, so it may as well be small. */
static const char *const DEFAULT_QUANT = "Q8_0";

static cria_status check_tokens_agree(const cria_tokenizer *ours, const cria_tokenizer *targets, cria_error *err) {
    size_t n_ours = cria_tokenizer_n_vocab(ours), n_targets = cria_tokenizer_n_vocab(targets);
    if (cria_max(n_ours, n_targets) - cria_min(n_ours, n_targets) > MAX_PADDING_TOKENS)
        return cria_fail(err, CRIA_ERR_INVALID,
                         "its vocabulary has %zu tokens and the target's %zu; choose a model of the same family",
                         n_ours, n_targets);
    for (cria_token token = 0; token < cria_min(n_ours, n_targets); token++) {
        cria_str our_text = cria_tokenizer_bytes(ours, token), target_text = cria_tokenizer_bytes(targets, token);
        bool is_text = cria_tokenizer_kind(ours, token) == CRIA_TOKEN_NORMAL ||
                       cria_tokenizer_kind(targets, token) == CRIA_TOKEN_NORMAL;
        if (is_text && !cria_str_equal(our_text, target_text))
            return cria_fail(
                err, CRIA_ERR_INVALID,
                "token %u of its vocabulary is \"%.*s\" and the target's \"%.*s\"; choose a model of the same family",
                token, CRIA_STR_ARG(our_text), CRIA_STR_ARG(target_text));
    }
    return CRIA_OK;
}

/* Cuts or pads the logits to the target's vocabulary. */
static cria_status resize_logits(cria_graph *g, size_t n_vocab, cria_error *err) {
    cria_value logits = g->outputs[CRIA_OUTPUT_LOGITS];
    size_t width = cria_width(g, logits);
    if (width == 0) return cria_fail(err, CRIA_ERR_INVALID, "it is an encoder, which cannot draft");
    if (width > n_vocab) logits = cria_slice(g, logits, (cria_slice_options){.width = n_vocab});
    if (width < n_vocab) {
        uint32_t *same = cria_arena_alloc(&g->arena, width, sizeof *same);
        if (!same) return cria_no_memory(err);
        for (uint32_t token = 0; token < width; token++) same[token] = token;
        logits = cria_spread(g, logits, same, n_vocab);
    }
    cria_graph_declare(g, CRIA_OUTPUT_LOGITS, logits);
    return cria_graph_finish(g, err);
}

static cria_status check_vocabulary(const cria_checkpoint *checkpoint, const cria_model *target, cria_error *err) {
    cria_tokenizer *tokenizer;
    CRIA_TRY(cria_tokenizer_create(&checkpoint->metadata, &tokenizer, err));
    cria_status status = check_tokens_agree(tokenizer, target->tokenizer, err);
    cria_tokenizer_destroy(tokenizer);
    return status;
}

static cria_status describe_language_model(cria_draft_model *draft, const cria_model *target, uint32_t n_ctx,
                                           cria_error *err) {
    const cria_checkpoint *checkpoint = draft->source.checkpoint;
    draft->parts = (cria_draft_graphs){.type = "draft-simple", .method = CRIA_DRAFT_BY_TOKENS};
    cria_graph *decoder;
    CRIA_TRY(cria_model_build_graph(checkpoint, &decoder, err));
    draft->parts.graphs[CRIA_DRAFT_DECODER] = decoder;
    if (decoder->max_positions < n_ctx)
        return cria_fail(err, CRIA_ERR_INVALID, "its context is %zu tokens; lower `n_ctx` to that",
                         decoder->max_positions);
    return resize_logits(decoder, target->info.n_vocab, err);
}

static bool holds_floats(const cria_checkpoint *checkpoint) {
    cria_type type;
    return cria_type_find(cria_checkpoint_mix(checkpoint), &type) && cria_type_describe(type)->block_len == 1;
}

/* Points `checkpoint` at a view in `storage`, if it is to be quantised. */
static cria_status quantise(const cria_checkpoint **checkpoint, cria_checkpoint *storage, const char *quant,
                            cria_error *err) {
    if ((quant && strcasecmp(quant, "none") == 0) || !holds_floats(*checkpoint)) return CRIA_OK;
    CRIA_TRY(cria_checkpoint_quantise(storage, *checkpoint, quant ? quant : DEFAULT_QUANT, err));
    *checkpoint = storage;
    return CRIA_OK;
}

static bool asks_for(cria_draft_options options, const char *type) {
    return options.type && strcmp(options.type, type) == 0;
}

static cria_status describe(cria_draft_model *draft, const cria_model *target, const cria_graph *target_graph,
                            cria_draft_options options, cria_error *err) {
    cria_source *source = &draft->source;
    cria_draft_inputs inputs = {NULL, target->source.checkpoint, target_graph};
    CRIA_TRY(quantise(&inputs.target, &draft->quantised_target, options.quant, err));
    inputs.checkpoint = inputs.target;
    if (options.path) {
        CRIA_TRY(cria_check_stamp(&source->stored, target->fingerprint, err));
        CRIA_TRY(cria_source_follow_rope(source, &target->source, err));
        CRIA_TRY(quantise(&source->checkpoint, &source->quantised, options.quant, err));
        inputs.checkpoint = source->checkpoint;
        if (cria_metadata_find(&source->checkpoint->metadata, "tokenizer.ggml.tokens"))
            CRIA_TRY(check_vocabulary(source->checkpoint, target, err));
    }
    if (cria_is_only_a_drafter(inputs.checkpoint) ||
        (asks_for(options, "draft-mtp") && cria_has_mtp_head(inputs.checkpoint)))
        CRIA_TRY(cria_drafter_build_graphs(inputs, &draft->parts, err));
    else
        CRIA_TRY(describe_language_model(draft, target, options.n_ctx, err));
    if (!options.type || asks_for(options, draft->parts.type)) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID, "it is a %s, not a %s; leave `spec_type` out", draft->parts.type,
                     options.type);
}

cria_status cria_draft_model_open(cria_draft_model *draft, const cria_model *target, const cria_graph *target_graph,
                                  cria_draft_options options, cria_error *err) {
    if (options.quant && strcasecmp(options.quant, "none") != 0) CRIA_TRY(cria_mix_check(options.quant, err));
    if (options.path)
        CRIA_TRY(cria_source_open(&draft->source, options.path, (cria_source_options){0}, err));
    else if (!asks_for(options, "draft-mtp") || !cria_has_mtp_head(target->source.checkpoint))
        return cria_fail(err, CRIA_ERR_INVALID, "the model has no %s of its own; name one with `draft_path`",
                         options.type);
    cria_status status = describe(draft, target, target_graph, options, err);
    if (status != CRIA_OK) cria_error_prefix(err, "the drafter %s", options.path ? options.path : "in the model");
    return status;
}

cria_status cria_draft_model_upload(cria_draft_model *draft, const cria_backend *backend, cria_upload_options options,
                                    cria_error *err) {
    draft->backend = backend;
    cria_status status = CRIA_OK;
    for (size_t role = 0; status == CRIA_OK && role < CRIA_DRAFT_GRAPH_COUNT; role++)
        if (draft->parts.graphs[role])
            status = backend->upload(draft->parts.graphs[role], options, &draft->weights[role], err);
    if (status != CRIA_OK) cria_error_prefix(err, "the drafter");
    return status;
}

void cria_draft_model_close(cria_draft_model *draft) {
    for (size_t role = 0; role < CRIA_DRAFT_GRAPH_COUNT; role++) {
        if (draft->weights[role]) draft->backend->destroy_weights(draft->weights[role]);
        cria_graph_destroy(draft->parts.graphs[role]);
    }
    cria_source_close(&draft->source);
    cria_checkpoint_close(&draft->quantised_target);
    *draft = (cria_draft_model){0};
}

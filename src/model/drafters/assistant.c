/* Gemma 4's assistant: a few of Gemma's layers that have queries only, and attend to the target's cache. Every guess is
 * made from the same position, and knows the guesses before it only through the state that it is handed. */
#include "model/drafters/kit.h"

/* ---- Equations ---- */

/* The target's last layer of the same kind, sliding or global. */
static cria_value borrow_cache(cria_draft_builder *d, cria_heads heads) {
    const cria_graph *target = d->target_graph;
    for (size_t layer = target->cache_layers.len; layer-- > 0;) {
        if ((target->cache_layers.data[layer].window > 0) != (heads.window > 0)) continue;
        cria_draft_expect_size(d, "width of a head", heads.width, target->cache_layers.data[layer].d_key);
        return cria_cache_borrow(d->own.g, target, layer);
    }
    return cria_graph_fail(d->own.g, CRIA_ERR_INVALID, "it reads the cache of a %s layer, and the target has none",
                           heads.window ? "sliding" : "global");
}

static cria_value attention(cria_draft_builder *d, cria_value x) {
    cria_builder *b = &d->own;
    cria_heads heads = cria_read_heads(b);
    cria_rotary rotary = cria_read_local_or_global_rotary(b, heads);
    heads.options.scale = 1;
    cria_value q = cria_project(b, x, "attn_q", heads.n_query, heads.width);
    q = cria_rotate(b, cria_norm_heads(b, q, heads.width, "attn_q_norm"), &rotary);
    return cria_dense(b, cria_attention(b->g, q, borrow_cache(d, heads), heads.options), "attn_output");
}

static void build(cria_draft_builder *d) {
    cria_builder *b = &d->own;
    *d->out = (cria_draft_graphs){.type = "draft-mtp", .method = CRIA_DRAFT_BY_PROBING};
    cria_draft_expect_size(d, "width", cria_count(b, "embedding_length_out"), d->target.d_model);
    cria_value embedding = cria_draft_embed_as_target(d);
    cria_value x = cria_dense(b, cria_concat(b->g, embedding, cria_draft_import_hidden(d)), "nextn.pre_projection");
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, cria_norm(b, attention(d, cria_norm(b, x, "attn_norm")), "post_attention_norm"));
        cria_value h = cria_gated_mlp(b, cria_norm(b, x, "ffn_norm"), CRIA_GELU_TANH);
        x = cria_scale_by(b, cria_add(b->g, x, cria_norm(b, h, "post_ffw_norm")), "layer_output_scale", ".weight");
    }
    cria_value hidden = cria_norm(b, x, "output_norm");
    cria_graph_export(b->g, cria_project(b, hidden, "nextn.post_projection", 1, d->target.d_model), CRIA_ROWS_OUTPUT);
    cria_draft_declare_logits(d,
                              cria_dense(b, hidden, cria_has_weight(b, "output", ".weight") ? "output" : "token_embd"));
    cria_optional_weight(b, "token_embd", ".weight");
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"nextn.pre_projection", "pre_projection", NULL},
    {"nextn.post_projection", "post_projection", NULL},
    {0},
};

extern const cria_architecture cria_gemma4[];

static void import(cria_importer *im) {
    cria_gemma4->import(im);
    cria_set_count(im, "embedding_length_out", cria_config_count(im, "backbone_hidden_size"));
    cria_import_weights(im, NAMES);
    /* These choose a part of the head to compute. cria computes all of it. */
    cria_import_ignore(im, "masked_embedding.");
}

static const cria_default DEFAULTS[] = {{"head_dim", 256},
                                        {"global_head_dim", 512},
                                        {"rms_norm_eps", 1e-6},
                                        {"partial_rotary_factor", 1},
                                        {"attention.sliding_window", 0},
                                        {0}};

const cria_drafter_kind cria_gemma4_assistant = {
    {"gemma4-assistant", .defaults = DEFAULTS, .import = import},
    {"Gemma4AssistantForCausalLM", "Gemma4UnifiedAssistantForCausalLM"},
    build,
};

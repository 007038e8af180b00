/* Gemma 4: Gemma 3, with parts that its variants choose among. E2B and E4B give each layer an embedding of its own and
 * let their last layers read an earlier layer's cache. The larger ones take a global layer's values from its keys'
 * projection, and 26B-A4B has experts beside its MLP. */
#include "model/architectures/gemma4.h"

#include "model/experts.h"
#include "model/rotary.h"

#include <math.h>

/* ---- Equations ---- */

/* What the layers that share a cache read: the last one of their own kind. */
typedef struct {
    cria_value sliding, global;
} latest_caches;

static cria_value cache_keys_and_values(cria_builder *b, cria_value x, cria_heads heads, const cria_rotary *rotary) {
    cria_value k = cria_project(b, x, "attn_k", heads.n_kv, heads.width);
    cria_value v = cria_has_weight(b, "attn_v", ".weight") ? cria_project(b, x, "attn_v", heads.n_kv, heads.width) : k;
    k = cria_rotate(b, cria_norm_heads(b, k, heads.width, "attn_k_norm"), rotary);
    v = cria_norm_heads(b, v, heads.width, NULL);
    return cria_cache_store(b->g, k, v, heads.n_kv, heads.window);
}

static cria_value attention(cria_builder *b, cria_value x, latest_caches *caches) {
    cria_heads heads = cria_read_heads(b);
    heads.options.scale = 1;
    heads.options.ignores_spans = b->n_image_parts > 0 && !heads.window;
    cria_rotary rotary = cria_read_local_or_global_rotary(b, heads);
    cria_value *cache = heads.window ? &caches->sliding : &caches->global;
    cria_value q = cria_project(b, x, "attn_q", heads.n_query, heads.width);
    if (b->layer + cria_count_or(b, "attention.shared_kv_layers", 0) < b->n_layers) {
        *cache = cache_keys_and_values(b, x, heads, &rotary);
    } else {
        static const char *const unused[] = {"attn_k", "attn_v", "attn_k_norm"};
        for (size_t i = 0; i < CRIA_COUNT(unused); i++) cria_optional_weight(b, unused[i], ".weight");
    }
    q = cria_rotate(b, cria_norm_heads(b, q, heads.width, "attn_q_norm"), &rotary);
    return cria_dense(b, cria_attention(b->g, q, *cache, heads.options), "attn_output");
}

static cria_value gelu_gate(cria_builder *b, cria_value gate, cria_value up) {
    return cria_gated(b, gate, up, CRIA_GELU_TANH);
}

static cria_value experts(cria_builder *b, cria_value x) {
    cria_graph *g = b->g;
    cria_value h = cria_scale_by(b, cria_norm(b, x, NULL), "ffn_gate_inp", ".scale");
    h = cria_scale(b, h, 1 / sqrtf((float)b->d_model));
    cria_routing routing = cria_route(b, cria_linear(g, h, cria_weight(b, "ffn_gate_inp", ".weight")));
    return cria_mix_experts(b, cria_norm(b, x, "pre_ffw_norm_2"), routing, gelu_gate);
}

static cria_value feed_forward(cria_builder *b, cria_value x) {
    cria_value dense = cria_gated_mlp(b, cria_norm(b, x, "ffn_norm"), CRIA_GELU_TANH);
    if (!cria_has_weight(b, "ffn_gate_inp", ".weight")) return dense;
    dense = cria_norm(b, dense, "post_ffw_norm_1");
    return cria_add(b->g, dense, cria_norm(b, experts(b, x), "post_ffw_norm_2"));
}

cria_value cria_gemma4_project_layer_embeddings(cria_builder *b, cria_value x, size_t width) {
    cria_value projected = cria_project(b, x, "per_layer_model_proj", b->n_layers, width);
    projected = cria_scale(b, projected, 1 / sqrtf((float)b->d_model));
    return cria_norm_heads(b, projected, width, "per_layer_proj_norm");
}

/* A mean of those projected from x and of ones looked up by token. */
static cria_value layer_embeddings(cria_builder *b, cria_value x, size_t width) {
    cria_value projected = cria_gemma4_project_layer_embeddings(b, x, width);
    cria_value looked_up = cria_scale(b, cria_look_up(b, "per_layer_token_embd"), sqrtf((float)width));
    return cria_scale(b, cria_add(b->g, projected, looked_up), sqrtf(0.5F));
}

cria_value cria_gemma4_add_layer_embedding(cria_builder *b, cria_value x, cria_value embeddings, size_t width) {
    cria_value embedding = cria_part(b, embeddings, b->layer * width, width);
    cria_value h = cria_gated(b, cria_dense(b, x, "inp_gate"), embedding, CRIA_GELU_TANH);
    return cria_add(b->g, x, cria_norm(b, cria_dense(b, h, "proj"), "post_norm"));
}

static void build(cria_builder *b) {
    cria_value x = cria_see(b, cria_scale(b, cria_look_up(b, "token_embd"), sqrtf((float)b->d_model)));
    size_t d_embedding = cria_count_or(b, "embedding_length_per_layer_input", 0);
    /* In the larger models an image's rows see each other, in the sliding layers. llama.cpp's files do not say so. */
    b->g->images_are_spans = cria_flag_or(b, "attention.bidirectional_images", d_embedding == 0);
    cria_value embeddings = d_embedding ? layer_embeddings(b, x, d_embedding) : (cria_value){0};
    latest_caches caches = {0};
    while (cria_next_layer(b, x)) {
        cria_value h = attention(b, cria_norm(b, x, "attn_norm"), &caches);
        x = cria_add(b->g, x, cria_norm(b, h, "post_attention_norm"));
        x = cria_add(b->g, x, cria_norm(b, feed_forward(b, x), "post_ffw_norm"));
        if (d_embedding) x = cria_gemma4_add_layer_embedding(b, x, embeddings, d_embedding);
        if (cria_has_weight(b, "layer_output_scale", ".weight"))
            x = cria_scale_by(b, x, "layer_output_scale", ".weight");
    }
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* ---- From Hugging Face ---- */

static const cria_weight_name NAMES[] = {
    {"per_layer_token_embd", "embed_tokens_per_layer", NULL},
    {"per_layer_model_proj", "per_layer_model_projection", NULL},
    {"per_layer_proj_norm", "per_layer_projection_norm", NULL},
    {"blk.#.post_attention_norm", "layers.#.post_attention_layernorm", NULL},
    {"blk.#.ffn_norm", "layers.#.pre_feedforward_layernorm", NULL},
    {"blk.#.post_ffw_norm", "layers.#.post_feedforward_layernorm", NULL},
    {"blk.#.post_ffw_norm_1", "layers.#.post_feedforward_layernorm_1", NULL},
    {"blk.#.pre_ffw_norm_2", "layers.#.pre_feedforward_layernorm_2", NULL},
    {"blk.#.post_ffw_norm_2", "layers.#.post_feedforward_layernorm_2", NULL},
    {"blk.#.ffn_gate_inp", "layers.#.router.proj", NULL},
    {"blk.#.ffn_gate_inp.scale", "layers.#.router.scale", NULL},
    {"blk.#.ffn_down_exps.scale", "layers.#.router.per_expert_scale", NULL},
    {"blk.#.ffn_gate_up_exps.weight", "layers.#.experts.gate_up_proj", NULL},
    {"blk.#.ffn_down_exps.weight", "layers.#.experts.down_proj", NULL},
    /* Quantised folders have a matrix for each expert. */
    {"blk.#.ffn_gate_exps", "layers.#.experts.*.gate_proj", NULL},
    {"blk.#.ffn_up_exps", "layers.#.experts.*.up_proj", NULL},
    {"blk.#.ffn_down_exps", "layers.#.experts.*.down_proj", NULL},
    {"blk.#.ffn_gate_exps", "layers.#.moe.experts.*.gate_proj", NULL},
    {"blk.#.ffn_up_exps", "layers.#.moe.experts.*.up_proj", NULL},
    {"blk.#.ffn_down_exps", "layers.#.moe.experts.*.down_proj", NULL},
    {"blk.#.inp_gate", "layers.#.per_layer_input_gate", NULL},
    {"blk.#.proj", "layers.#.per_layer_projection", NULL},
    {"blk.#.post_norm", "layers.#.post_per_layer_input_norm", NULL},
    {"blk.#.layer_output_scale.weight", "layers.#.layer_scalar", NULL},
    {0},
};

typedef struct {
    size_t d_head, n_kv;
} global_heads;

/* Older files have keys of their own for the global layers' heads. Newer ones override the sliding layers' keys, layer
 * by layer; if their entries disagree, some tensor will not fit. */
static global_heads read_global_heads(cria_importer *im, bool has_global_kv_heads) {
    global_heads heads = {cria_config_head_width(im), cria_config_count(im, "num_key_value_heads")};
    json_t *layers = json_object_get(im->config, "per_layer_config"), *overrides, *value;
    if (!layers) heads.d_head = cria_config_count(im, "global_head_dim");
    if (!layers && has_global_kv_heads) heads.n_kv = cria_config_count_or(im, "num_global_key_value_heads", heads.n_kv);

    const char *layer, *key;
    json_object_foreach(layers, layer, overrides) {
        json_object_foreach(overrides, key, value) {
            if (strcmp(key, "head_dim") == 0)
                heads.d_head = (size_t)json_integer_value(value);
            else if (strcmp(key, "num_key_value_heads") == 0)
                heads.n_kv = (size_t)json_integer_value(value);
            else
                cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "config.json: cria cannot vary %.100s by layer", key);
        }
    }
    return heads;
}

static void import_layer_sizes(cria_importer *im, size_t n_global_kv) {
    bool slides[CRIA_MAX_LAYERS] = {0};
    if (!cria_config_layers_of_type(im, "sliding_attention", slides))
        cria_import_fail(im, CRIA_ERR_CORRUPT, "config.json lacks layer_types");
    bool doubles = cria_config_flag_or(im, "use_double_wide_mlp", false);
    size_t n_sharing = cria_config_count_or(im, "num_kv_shared_layers", 0);

    uint32_t n_kv[CRIA_MAX_LAYERS], d_feed_forward[CRIA_MAX_LAYERS];
    for (size_t layer = 0; layer < im->n_blocks; layer++) {
        size_t factor = doubles && layer + n_sharing >= im->n_blocks ? 2 : 1;
        n_kv[layer] = (uint32_t)(slides[layer] ? cria_config_count(im, "num_key_value_heads") : n_global_kv);
        d_feed_forward[layer] = (uint32_t)(factor * cria_config_count(im, "intermediate_size"));
    }
    cria_set_array(im, "attention.head_count_kv", CRIA_META_U32, n_kv, im->n_blocks);
    cria_set_array(im, "feed_forward_length", CRIA_META_U32, d_feed_forward, im->n_blocks);
    cria_set_count(im, "attention.shared_kv_layers", n_sharing);
}

void cria_import_gemma4(cria_importer *im, bool has_global_kv_heads) {
    cria_config_expect(im, "hidden_activation", "gelu_pytorch_tanh");
    global_heads global = read_global_heads(im, has_global_kv_heads);
    cria_import_decoder_sizes(im);
    cria_import_heads_and_rope(im, global.d_head);
    if (cria_import_window(im)) cria_import_sliding_layers(im);
    cria_import_local_rope(im);
    import_layer_sizes(im, global.n_kv);
    cria_set_count(im, "attention.key_length_swa", cria_config_head_width(im));
    cria_set_count(im, "attention.value_length_swa", cria_config_head_width(im));
    cria_set_count(im, "rope.dimension_count_swa", cria_config_head_width(im));
    bool has_embeddings = cria_stored_weight(im, "embed_tokens_per_layer.weight");
    cria_set_count(im, "embedding_length_per_layer_input",
                   has_embeddings ? cria_config_count(im, "hidden_size_per_layer_input") : 0);
    cria_set_real(im, "final_logit_softcapping", cria_config_real_or(im, "final_logit_softcapping", 0));
    cria_import_weights(im, NAMES);
    cria_import_weights(im, cria_decoder_names);
}

static void import(cria_importer *im) {
    cria_config_expect(im, "use_bidirectional_attention", "vision");
    cria_import_gemma4(im, cria_config_flag_or(im, "attention_k_eq_v", false));
    if (json_is_object(json_object_get(im->root, "vision_config")))
        cria_set_flag(im, "attention.bidirectional_images", cria_config_find(im, "use_bidirectional_attention"));
}

static const cria_default DEFAULTS[] = {{"head_dim", 256},
                                        {"global_head_dim", 512},
                                        {"hidden_size_per_layer_input", 256},
                                        {"rms_norm_eps", 1e-6},
                                        {"partial_rotary_factor", 1},
                                        {"final_logit_softcapping", 0},
                                        {"attention.sliding_window", 0},
                                        {0}};

const cria_architecture cria_gemma4[] = {
    {"gemma4", "gemma4_text", DEFAULTS, import, build},
    {"gemma4", "gemma4_unified_text", DEFAULTS, import, build},
    {0},
};

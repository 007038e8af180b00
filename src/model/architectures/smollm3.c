/* SmolLM3 (Bakouch et al. 2025): Llama, but every fourth layer has no rope, which helps it over long contexts. */
#include "model/import/importer.h"
#include "model/rotary.h"

/* ---- Equations ---- */

static cria_value attention(cria_builder *b, cria_value x) {
    cria_heads heads = cria_read_heads(b);
    cria_rotary rotary = cria_read_rotary(b, heads, CRIA_ROPE_ADJACENT);
    cria_qkv p = cria_project_qkv(b, x, heads);
    if (cria_flag_or(b, "attention.rope_pattern", (b->layer + 1) % 4 != 0)) p = cria_rotate_qk(b, p, &rotary);
    return cria_dense(b, cria_attend(b, p, heads), "attn_output");
}

static void build(cria_builder *b) {
    cria_value x = cria_look_up(b, "token_embd");
    while (cria_next_layer(b, x)) {
        x = cria_add(b->g, x, attention(b, cria_norm(b, x, "attn_norm")));
        x = cria_add(b->g, x, cria_gated_mlp(b, cria_norm(b, x, "ffn_norm"), CRIA_SILU));
    }
    cria_language_head(b, cria_norm(b, x, "output_norm"));
}

/* ---- From Hugging Face ---- */

/* Despite its name, no_rope_layers has 1 for a layer with a rope. Unless layer_types says otherwise, a window is for
 * the layers without one. */
static void import_layers(cria_importer *im) {
    const json_t *listed = cria_config_find(im, "no_rope_layers");
    size_t interval = cria_config_count(im, "no_rope_layer_interval");
    bool turns[CRIA_MAX_LAYERS] = {0}, slides[CRIA_MAX_LAYERS] = {0};
    for (size_t layer = 0; layer < im->n_blocks; layer++) {
        const json_t *entry = json_array_get(listed, layer);
        if (listed && !json_is_integer(entry))
            cria_import_fail(im, CRIA_ERR_CORRUPT, "config.json: no_rope_layers must list 0 or 1 for each layer");
        turns[layer] = listed ? json_integer_value(entry) != 0 : (layer + 1) % interval != 0;
        slides[layer] = !turns[layer];
    }
    cria_set_array(im, "attention.rope_pattern", CRIA_META_BOOL, turns, im->n_blocks);
    if (cria_config_flag_or(im, "use_sliding_window", false) && cria_import_window(im) &&
        !cria_import_sliding_layers(im))
        cria_set_array(im, "attention.sliding_window_pattern", CRIA_META_BOOL, slides, im->n_blocks);
}

static void import(cria_importer *im) {
    cria_config_expect(im, "hidden_act", "silu|swish");
    cria_import_decoder_settings(im);
    import_layers(im);
    cria_import_weights(im, cria_paired_rope_names);
    cria_import_weights(im, cria_decoder_names);
}

static const cria_default DEFAULTS[] = {{"num_key_value_heads", 4},
                                        {"max_position_embeddings", 32768},
                                        {"rms_norm_eps", 1e-6},
                                        {"rope_theta", 2e6},
                                        {"no_rope_layer_interval", 4},
                                        {"attention.sliding_window", 0},
                                        {0}};

const cria_architecture cria_smollm3[] = {{"smollm3", "smollm3", DEFAULTS, import, build}, {0}};

/* What the towers' imports share: SigLIP's names, the sizes in a vision_config, and the image processor's steps. */
#include "model/tower_blocks.h"

#include <math.h>

const cria_weight_name cria_siglip_names[] = {
    {"v.patch_embd", "vision_model.embeddings.patch_embedding", NULL},
    {"v.position_embd", "vision_model.embeddings.position_embedding", NULL},
    {"v.blk.#.ln1", "vision_model.encoder.layers.#.layer_norm1", NULL},
    {"v.blk.#.attn_q", "vision_model.encoder.layers.#.self_attn.q_proj", NULL},
    {"v.blk.#.attn_k", "vision_model.encoder.layers.#.self_attn.k_proj", NULL},
    {"v.blk.#.attn_v", "vision_model.encoder.layers.#.self_attn.v_proj", NULL},
    {"v.blk.#.attn_out", "vision_model.encoder.layers.#.self_attn.out_proj", NULL},
    {"v.blk.#.ln2", "vision_model.encoder.layers.#.layer_norm2", NULL},
    {"v.blk.#.ffn_up", "vision_model.encoder.layers.#.mlp.fc1", NULL},
    {"v.blk.#.ffn_down", "vision_model.encoder.layers.#.mlp.fc2", NULL},
    {"v.post_ln", "vision_model.post_layernorm", NULL},
    {0},
};

void cria_label_projector(cria_metadata *keys, const char *type) {
    cria_metadata_set_string(keys, "general.architecture", cria_str_of("clip"));
    cria_metadata_set_string(keys, "general.type", cria_str_of("mmproj"));
    cria_metadata_set_string(keys, "clip.projector_type", cria_str_of(type));
    cria_metadata_set_bool(keys, "clip.has_vision_encoder", true);
}

void cria_import_tower_sizes(cria_importer *im) {
    cria_set_count(im, "image_size", cria_config_count(im, "image_size"));
    cria_set_count(im, "patch_size", cria_config_count(im, "patch_size"));
    cria_set_count(im, "embedding_length", cria_config_count(im, "hidden_size"));
    cria_set_count(im, "feed_forward_length", cria_config_count(im, "intermediate_size"));
    cria_set_block_count(im, cria_config_count(im, "num_hidden_layers"));
    cria_set_count(im, "attention.head_count", cria_config_count(im, "num_attention_heads"));
    cria_set_real(im, "attention.layer_norm_epsilon", cria_config_real(im, "layer_norm_eps"));
}

void cria_import_tower_activation(cria_importer *im, const char *key, const char *supported) {
    cria_config_expect(im, key, supported);
    const char *given = json_string_value(cria_config_find(im, key));
    bool is_silu = cria_str_starts_with(cria_str_of(given ? given : supported), cria_str_of("silu"));
    cria_metadata_set_bool(&im->out->metadata, is_silu ? "clip.use_silu" : "clip.use_gelu", true);
}

/* ---- The image processor ---- */

void cria_config_expect_count(cria_importer *im, const char *key, size_t value) {
    cria_config_expect(im, key, cria_name_of("%zu", value).text);
}

void cria_turn_to_processor(cria_importer *im, const json_t *image_processor) {
    im->config = image_processor;
    im->config_file = "the image processor's config";
    cria_config_expect(im, "do_resize", "true");
    cria_config_expect(im, "do_center_crop", "false");
    cria_config_expect(im, "do_rescale", "true");
    if (fabs(255 * cria_config_real_or(im, "rescale_factor", 1.0 / 255) - 1) > 1e-4)
        cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "%s: cria supports only a rescale_factor of 1/255", im->config_file);
    cria_config_expect(im, "resample", "1|2|3");
    if (cria_config_find(im, "resample")) cria_set_count(im, "resample", cria_config_count(im, "resample"));
}

/* Finding a folder's blocks for multi-token prediction. The tensors say how many there are, since config.json often
 * counts blocks that a fine-tune has dropped. */
#include "model/mtp.h"

void cria_import_mtp_alias(cria_importer *im, const char *from, const char *to) {
    cria_import_alias(im, from, cria_name_of("layers.%zu.%s", im->n_blocks, to).text);
}

/* DeepSeek numbers the blocks on from the layers. MiMo and Qwen list them under `mtp`, and Qwen keeps the parts that
 * join and finish beside that list. */
static size_t gather_blocks(cria_importer *im) {
    cria_import_mtp_alias(im, "mtp.fc.", "eh_proj.");
    cria_import_mtp_alias(im, "mtp.pre_fc_norm_embedding.", "enorm.");
    cria_import_mtp_alias(im, "mtp.pre_fc_norm_hidden.", "hnorm.");
    cria_import_mtp_alias(im, "mtp.norm.", "shared_head.norm.");
    size_t n = 0;
    for (; n < CRIA_MAX_LAYERS; n++) {
        size_t block = im->n_blocks + n;
        if (!cria_stored_weight(im, cria_name_of("layers.%zu.enorm.weight", block).text) &&
            !cria_stored_weight(im, cria_name_of("mtp.layers.%zu.enorm.weight", n).text))
            break;
        cria_import_alias(im, cria_name_of("mtp.layers.%zu.", n).text, cria_name_of("layers.%zu.", block).text);
    }
    return n;
}

void cria_import_mtp(cria_importer *im, const cria_tensor *(*norm_transform)(cria_importer *, const cria_tensor *)) {
    const cria_weight_name names[] = {
        {"blk.#.nextn.eh_proj", "layers.#.eh_proj", NULL},
        {"blk.#.nextn.enorm", "layers.#.enorm", norm_transform},
        {"blk.#.nextn.hnorm", "layers.#.hnorm", norm_transform},
        {"blk.#.nextn.embed_tokens", "layers.#.embed_tokens", NULL},
        {"blk.#.nextn.shared_head_norm", "layers.#.shared_head.norm", norm_transform},
        {"blk.#.nextn.shared_head_head", "layers.#.shared_head.head", NULL},
        {"blk.#.nextn.shared_head_norm", "layers.#.transformer.shared_head.norm", norm_transform},
        {"blk.#.nextn.shared_head_head", "layers.#.transformer.shared_head.output", NULL},
        {"blk.#.layer_output_norm", "layers.#.final_layernorm", norm_transform},
        {0},
    };
    size_t n_blocks = gather_blocks(im);
    if (n_blocks == 0) return;
    cria_set_block_count(im, im->n_blocks + n_blocks);
    cria_set_count(im, "nextn_predict_layers", n_blocks);
    cria_import_weights(im, names);
}

// llama_cpp_forward MODEL logits|hidden|scores f16|f32 OUT ID...
// One forward pass in llama.cpp, as raw floats. With an f32 cache it also avoids the attention kernel that rounds to f16.
// The variable ROPE may list the settings that its flags for the rope set, in the order below.
#include "llama.h"

#include <cstdio>
#include <cstdlib>
#include <string>

int main(int argc, char **argv) {
    const int first_id = 5, n_tokens = argc - first_id;
    const std::string kind = argv[2], cache = argv[3];
    llama_backend_init();
    llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    if (!model) return 1;

    llama_context_params settings = llama_context_default_params();
    settings.n_ctx = settings.n_batch = settings.n_ubatch = 512;
    settings.n_threads = settings.n_threads_batch = 1;
    settings.embeddings = kind != "logits";
    settings.pooling_type = kind == "scores" ? LLAMA_POOLING_TYPE_RANK : LLAMA_POOLING_TYPE_NONE;
    if (cache == "f32") {
        settings.type_k = settings.type_v = GGML_TYPE_F32;
        settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    }
    if (const char *rope = getenv("ROPE"))
        sscanf(rope, "%d %f %f %f %f %f %f %u", reinterpret_cast<int *>(&settings.rope_scaling_type),
               &settings.rope_freq_base, &settings.rope_freq_scale, &settings.yarn_ext_factor,
               &settings.yarn_attn_factor, &settings.yarn_beta_fast, &settings.yarn_beta_slow, &settings.yarn_orig_ctx);
    llama_context *context = llama_init_from_model(model, settings);
    if (!context) return 1;

    llama_batch batch = llama_batch_init(n_tokens, 0, 1);
    batch.n_tokens = n_tokens;
    for (int i = 0; i < n_tokens; i++) {
        batch.token[i] = std::stoi(argv[first_id + i]);
        batch.pos[i] = i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = true;
    }
    if (llama_decode(context, batch) != 0) return 1;

    FILE *out = fopen(argv[4], "wb");
    const int n_vocab = llama_vocab_n_tokens(llama_model_get_vocab(model));
    if (kind == "scores") fwrite(llama_get_embeddings_seq(context, 0), sizeof(float), llama_model_n_cls_out(model), out);
    if (kind == "hidden") fwrite(llama_get_embeddings(context), sizeof(float), n_tokens * llama_model_n_embd(model), out);
    if (kind == "logits") fwrite(llama_get_logits(context), sizeof(float), n_tokens * n_vocab, out);
    return fclose(out);
}

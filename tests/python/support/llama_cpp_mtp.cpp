// llama_cpp_mtp MODEL FIRST_ANCHOR END_ANCHOR N_GUESSES TEXT... GUESSES...
// The logits of a model's MTP head in llama.cpp, as raw floats, for each guess from each anchor.
#include "../src/llama-ext.h"
#include "llama.h"

#include <cstdio>
#include <string>
#include <vector>

static llama_context *create_context(llama_model *model, llama_context_type type) {
    llama_context_params settings = llama_context_default_params();
    settings.ctx_type = type;
    settings.n_ctx = settings.n_batch = settings.n_ubatch = 512;
    settings.n_threads = settings.n_threads_batch = 1;
    settings.type_k = settings.type_v = GGML_TYPE_F32;
    settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    llama_context *context = llama_init_from_model(model, settings);
    llama_set_embeddings_nextn(context, true, type == LLAMA_CONTEXT_TYPE_MTP);
    return context;
}

// One row of the head. It leaves its state where it found the one that it read.
static const float *run_head(llama_context *head, llama_token token, llama_pos position, std::vector<float> &state) {
    int8_t is_output = 1;
    llama_batch batch = {1, &token, state.data(), &position, nullptr, nullptr, &is_output};
    if (llama_decode(head, batch) != 0) exit(1);
    const float *next = llama_get_embeddings_nextn_ith(head, 0);
    state.assign(next, next + state.size());
    return llama_get_logits_ith(head, 0);
}

int main(int argc, char **argv) {
    const int first_anchor = std::stoi(argv[2]), end_anchor = std::stoi(argv[3]), n_guesses = std::stoi(argv[4]);
    std::vector<llama_token> text;
    for (int i = 5; i < argc; i++) text.push_back(std::stoi(argv[i]));
    const llama_token *guesses = text.data() + text.size() / 2;

    llama_backend_init();
    llama_model_params loading = llama_model_default_params();
    loading.load_mtp = true;
    llama_model *model = llama_model_load_from_file(argv[1], loading);
    llama_context *target = create_context(model, LLAMA_CONTEXT_TYPE_DEFAULT);
    llama_context *head = create_context(model, LLAMA_CONTEXT_TYPE_MTP);
    if (llama_decode(target, llama_batch_get_one(text.data(), text.size() / 2)) != 0) return 1;

    const int n_vocab = llama_vocab_n_tokens(llama_model_get_vocab(model));
    for (int anchor = 1; anchor < end_anchor; anchor++) {
        const float *hidden = llama_get_embeddings_nextn_ith(target, anchor - 1);
        std::vector<float> state(hidden, hidden + llama_model_n_embd(model));
        for (int i = 0; i < n_guesses; i++) {
            const float *logits = run_head(head, i == 0 ? text[anchor] : guesses[anchor + i], anchor - 1 + i, state);
            if (anchor >= first_anchor) fwrite(logits, sizeof(float), n_vocab, stdout);
        }
        llama_memory_seq_rm(llama_get_memory(head), 0, anchor, -1);
    }
}

// llama_cpp_tokenize TEXT MODEL...
// The ids that llama.cpp gives the text with each model, a line for each.
#include "llama.h"

#include <cstdio>
#include <cstring>
#include <vector>

int main(int argc, char **argv) {
    llama_model_params settings = llama_model_default_params();
    settings.vocab_only = true;
    std::vector<llama_token> ids(4 * strlen(argv[1]));
    for (int i = 2; i < argc; i++) {
        llama_model *model = llama_model_load_from_file(argv[i], settings);
        if (!model) return 1;
        const llama_vocab *vocab = llama_model_get_vocab(model);
        int n_ids = llama_tokenize(vocab, argv[1], strlen(argv[1]), ids.data(), ids.size(), false, false);
        for (int j = 0; j < n_ids; j++) printf("%d ", ids[j]);
        puts("");
        llama_model_free(model);
    }
}

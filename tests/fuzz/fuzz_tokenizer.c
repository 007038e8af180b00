/* Tokenizers. The parts are a text, and then either a GGUF file's description or the files of a folder. */
#include "fuzz/fuzz.h"

void fuzz_one(const cria_str parts[FUZZ_MAX_PARTS]) {
    static const char *const paths[] = {
        "input/tokenizer.json",         "input/tokenizer_config.json", "input/special_tokens_map.json",
        "input/generation_config.json", "input/config.json",           "input/chat_template.json",
        "input/chat_template.jinja"};
    bool is_gguf = cria_str_starts_with(parts[1], cria_str_of("{\"keys\""));
    if (is_gguf) fuzz_write_gguf("input/m.gguf", parts[1], cria_str_of(""));
    for (size_t i = 0; !is_gguf && i < CRIA_COUNT(paths); i++) fuzz_write_file(paths[i], parts[1 + i]);

    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.vocab_only = true;
    cria_error err = {0};
    cria_model *model;
    if (fuzz_succeeded(cria_model_load(is_gguf ? "input/m.gguf" : "input", &options, &model, &err), &err))
        fuzz_use_tokenizer(model, parts[0]);
    cria_model_destroy(model);
}

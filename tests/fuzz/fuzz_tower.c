/* Towers. The parts are fuzz_use_tower's letters and a model's files: a GGUF file and, unless the tower is inside it, a
 * projector; or with f a folder's config, weights and two configs of its processor. A folder's tokenizer is fixed. */
#include "fuzz/fuzz.h"

void fuzz_one(const cria_str parts[FUZZ_MAX_PARTS]) {
    if (fuzz_has(parts[0], 'f')) {
        fuzz_write_file("input/config.json", parts[1]);
        fuzz_write_safetensors("input/model.safetensors", parts[2], parts[0]);
        fuzz_write_file("input/preprocessor_config.json", parts[3]);
        fuzz_write_file("input/processor_config.json", parts[4]);
        fuzz_use_tower("input", NULL, parts[0]);
    } else {
        fuzz_write_gguf("model.gguf", parts[1], parts[0]);
        fuzz_write_gguf("projector.gguf", parts[2], parts[0]);
        fuzz_use_tower("model.gguf", parts[2].len ? "projector.gguf" : NULL, parts[0]);
    }
}

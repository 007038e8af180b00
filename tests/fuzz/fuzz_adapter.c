/* Adapters. The parts are fuzz_use_adapter's letters, and a GGUF file or else a PEFT folder's settings and weights. */
#include "fuzz/fuzz.h"

void fuzz_one(const cria_str parts[FUZZ_MAX_PARTS]) {
    bool is_folder = parts[2].len > 0;
    if (is_folder) {
        fuzz_write_file("input/adapter_config.json", parts[1]);
        fuzz_write_safetensors("input/adapter_model.safetensors", parts[2], parts[0]);
    } else {
        fuzz_write_gguf("input/adapter.gguf", parts[1], parts[0]);
    }
    fuzz_use_adapter(is_folder ? "input" : "input/adapter.gguf", parts[0]);
}

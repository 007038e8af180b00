/* Hugging Face folders, but for the tokenizer, which is fixed. The parts are fuzz_use_model's letters and the files. */
#include "fuzz/fuzz.h"

void fuzz_one(const cria_str parts[FUZZ_MAX_PARTS]) {
    bool is_sharded = parts[6].len > 0;
    fuzz_write_file("input/config.json", parts[1]);
    fuzz_write_safetensors("input/model.safetensors", is_sharded ? cria_str_of("") : parts[2], parts[0]);
    fuzz_write_safetensors("input/shard", is_sharded ? parts[2] : cria_str_of(""), parts[0]);
    fuzz_write_file("input/generation_config.json", parts[3]);
    fuzz_write_file("input/modules.json", parts[4]);
    fuzz_write_file("input/1_Pooling/config.json", parts[5]);
    fuzz_write_file("input/model.safetensors.index.json", parts[6]);
    fuzz_use_model("input", parts[0]);
}

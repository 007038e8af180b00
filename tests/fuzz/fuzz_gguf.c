/* GGUF. The parts are fuzz_use_model's letters, a file and, optionally, the second file of a split model. */
#include "fuzz/fuzz.h"

void fuzz_one(const cria_str parts[FUZZ_MAX_PARTS]) {
    fuzz_write_gguf("input/m-00001-of-00002.gguf", parts[1], parts[0]);
    fuzz_write_gguf("input/m-00002-of-00002.gguf", parts[2], parts[0]);
    fuzz_use_model("input/m-00001-of-00002.gguf", parts[0]);
}

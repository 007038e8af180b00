/* ollama.h: the files of Ollama's own converter, which names, adds and leaves out other things than llama.cpp's. */
#pragma once

#include "format/checkpoint.h"

/* Puts a GGUF file that has just been opened into llama.cpp's terms. Any other converter's file keeps its meaning. */
cria_status cria_mend_ollama_file(cria_checkpoint *file, cria_error *err);

/* That drops the tower's tensors, so call this first. It lists them in the empty `tower`, which the file must outlive.
 */
cria_status cria_set_ollama_tower_aside(const cria_checkpoint *file, cria_checkpoint *tower, cria_error *err);
/* Fills the empty `out` with those as a projector of llama.cpp's, by the keys of the mended file. They must outlive it.
 * CRIA_ERR_NOT_FOUND if there are none. */
cria_status cria_translate_ollama_tower(const cria_metadata *keys, const cria_checkpoint *tower, cria_checkpoint *out,
                                        cria_error *err);

/* ollama.h: the files of Ollama's own converter, which names, adds and leaves out other things than llama.cpp's. */
#pragma once

#include "format/checkpoint.h"

/* Puts a GGUF file that has just been opened into llama.cpp's terms. Any other converter's file keeps its meaning. */
cria_status cria_mend_ollama_file(cria_checkpoint *file, cria_error *err);

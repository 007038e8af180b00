/* presets.h: the pipelines of byte-level BPE that GGUF knows by name, in tokenizer.ggml.pre. */
#pragma once

#include "text/tokenizer/pipeline.h"

enum { CRIA_MAX_PRESET_PATTERNS = 5 };

typedef struct {
    const char *names;                                  /* Separated by spaces. The first is the one to write. */
    const char *patterns[CRIA_MAX_PRESET_PATTERNS + 1]; /* Each cuts the pieces of the one before. NULL ends them. */
    bool composes;                                      /* Text is put into NFC. */
    bool ignores_merges;
    bool adds_bos; /* Unless the file says. */
} cria_preset;

/* NULL if the name is unknown. */
const cria_preset *cria_preset_find(cria_str name);
/* The name under which llama.cpp cuts and merges as the pipeline does. Empty if there is none. */
cria_str cria_preset_recognise(const json_t *pipeline);

/* presets.h: the pipelines of byte-level BPE that GGUF knows by name, in tokenizer.ggml.pre. */
#pragma once

#include "text/tokenizer/pipeline.h"

enum { CRIA_MAX_PRESET_PATTERNS = 6 };

typedef struct {
    const char *names;                                  /* Separated by spaces. The first is the one to write. */
    const char *patterns[CRIA_MAX_PRESET_PATTERNS + 1]; /* Each cuts the pieces of the one before. NULL ends them. */
    bool composes;                                      /* Text is put into NFC. */
    bool ignores_merges;
    bool adds_bos;         /* Unless the file says. */
    bool first_joins_next; /* What the first pattern matches stays with the text after it. */
    const char *family;    /* If set, the name is written only for model types that begin so. */
} cria_preset;

/* As a "Split" step spells it. */
static inline const char *cria_preset_behavior(const cria_preset *preset, size_t index) {
    return index == 0 && preset->first_joins_next ? "MergedWithNext" : "Isolated";
}

/* NULL if the name is unknown. */
const cria_preset *cria_preset_find(cria_str name);
/* The name under which llama.cpp cuts and merges as the pipeline does. Empty if there is none. */
cria_str cria_preset_recognise(const json_t *pipeline, cria_str model_type);

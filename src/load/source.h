/* source.h: a GGUF file or a Hugging Face folder, seen as one checkpoint in GGUF's terms. Running it and converting
 * it start from the same view, so a folder and the file converted from it give the same bits.
 * Ownership: zeroed means closed; close releases everything, also after a failed open. */
#pragma once

#include "format/checkpoint.h"

typedef struct {
    cria_checkpoint stored;            /* As it is in the files, but for Ollama's names. */
    cria_checkpoint inner_tower;       /* The tensors of a tower that Ollama has put in the file. */
    cria_checkpoint translated;        /* Only for a folder. Its tensors derive from the stored ones. */
    cria_checkpoint quantised;         /* Only if a type was asked for. */
    cria_checkpoint kept;              /* Only if that has matrices from kept.h. */
    cria_checkpoint overridden;        /* Only if there are overrides. */
    const cria_checkpoint *checkpoint; /* The last of those that exists. */
    cria_metadata overrides;
    char name[128]; /* For people: general.name, or else the file's or the folder's. */
} cria_source;

typedef struct {
    const char *quant; /* A mix of types such as "Q4_K_M", or NULL. */
    bool vocab_only;   /* A folder then needs neither config.json nor weights. */
    bool as_stored;    /* Leaves a file of Ollama's in its own terms, in which it may not run. */
    cria_str_span overrides;
} cria_source_options;

cria_status cria_source_open(cria_source *source, const char *path, cria_source_options options, cria_error *err);
void cria_source_close(cria_source *source);

/* For a drafter's source. One of the model's own architecture, such as its MTP head in a file apart, has the model's
 * rope, so it gets the overrides of that. Call it before quantising. */
cria_status cria_source_follow_rope(cria_source *source, const cria_source *model, cria_error *err);
/* The rest of a key that begins with the architecture's name, from the dot on. Otherwise empty. */
const char *cria_source_setting_of(const cria_source *source, const char *key);

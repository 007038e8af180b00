/* hub.h: models of the Hugging Face hub, kept in the cache that huggingface_hub and llama.cpp use too.
 * It belongs to the program, not the library. docs/files.md lists the environment variables that it reads.
 * Threads: one call at a time in a process. Any number of processes may share the cache. */
#pragma once

#include "cria.h"

typedef struct {
    bool vocab_only;         /* Leave a safetensors model's weights on the hub. */
    bool refresh;            /* Ask the hub for its latest revision, and check cached files against their hashes. */
    bool wants_drafter;      /* Take a drafter that is published beside a model, if there is one. */
    bool wants_projector;    /* Take what the model needs to see, too. If that fails, the log says so. */
    bool takes_any;          /* Download the weights without looking first whether cria can run them. */
    const char *file;        /* Optional: the GGUF file to take, whatever the name's QUANT. */
    cria_str_span overrides; /* Those that the model will be loaded with. */
    uint64_t range_bytes;    /* The most to ask for in one request. 0: 1 GiB. */
    cria_progress progress;  /* `what` is the name of the file that is arriving. */
} cria_hub_options;

typedef struct {
    char path[4096];      /* For cria_model_load: a GGUF file or a folder. */
    char quant[32];       /* The name's QUANT if `path` is a folder, to be applied while loading. Otherwise empty. */
    char projector[4096]; /* The one beside a GGUF file, or empty. */
} cria_hub_model;

/* As HF_HUB_OFFLINE, from now on. Any thread. */
void cria_hub_go_offline(void);

/* Finds `name`, which is owner/repo[:QUANT], in the cache, and downloads what is missing. After a failure or a
 * cancellation, the next call continues where this one stopped. */
cria_status cria_hub_fetch(const char *name, cria_hub_options options, cria_hub_model *out, cria_error *err);
/* After that: the drafter that the same revision ships beside the model. The path is empty if there is none. It does
 * not wait for a hub that is busy or silent, since the model runs without. */
cria_status cria_hub_fetch_shipped_drafter(const char *name, cria_progress progress, cria_hub_model *out,
                                           cria_error *err);

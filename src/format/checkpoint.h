/* checkpoint.h: a model as stored: metadata and named tensors, with the files behind them pinned.
 * Ownership: zeroed means empty; close releases everything, also after a failed open.
 * Threads:   any number of readers, or one writer. */
#pragma once

#include "base/file.h"
#include "format/metadata.h"
#include "format/tensor.h"

typedef struct {
    cria_metadata metadata;
    CRIA_ARRAY(const cria_tensor *) tensors; /* In file order. Each stays at its address. */
    cria_map index;
    cria_arena arena; /* Tensors, names, and the state of derivations. */
    CRIA_ARRAY(cria_pinned_file *) files;
} cria_checkpoint;

/* Reads a GGUF file; for a split one, `path` is the first part. Every tensor is checked to lie inside its file. */
cria_status cria_checkpoint_open_gguf(cria_checkpoint *checkpoint, const char *path, cria_error *err);
/* Reads a folder's safetensors files, sharded or not, under their own names. U8 and BOOL tensors appear as I8, and
 * FP8 as BF16 (fp8.h). A scalar has rank 1, and extents past the largest rank are folded into the slowest. */
cria_status cria_checkpoint_open_safetensors(cria_checkpoint *checkpoint, const char *folder, cria_error *err);
/* The same for one file. */
cria_status cria_checkpoint_open_safetensors_file(cria_checkpoint *checkpoint, const char *path, cria_error *err);
void cria_checkpoint_close(cria_checkpoint *checkpoint);

/* NULL if absent. */
const cria_tensor *cria_checkpoint_find(const cria_checkpoint *checkpoint, const char *name);
/* Copies the description and its name. Refuses a name that is taken. */
cria_status cria_checkpoint_add(cria_checkpoint *checkpoint, cria_tensor tensor, cria_error *err);
/* Keeps a file open until the checkpoint closes. */
cria_status cria_checkpoint_pin(cria_checkpoint *checkpoint, const char *path, cria_pinned_file **out, cria_error *err);

typedef struct {
    size_t n_values, size_bytes;
    size_t n_values_by_type[CRIA_TYPE_COUNT];
} cria_checkpoint_size;

cria_checkpoint_size cria_checkpoint_measure(const cria_checkpoint *checkpoint);

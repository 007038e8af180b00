/* gguf.h: the GGUF container. checkpoint.h declares its reader.
 *
 *     header   "GGUF", u32 version, u64 tensor count, u64 key count
 *     keys     string name, u32 type, value             (string: u64 length, bytes; array: u32 type, u64 count, values)
 *     tensors  string name, u32 rank, u64 extents, u32 type, u64 offset
 *     data     each tensor starts at a multiple of the alignment, and offsets count from the first */
#pragma once

#include "format/checkpoint.h"

#define CRIA_GGUF_MAGIC "GGUF"

enum { CRIA_GGUF_VERSION = 3, CRIA_GGUF_ALIGNMENT = 32 };

/* Which part of a split model a file name claims to be: NAME-00002-of-00003.gguf. */
typedef struct {
    size_t stem_len;
    uint32_t number; /* From 1. */
    uint32_t count;
} cria_gguf_part;

/* A name without such an ending is part 1 of 1. */
cria_gguf_part cria_gguf_part_of(const char *path);
/* The name of another part of the same model. NULL when memory runs out. */
const char *cria_gguf_part_path(cria_arena *arena, const char *path, uint32_t number);

/* Fills an empty buffer with all that comes before the data, for the checkpoint as one file. The caller follows it with
 * each tensor's rows, padded to CRIA_GGUF_ALIGNMENT. */
void cria_gguf_write_header(const cria_checkpoint *checkpoint, cria_buffer *out);

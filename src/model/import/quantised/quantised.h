/* quantised.h: folders whose matrices are stored as codes and scales: FP8, FP4, GPTQ, AWQ and compressed-tensors.
 *
 * An architecture never meets them. Before its import, the parts of each matrix become one tensor of exact floats, on
 * which any transform works. Afterwards, what was made of those is given a type of GGUF's that is about as small as
 * the folder's. All of it happens as the tensors are read. */
#pragma once

#include "model/import/importer.h"

enum { CRIA_MAX_GROUP_SIZES = 16 };

/* What the tensors' own names, types and shapes do not tell. */
typedef struct {
    enum { CRIA_UNDECLARED, CRIA_SCALED_FLOATS, CRIA_COMPRESSED_TENSORS, CRIA_GPTQ, CRIA_GPTQ_V2, CRIA_AWQ } method;
    uint32_t widths; /* Bit n is set if packed codes may have n bits. */
    size_t group_sizes[CRIA_MAX_GROUP_SIZES], n_group_sizes;
} cria_scheme;

/* Reads config.json's quantization_config, and refuses what cria cannot undo. Needs no tensor (scheme.c). */
cria_scheme cria_read_scheme(cria_importer *im, const json_t *root);

/* Points im->stored at `joined`, which is empty, if there is anything to join. The caller releases its index, and
 * nothing else (parts.c). */
void cria_join_quantised(cria_importer *im, const cria_scheme *scheme, cria_checkpoint *joined);
/* gpt-oss's NAME_blocks and NAME_scales, whose architecture joins them itself (parts.c). */
const cria_tensor *cria_join_mxfp4(cria_importer *im, const cria_tensor *blocks, const cria_tensor *scales);

/* Replaces the translation's matrices that come from joined ones (repack.c). */
void cria_repack_quantised(cria_importer *im);

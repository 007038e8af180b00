/* layout.h: how tensors and the cache's pages lie in a GPU's memory. calls.h describes the bytes. Threads: any. */
#pragma once

#include "backend/cuda/calls.h"

cria_cuda_format cria_cuda_format_of(cria_type type);
/* What the type's kernels take as input. */
cria_cuda_form cria_cuda_input_form(cria_type type);

/* A tensor on the device is an optional header, then equal parts that can be made in any order. */
typedef struct {
    const cria_tensor *tensor;
    bool as_floats; /* Otherwise as a matrix. */
    size_t header_bytes, n_parts, part_bytes;
} cria_cuda_packing;

cria_cuda_packing cria_cuda_packing_of(const cria_tensor *tensor, bool as_floats);
void cria_cuda_pack_header(const cria_tensor *tensor, uint8_t *out);
/* `scratch` has room for one of the tensor's rows. */
void cria_cuda_pack_part(const cria_cuda_packing *packing, size_t part, void *scratch, uint8_t *out);

/* A page holds the layers of its pool in order, each n_heads * head_bytes long. This leaves out where the pages are. */
cria_cuda_layer cria_cuda_layer_of(cria_cache_layer layer, cria_type key_type, cria_type value_type);
size_t cria_cuda_page_bytes(const cria_graph *graph, cria_page_pool pool, cria_type key_type, cria_type value_type);

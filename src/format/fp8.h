/* fp8.h: floats of 8 bits. GGUF has no such type, so they are read as BF16, which holds each of them exactly. */
#pragma once

#include "format/tensor.h"

/* By their bits of exponent and of mantissa. E8M0 is a power of two without a sign. */
typedef enum { CRIA_E4M3, CRIA_E5M2, CRIA_E8M0, CRIA_FP8_COUNT } cria_fp8;

/* `bytes` is an I8 tensor that is not derived, and must outlive the result. As with such a tensor, a read may run on
 * into later rows, and a copy may be given another shape. */
cria_tensor cria_fp8_tensor(const cria_tensor *bytes, cria_fp8 format);
/* The bytes from which the tensor was made, if it has that format; else NULL. */
const cria_tensor *cria_fp8_bytes(const cria_tensor *tensor, cria_fp8 format);

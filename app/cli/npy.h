/* npy.h: NumPy's file format. */
#pragma once

#include "base/file.h"

/* Begins a float32 matrix, whose rows the caller then writes. */
cria_status cli_npy_write_header(cria_output *output, size_t n_rows, size_t n_columns, cria_error *err);

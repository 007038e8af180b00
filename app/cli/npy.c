#include "cli/npy.h"

#include <stdio.h>
#include <string.h>

cria_status cli_npy_write_header(cria_output *output, size_t n_rows, size_t n_columns, cria_error *err) {
    enum { PREAMBLE_BYTES = 10, HEADER_BYTES = 128 }; /* The data must start at a multiple of 64. */
    char header[HEADER_BYTES] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, HEADER_BYTES - PREAMBLE_BYTES, 0};
    int len = snprintf(header + PREAMBLE_BYTES, HEADER_BYTES - PREAMBLE_BYTES,
                       "{'descr': '<f4', 'fortran_order': False, 'shape': (%zu, %zu), }", n_rows, n_columns);
    memset(header + PREAMBLE_BYTES + len, ' ', HEADER_BYTES - PREAMBLE_BYTES - len);
    header[HEADER_BYTES - 1] = '\n';
    return cria_output_write(output, header, sizeof header, err);
}

/* decode_type TYPE: blocks on standard input, floats on standard output. */
#include "quant/quant.h"

#include <stdio.h>

int main(int argc, char **argv) {
    cria_type type;
    if (argc != 2 || !cria_type_find(argv[1], &type)) return 2;
    const cria_type_info *info = cria_type_describe(type);
    uint8_t block[256];
    float values[256];
    while (fread(block, info->block_bytes, 1, stdin) == 1) {
        cria_type_decode(type, block, info->block_len, values);
        if (fwrite(values, sizeof *values, info->block_len, stdout) != info->block_len) return 1;
    }
    return 0;
}

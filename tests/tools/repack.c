/* repack IN OUT.gguf [MIX]: writes a GGUF file, or a folder's safetensors under their own names, as a GGUF file. It
 * lets the readers, the encoders and the writer be tested on tensors that are no model. */
#include "convert/convert.h"
#include "format/mix.h"

#include <stdio.h>

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    const char *mix = argv[3];
    cria_checkpoint stored = {0}, quantised = {0};
    cria_error err;
    cria_status status = cria_path_is_folder(argv[1]) ? cria_checkpoint_open_safetensors(&stored, argv[1], &err)
                                                      : cria_checkpoint_open_gguf(&stored, argv[1], &err);
    if (status == CRIA_OK && mix) status = cria_checkpoint_quantise(&quantised, &stored, mix, &err);
    if (status == CRIA_OK) status = cria_convert(mix ? &quantised : &stored, argv[2], (cria_convert_options){0}, &err);
    if (status != CRIA_OK) fprintf(stderr, "%s\n", err.message);
    cria_checkpoint_close(&quantised);
    cria_checkpoint_close(&stored);
    return status != CRIA_OK;
}

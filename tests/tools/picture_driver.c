/* picture_driver: each line of standard input is FILE, or WIDTH HEIGHT FILTER FILE to resize it too. The answer to each
 * is a line with an error, or one with the width, the height and the digest, which the pixels follow. */
#include "base/file.h"
#include "picture/picture.h"

#include <stdio.h>
#include <stdlib.h>

static cria_status picture_for(char *line, cria_picture *out, cria_error *err) {
    uint32_t width = (uint32_t)strtoul(line, &line, 10), height = (uint32_t)strtoul(line, &line, 10);
    cria_filter filter = (cria_filter)strtoul(line, &line, 10);
    cria_buffer file = {0};
    cria_status status = cria_file_read(line + strspn(line, " "), 1 << 30, &file, err);
    if (status == CRIA_OK) status = cria_picture_decode(cria_buffer_view(&file), out, err);
    cria_buffer_deinit(&file);
    if (status != CRIA_OK || !filter) return status;
    cria_picture whole = *out;
    status = cria_picture_resize(&whole, width, height, filter, out, err);
    cria_picture_deinit(&whole);
    return status;
}

int main(void) {
    for (char line[4096]; fgets(line, sizeof line, stdin);) {
        line[strcspn(line, "\n")] = 0;
        cria_picture picture;
        cria_error err;
        if (picture_for(line, &picture, &err) != CRIA_OK) {
            printf("error %s\n", err.message);
            continue;
        }
        printf("%u %u ", picture.width, picture.height);
        cria_digest digest = cria_picture_digest(&picture);
        for (size_t i = 0; i < sizeof digest.bytes; i++) printf("%02x", digest.bytes[i]);
        putchar('\n');
        if (fwrite(picture.pixels, cria_picture_size_bytes(&picture), 1, stdout) != 1) return 1;
        cria_picture_deinit(&picture);
    }
    return 0;
}

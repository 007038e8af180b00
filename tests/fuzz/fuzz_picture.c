/* Pictures. The first part is a file. What it holds is resized, to sides and by a filter that follow from its length.
 * The second is a URL, for which the fuzzer's own folder holds the media. */
#include "base/account.h"
#include "base/media.h"
#include "fuzz/fuzz.h"
#include "picture/picture.h"

void fuzz_one(const cria_str parts[FUZZ_MAX_PARTS]) {
    /* As in a server that has little memory, since a few bytes may rightly ask for hundreds of megabytes. */
    cria_account account = {.quota = &(cria_quota){.limit_bytes = 8 << 20}};
    cria_account_use(&account);
    cria_error err = {0};
    cria_picture picture, resized = {0};
    uint32_t len = (uint32_t)parts[0].len;
    if (fuzz_succeeded(cria_picture_decode(parts[0], &picture, &err), &err)) {
        REQUIRE(cria_picture_check_size(picture.width, picture.height, NULL) == CRIA_OK);
        cria_picture_digest(&picture);
        fuzz_succeeded(cria_picture_resize(&picture, 1 + len % 41, 1 + len % 37, 1 + len % 3, &resized, &err), &err);
    }
    cria_buffer file = {0};
    fuzz_succeeded(cria_media_read(parts[1], ".", &file, &err), &err);
    cria_buffer_deinit(&file);
    cria_picture_deinit(&resized);
    cria_picture_deinit(&picture);
    cria_account_use(NULL);
    REQUIRE(account.held_bytes == 0);
}

/* media.h: the files that a request holds or names, and the limits on its images. Nothing is ever fetched. */
#pragma once

#include "base/buffer.h"

enum { CRIA_MEDIA_MAX_IMAGES = 1000, CRIA_MEDIA_MAX_MEGAPIXELS = 2000, CRIA_MEDIA_MAX_FILE_BYTES = 128 << 20 };

/* Fills an empty buffer with the bytes that `url` stands for: bare base64, a data: URL, or a file: URL of a file within
 * `folder`, which may be NULL. The caller deinits the buffer, also after a failure. */
cria_status cria_media_read(cria_str url, const char *folder, cria_buffer *out, cria_error *err);

/* A request's images so far. A tiny file can take a second to decode, so the size of a request does not bound them. */
typedef struct {
    size_t n_images;
    uint64_t n_pixels;
} cria_media_tally;

/* Counts one more. CRIA_ERR_LIMIT once they are too many or too large. */
cria_status cria_media_count(cria_media_tally *tally, uint32_t width, uint32_t height, cria_error *err);

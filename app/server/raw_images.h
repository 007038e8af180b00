/* raw_images.h: images in a prompt that is not a chat, as llama.cpp takes them. Its text has a marker for each. */
#pragma once

#include "base/array.h"
#include "base/media.h"
#include "server/exchange.h"

#define MEDIA_MARKER "<__media__>"

typedef CRIA_ARRAY(cria_image *) image_list;

void image_list_deinit(image_list *images);

/* Makes the images of the field `key`, an array of base64 or URLs, and appends `marked` to `text` with their texts in
 * place of its markers. Mistakes go to x->error. */
cria_status read_raw_images(exchange *x, fields f, const char *key, cria_str marked, cria_media_tally *tally,
                            image_list *images, cria_buffer *text);
/* The reverse: appends the chat's prompt with a marker for each of its images. */
void write_marked_prompt(const cria_chat *chat, cria_buffer *out);

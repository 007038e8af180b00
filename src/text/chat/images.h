/* images.h: a chat's images, from its messages to its prompt. While messages are rewritten, each image is a mark in
 * their text. A user's images then reach the template as parts. All others stay marks, which any template writes out,
 * also one that takes only text in a tool's result. At the end, the images' own texts replace both in the prompt. */
#pragma once

#include "base/array.h"
#include "base/media.h"
#include "text/chat/format.h"

typedef struct {
    const cria_model *model;
    const char *marker;     /* What the model's own template writes for an image. NULL if it cannot see. */
    const char *media_path; /* Borrowed while the chat is made. */
    char mark[32];          /* The image's index and a full stop follow it. */
    cria_media_tally tally;
    CRIA_ARRAY(cria_image *) all;       /* Owned, in the messages' order. */
    size_t n_marked;                    /* In this reading of the messages. */
    CRIA_ARRAY(size_t) as_parts;        /* The indices of those that the template gets as parts. */
    CRIA_ARRAY(cria_image *) in_prompt; /* In the prompt's order. */
} cria_chat_images;

void cria_chat_images_init(cria_chat_images *images, const cria_model *model, const char *media_path);
void cria_chat_images_deinit(cria_chat_images *images);

/* Call it before each reading of the messages. Only the first decodes their images. */
void cria_chat_images_rewind(cria_chat_images *images);
/* Appends the mark of the messages' next image. `url` is as for cria_media_read. */
cria_status cria_chat_images_mark(cria_chat_images *images, cria_str url, cria_buffer *text, cria_error *err);
/* Gives users' messages that have marks a list of parts for content, if the template takes those. */
cria_status cria_chat_images_make_parts(cria_chat_images *images, json_t *messages, const cria_chat_format *format,
                                        cria_error *err);
/* Puts the images' texts in the prompt, as the template's own, and sets `in_prompt`. */
cria_status cria_chat_images_place(cria_chat_images *images, cria_rendering *prompt, cria_error *err);

/* prompts.h: from a request's text and ids to tokens. Mistakes go to x->error. */
#pragma once

#include "server/raw_images.h"

/* An array of prompts, with their images. */
typedef struct {
    cria_token_array *data;
    size_t len, capacity;
    CRIA_ARRAY(image_list) images; /* For each prompt. */
    cria_media_tally tally;
} prompt_list;

void prompt_list_deinit(prompt_list *prompts);
/* NULL when memory runs out. */
cria_token_array *prompt_list_add(exchange *x, prompt_list *prompts);
cria_image_span prompt_list_images(const prompt_list *prompts, size_t index);

cria_status append_tokens(exchange *x, cria_token_span tokens, cria_token_array *out);
cria_status append_text(exchange *x, cria_str text, unsigned flags, cria_token_array *out);
/* A string, or an array of ids and strings. Only a leading string gets what CRIA_ADD_SPECIAL adds. */
cria_status append_prompt(exchange *x, const char *key, const json_t *prompt, unsigned flags, cria_token_array *out);
/* The field holds one prompt, or an array of at most max_prompts. Each may be wrapped as {"prompt_string": ...}, with
 * images in "multimodal_data". */
cria_status read_prompts(exchange *x, const char *key, size_t max_prompts, prompt_list *out);

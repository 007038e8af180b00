/* names.h: which files a text has on disk, and what they are called.
 *
 *     page        each full page of the full pool
 *     window      the window's page that goes with one, if a checkpoint needs it
 *     checkpoint  the rest of what it takes to resume at some length: the unfilled pages, and the recurrent state
 *
 * A page's name is a digest of the name before it and of its own keys. The chain begins with a digest of the root's
 * name and of all else that decides the bits, so a name stands for its bytes and gives nothing away. */
#pragma once

#include "cache/cache.h"
#include "cache/disk/file.h"

typedef struct {
    cria_cache_shape shape;
    size_t item_bytes[CRIA_ITEM_KIND_COUNT];
} cria_disk_layout;

/* Whether a checkpoint after `len` tokens has an item of this kind. It has them in their kinds' order. */
bool cria_checkpoint_has(const cria_disk_layout *layout, uint32_t len, cria_item_kind kind);
/* 0 if pages and windows are all that it takes to resume there. */
size_t cria_checkpoint_bytes(const cria_disk_layout *layout, uint32_t len);

typedef struct {
    const cria_disk_layout *layout;
    cria_prefix text;   /* Its length is not used. */
    cria_digest *chain; /* The start, and then each page's name. */
    uint32_t n_named;   /* Pages. */
} cria_disk_names;

/* Names the full pages among the first `len` positions. The functions below need those before what they name. */
void cria_disk_names_extend(cria_disk_names *names, uint32_t len);
/* `kind` is a page's or a window's. */
cria_disk_file cria_disk_page_file(const cria_disk_names *names, cria_item_kind kind, uint32_t index);
cria_disk_file cria_disk_checkpoint_file(const cria_disk_names *names, uint32_t len);

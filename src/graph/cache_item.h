/* cache_item.h: a page or a recurrent state, as a whole. */
#pragma once

#include "graph/batch.h"

/* A page's kind is its pool. */
typedef enum {
    CRIA_ITEM_PAGE = CRIA_POOL_FULL,
    CRIA_ITEM_WINDOW = CRIA_POOL_WINDOW,
    CRIA_ITEM_STATE = CRIA_POOL_COUNT,
    CRIA_ITEM_KIND_COUNT,
} cria_item_kind;

typedef struct {
    cria_item_kind kind;
    uint32_t number; /* Of the page in its pool, or of the state's slot. */
} cria_cache_item;

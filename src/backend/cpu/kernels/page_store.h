/* page_store.h: writes a position's key and value into the pages of pages.h. */
#pragma once

#include "backend/cpu/level.h"
#include "backend/cpu/pages.h"

typedef struct {
    void (*store)(const cria_cache_head *head, size_t position, const float *key, const float *value);
} cria_page_kernels;

CRIA_DECLARE_KERNELS(cria_page_kernels);

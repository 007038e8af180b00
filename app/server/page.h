/* page.h: the files of the chat page, which cmake/web.cmake embeds from app/web. */
#pragma once

#include "server/exchange.h"

typedef struct {
    const char *path; /* Such as "/main.js". */
    const char *text;
} page_file;

/* Ends with a zeroed file. */
extern const page_file PAGE_FILES[];

/* NULL if there is none. The root is the page itself. */
const page_file *page_file_find(const char *path);
route_handler handle_page;

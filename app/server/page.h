/* page.h: the files of the chat page, which cmake/web.cmake embeds from app/web. */
#pragma once

typedef struct {
    const char *path; /* Such as "/main.js". */
    const char *text;
} page_file;

/* Ends with a zeroed file. */
extern const page_file PAGE_FILES[];

/* NULL if there is none. The root is the page itself. */
const page_file *page_file_find(const char *path);

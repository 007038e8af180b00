/* pinned_file.h: a file's content as it was when it was opened. A reader gets that content, or learns that it did not.
 *
 * Renaming, replacing by a rename, removing, linking and chmod do not touch the content. Writing does, and then only
 * the spans that were kept can still be read. Nothing is mapped, so a file that shrinks cannot end the process.
 * Threads: any number at once, but for open and close. */
#pragma once

#include "cria.h"

#include <sys/stat.h>

typedef struct cria_pinned_file cria_pinned_file;

typedef struct {
    cria_pinned_file *file;
    size_t offset, size_bytes;
} cria_file_span;

/* Refuses all but ordinary files. */
cria_status cria_pinned_open(const char *path, cria_pinned_file **out, cria_error *err);
void cria_pinned_close(cria_pinned_file *file); /* Accepts NULL. */
cria_file_span cria_pinned_whole(cria_pinned_file *file);
/* As it was when the file was opened. */
const struct stat *cria_pinned_status(const cria_pinned_file *file);
/* Stricter than cria_pinned_check: every read has worked, and not even the file's name or rights have changed. */
bool cria_pinned_is_untouched(cria_pinned_file *file);

/* Allocates nothing. What it writes is worth nothing until cria_pinned_check has passed, so that a loop of any number
 * of reads needs one check, after its end. */
void cria_pinned_read(cria_file_span span, void *out);
/* CRIA_ERR_IO, naming the file, if a read within the span so far may have given anything but the pinned content. */
cria_status cria_pinned_check(cria_file_span span, cria_error *err);

/* Makes a span outlast writes to the file, if memory allows. It is copied when a writer comes; at once if it is small
 * or the system will not announce writers. */
cria_status cria_pinned_keep(cria_file_span span, cria_error *err);

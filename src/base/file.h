/* file.h: reading and writing files. Every error names the path. */
#pragma once

#include "base/buffer.h"

bool cria_path_exists(const char *path);
bool cria_path_is_folder(const char *path);
/* True if both lead to one file that exists. */
bool cria_path_is_same(const char *a, const char *b);

/* For a program that will write `path`, before it reads anything or starts a thread. Whatever then tries to read that
 * file, by any name, is refused: a model's part, a folder's setting, standard input. */
void cria_file_declare_output(const char *path);
/* That refusal, for every reader to ask. */
cria_status cria_file_check_input(int descriptor, const char *name, cria_error *err);

/* Reports that `action` ("read", "write") failed on `path`, with errno's cause and the usual fix. */
cria_status cria_file_failure(const char *action, const char *path, cria_error *err);
/* Writes all of `data` to an open file. False, with errno set, if that fails. */
bool cria_descriptor_write(int descriptor, const void *data, size_t size_bytes);

/* Appends the file's bytes; a NULL path is standard input. Pipes work too. */
cria_status cria_file_read(const char *path, size_t max_bytes, cria_buffer *out, cria_error *err);
/* The same for an open file, which errors call `name`. */
cria_status cria_descriptor_read(int descriptor, const char *name, size_t max_bytes, cria_buffer *out, cria_error *err);
/* The same for a file that a person saved, into an empty buffer: no byte order mark, LF for CRLF, and an error that
 * names the encoding unless it is UTF-8. */
cria_status cria_file_read_text(const char *path, size_t max_bytes, cria_buffer *out, cria_error *err);
/* The length of the UTF-8 byte order mark that `text` begins with, or 0. */
size_t cria_byte_order_mark_len(cria_str text);

/* A file that appears under its name whole or not at all, even if the process is killed. Devices and pipes are
 * written directly. */
typedef struct cria_output cria_output;

cria_status cria_output_open(const char *path, cria_output **out, cria_error *err);
cria_status cria_output_write(cria_output *output, const void *data, size_t size_bytes, cria_error *err);
cria_status cria_output_commit(cria_output *output, cria_error *err);
/* Discards the file unless it was committed. Accepts NULL. */
void cria_output_close(cria_output *output);

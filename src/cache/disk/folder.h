/* folder.h: the files of the cache on disk, which any number of engines and processes share.
 *
 * A file's modification time is its last use, and those unused longest make room for others.
 * Threads: one at a time for each cria_disk_folder. Only making room allocates. */
#pragma once

#include "cache/disk/file.h"

#include <limits.h>

typedef struct {
    char path[PATH_MAX]; /* As it was named: see base/cache_folder.h. */
    int descriptor;
    uint64_t max_bytes;
    int64_t refused_ns; /* A file last used by then has been found to be the oldest of a full folder. */
    bool is_jammed;     /* Another process did not let go of the lock. */
    bool has_warned;
} cria_disk_folder;

/* A zeroed folder is closed. */
cria_status cria_disk_folder_open(cria_disk_folder *folder, const char *path, uint64_t max_bytes, cria_error *err);
void cria_disk_folder_close(cria_disk_folder *folder);
/* Starts afresh if somebody has removed the folder. */
void cria_disk_folder_reopen(cria_disk_folder *folder);

/* The clock of the files' uses. */
int64_t cria_disk_now_ns(void);

/* Goes by the size alone. */
bool cria_disk_folder_has(const cria_disk_folder *folder, cria_disk_file file);
/* The same, and notes a use. */
bool cria_disk_folder_touch(const cria_disk_folder *folder, cria_disk_file file, int64_t used_ns);
/* False if the file is missing or bad. A bad one is removed. */
bool cria_disk_folder_read(const cria_disk_folder *folder, cria_disk_file file, uint8_t *out);
/* Adds or replaces a file, unless all the room is taken by files used later. Only the log is told of a failure. */
void cria_disk_folder_write(cria_disk_folder *folder, cria_disk_file file, const uint8_t *bytes, int64_t used_ns);
/* Brings the folder within its limit, which may be lower than the last process's. */
void cria_disk_folder_trim(cria_disk_folder *folder);

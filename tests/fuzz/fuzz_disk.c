/* A file of the cache on disk. The parts are what it holds, bytes that are XORed into it, bytes that follow it, a text
 * as long as what is cut off its end, and the file that holds the folder's total. */
#include "cache/disk/folder.h"
#include "fuzz/fuzz.h"

#include <stdio.h>
#include <unistd.h>

enum { HELD, MASK, ADDED, CUT, TOTAL };
enum { MAX_BYTES = 64 << 10 };

static void damage(cria_buffer *content, const cria_str parts[FUZZ_MAX_PARTS]) {
    for (size_t i = 0; i < cria_min(parts[MASK].len, content->len); i++)
        content->data[i] = (char)(content->data[i] ^ parts[MASK].data[i]);
    cria_buffer_append(content, parts[ADDED]);
    cria_buffer_truncate(content, content->len - cria_min(content->len, parts[CUT].len));
}

void fuzz_one(const cria_str parts[FUZZ_MAX_PARTS]) {
    char path[128];
    snprintf(path, sizeof path, "input/cria-cache/%064d.kv", 0);
    cria_disk_file file = {.size_bytes = parts[HELD].len};
    cria_disk_folder folder;
    REQUIRE(cria_disk_folder_open(&folder, "input", MAX_BYTES, NULL) == CRIA_OK);
    fuzz_write_file("input/cria-cache/total", parts[TOTAL]);
    cria_disk_folder_write(&folder, file, (const uint8_t *)parts[HELD].data, cria_disk_now_ns());

    cria_buffer written = {0}, damaged = {0};
    REQUIRE(cria_file_read(path, MAX_BYTES, &written, NULL) == CRIA_OK);
    cria_buffer_append(&damaged, cria_buffer_view(&written));
    damage(&damaged, parts);
    fuzz_write_file(path, cria_buffer_view(&damaged));

    uint8_t *bytes = cria_malloc(file.size_bytes, 1);
    bool is_intact = cria_str_equal(cria_buffer_view(&damaged), cria_buffer_view(&written));
    REQUIRE(cria_disk_folder_read(&folder, file, bytes) == is_intact);
    REQUIRE(!is_intact || cria_str_equal((cria_str){(char *)bytes, file.size_bytes}, parts[HELD]));
    REQUIRE((unlink(path) == 0) == is_intact);
    cria_free(bytes);
    cria_buffer_deinit(&written);
    cria_buffer_deinit(&damaged);
    cria_disk_folder_close(&folder);
}

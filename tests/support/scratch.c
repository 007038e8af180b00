#include "support/scratch.h"

#include "support/testing.h"

#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

static char folder[] = "/tmp/cria-test-XXXXXX";

int test_enter_scratch(__attribute__((unused)) void **state) {
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, __attribute__((unused)) const struct stat *info,
                        __attribute__((unused)) int kind, __attribute__((unused)) struct FTW *place) {
    return remove(path);
}

int test_leave_scratch(__attribute__((unused)) void **state) {
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void test_write_file(const char *path, cria_str content) {
    unlink(path); /* Some file systems flush a file that is overwritten, which is slow. */
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(content.data, 1, content.len, file) == content.len && fclose(file) == 0, "cannot write %s",
          path);
}

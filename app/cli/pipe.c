#include "cli/pipe.h"

#include "base/file.h"
#include "cli/terminal.h"

#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PATIENCE_MS = 1000 };

static bool is_readable_within(int timeout_ms) {
    return poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, timeout_ms) > 0;
}

/* In `slow | cria` the pipe is the other program's standard output. A parent that leaves a pipe open for its children,
 * as sshd and job runners do, holds it under another number. A socket's two ends are different files, so a program
 * whose output is the same socket, such as the shell that started cria, prints to the far end. */
static bool is_some_programs_output(void) {
    struct stat input;
    if (fstat(STDIN_FILENO, &input) != 0 || !S_ISFIFO(input.st_mode)) return false;
    glob_t outputs = {0};
    bool is_found = false;
    glob("/proc/[0-9]*/fd/1", GLOB_NOSORT, NULL, &outputs);
    for (size_t i = 0; i < outputs.gl_pathc; i++) is_found |= cria_path_is_same(outputs.gl_pathv[i], "/dev/stdin");
    globfree(&outputs);
    return is_found;
}

bool cli_has_piped_input(void) {
    int mode = fcntl(STDIN_FILENO, F_GETFL); /* nohup leaves it open for writing only. */
    if (mode < 0 || (mode & O_ACCMODE) == O_WRONLY || isatty(STDIN_FILENO)) return false;
    if (is_readable_within(PATIENCE_MS)) return true;
    if (is_some_programs_output()) {
        cli_note("waiting for the program that is piped in; < /dev/null goes without it");
        return true;
    }
    if (is_readable_within(0)) return true;
    cli_note("nothing has come through standard input, so it is left unread; < /dev/null saves the wait");
    return false;
}

#include "base/cgroup.h"

#include "base/span.h"
#include "base/system_files.h"

#include <limits.h>
#include <stdlib.h>

enum { LINE_BYTES = 2 * PATH_MAX };

/* Version 1 has a tree of groups for each controller. Version 2 has one for all, whose list of controllers is empty. */
static const char UNIFIED[] = "";

/* ---- Finding a group's folder ---- */

static bool lists(char *names, const char *wanted) {
    while (names)
        if (strcmp(strsep(&names, ","), wanted) == 0) return true;
    return false;
}

/* A line of /proc/self/cgroup is ID:CONTROLLERS:GROUP. Returns the group, which lies in `line`, or NULL. */
static const char *find_group(const char *root, const char *controller, char line[LINE_BYTES]) {
    FILE *file = cria_system_file_open(root, "proc/self/cgroup");
    const char *group = NULL;
    while (file && !group && fgets(line, LINE_BYTES, file)) {
        char *rest = line;
        strsep(&rest, ":");
        if (lists(strsep(&rest, ":"), controller)) group = strsep(&rest, "\n");
    }
    if (file) fclose(file);
    return group;
}

/* The list of mounts writes spaces and backslashes in octal, and systemd puts backslashes into groups' names. */
static char *unescape(char *path) {
    char *to = path;
    for (const char *from = path; *from; to++) {
        bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3;
        *to = (char)(is_escape ? (from[1] - '0') * 64 + (from[2] - '0') * 8 + (from[3] - '0') : *from);
        from += is_escape ? 4 : 1;
    }
    *to = '\0';
    return path;
}

typedef struct {
    const char *top_group; /* A container sees the tree only from its own group down. */
    const char *folder;
} mount;

/* A line of /proc/self/mountinfo is ID PARENT DEVICE TOP FOLDER OPTIONS... - TYPE SOURCE CONTROLLERS. */
static bool read_mount(char *line, const char *controller, mount *out) {
    char *rest = strstr(line, " - ");
    if (!rest) return false;
    *rest = '\0';
    rest += strlen(" - ");
    if (strcmp(strsep(&rest, " "), controller == UNIFIED ? "cgroup2" : "cgroup") != 0) return false;
    strsep(&rest, " ");
    if (controller != UNIFIED && !lists(strsep(&rest, "\n"), controller)) return false;
    char *fields[5];
    for (size_t i = 0; i < CRIA_COUNT(fields); i++)
        if (!(fields[i] = strsep(&line, " "))) return false;
    *out = (mount){unescape(fields[3]), unescape(fields[4])};
    return true;
}

/* The rest of the group's path, or NULL if it is not below `top`. */
static const char *path_below(const char *top, const char *group) {
    size_t len = strcmp(top, "/") == 0 ? 0 : strlen(top);
    return strncmp(group, top, len) == 0 && (group[len] == '/' || group[len] == '\0') ? group + len : NULL;
}

/* Returns the length of the part of `folder` that names the highest group in sight, or 0 if there is none. */
static size_t find_folder(const char *root, const char *controller, char folder[PATH_MAX]) {
    char group_line[LINE_BYTES], line[LINE_BYTES];
    const char *group = find_group(root, controller, group_line);
    FILE *file = group ? cria_system_file_open(root, "proc/self/mountinfo") : NULL;
    size_t top_len = 0;
    /* A later mount may hide an earlier one. */
    for (mount found; file && fgets(line, sizeof line, file);) {
        const char *below = read_mount(line, controller, &found) ? path_below(found.top_group, group) : NULL;
        if (!below) continue;
        snprintf(folder, PATH_MAX, "%s%s%s", root, found.folder, below);
        top_len = strlen(root) + strlen(found.folder);
    }
    if (file) fclose(file);
    return top_len;
}

/* The least that `limit_of` gives for this process's group and those above it. */
static uint64_t tightest(const char *root, const char *controller, uint64_t (*limit_of)(const char *folder)) {
    char folder[PATH_MAX];
    size_t top_len = find_folder(root, controller, folder);
    uint64_t limit = UINT64_MAX;
    for (; top_len && strlen(folder) >= top_len; *strrchr(folder, '/') = '\0')
        limit = cria_min(limit, limit_of(folder));
    return limit;
}

/* ---- One group's limits ---- */

static uint64_t cores_of(uint64_t quota, uint64_t period) {
    return quota && period ? cria_ceil_div(quota, period) : UINT64_MAX;
}

static uint64_t cores_v1(const char *folder) {
    return cores_of(cria_system_file_number(folder, "cpu.cfs_quota_us", "", 0),
                    cria_system_file_number(folder, "cpu.cfs_period_us", "", 0));
}

static uint64_t cores_v2(const char *folder) {
    FILE *file = cria_system_file_open(folder, "cpu.max");
    if (!file) return UINT64_MAX;
    char line[64], *period;
    uint64_t quota = strtoull(fgets(line, sizeof line, file) ? line : "", &period, 10);
    fclose(file);
    return cores_of(quota, strtoull(period, NULL, 10));
}

/* Files in tmpfs cannot give way. */
static uint64_t room_under(uint64_t limit, const char *folder, const char *anonymous, const char *in_tmpfs) {
    /* Version 1 writes "no limit" as the largest number of pages. */
    if (limit > INT64_MAX / 2) return UINT64_MAX;
    uint64_t used = cria_system_file_number(folder, "memory.stat", anonymous, 0) +
                    cria_system_file_number(folder, "memory.stat", in_tmpfs, 0);
    return limit - cria_min(limit, used);
}

/* The second limit also covers the groups that are out of sight. */
static uint64_t free_bytes_v1(const char *folder) {
    uint64_t limit = cria_min(cria_system_file_number(folder, "memory.limit_in_bytes", "", UINT64_MAX),
                              cria_system_file_number(folder, "memory.stat", "hierarchical_memory_limit ", UINT64_MAX));
    return room_under(limit, folder, "total_rss ", "total_shmem ");
}

/* Past memory.high a process lives on, but is slowed to a crawl. */
static uint64_t free_bytes_v2(const char *folder) {
    uint64_t limit = cria_min(cria_system_file_number(folder, "memory.max", "", UINT64_MAX),
                              cria_system_file_number(folder, "memory.high", "", UINT64_MAX));
    return room_under(limit, folder, "anon ", "shmem ");
}

uint64_t cria_cgroup_cores(const char *root) {
    return cria_min(tightest(root, "cpu", cores_v1), tightest(root, UNIFIED, cores_v2));
}

uint64_t cria_cgroup_free_bytes(const char *root) {
    return cria_min(tightest(root, "memory", free_bytes_v1), tightest(root, UNIFIED, free_bytes_v2));
}

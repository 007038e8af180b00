/* cgroup.h: what this process's control groups allow it, in version 1, version 2 or a mix of both. The tightest limit
 * counts, whether it is set on the process's own group or on one above it.
 * `root` is the folder that holds proc and sys: "" for the system's. Without a limit the answer is UINT64_MAX. */
#pragma once

#include <stdint.h>

/* The quota of CPU time, rounded up to whole cores. */
uint64_t cria_cgroup_cores(const char *root);
/* Cached files count as free, since they give way. */
uint64_t cria_cgroup_free_bytes(const char *root);

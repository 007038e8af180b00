/* system.h: what cria asks of the operating system, apart from files and cores. */
#pragma once

#include "cria.h"

#include <pthread.h>
#include <time.h>

/* Milliseconds on a clock that never jumps. */
double cria_now_ms(void);
/* A deadline on that clock, which is CLOCK_MONOTONIC. */
struct timespec cria_time_after(int ms);
uint64_t cria_random_seed(void);

/* The memory that this process could still fill without swapping, within its control groups' limits and its own on
 * data and address space. Its own count what is reserved, and the others only what has been written. */
uint64_t cria_available_bytes(void);
/* The same without the process's own limits. */
uint64_t cria_system_free_bytes(void);

/* Returns 0 or an errno. A stack counts in full against the limits above, and the system's own size is as large as the
 * main thread's may grow, so each thread states what it needs. */
int cria_thread_start(pthread_t *thread, size_t stack_bytes, void *(*run)(void *), void *argument);

/* Asks for the use of AMX's registers, which Linux grants to a process only on request. */
bool cria_request_tile_registers(void);

/* Zeroed address space that takes up memory only where it is written. A zeroed region is empty. */
typedef struct {
    uint8_t *data;
    size_t size_bytes;
} cria_region;

/* Huge pages suit what is filled at once and read in full, as they are committed 2 MiB at a time. */
typedef enum { CRIA_SMALL_PAGES, CRIA_HUGE_PAGES } cria_page_size;

/* False when the address space cannot be had. */
bool cria_region_init(cria_region *region, size_t size_bytes, cria_page_size pages);
void cria_region_deinit(cria_region *region);

/* system.h: what cria asks of the operating system, apart from files and threads. */
#pragma once

#include "cria.h"

/* Milliseconds on a clock that never jumps. */
double cria_now_ms(void);
uint64_t cria_random_seed(void);

/* The physical cores that the affinity mask and the control group allow; at least 1. */
uint32_t cria_usable_cores(void);
/* The memory that this process could still fill without swapping, within its control group's limit. */
uint64_t cria_available_bytes(void);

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

/* machine.h: the emulated GPUs' settings, and counts of what they have done. A test finds them under the symbol
 * "emulated_machine". Each setting starts as the environment's CRIA_EMULATED_<its name in capitals>, if that is set. */
#pragma once

#include <stdint.h>

typedef struct {
    int64_t devices, capability, shared_bytes, memory_bytes; /* 1, 90, 48 KiB and 4 GiB. */
    int64_t sms, most_shared_bytes;                          /* 4, and the 99 KiB that a kernel can ask for. */
    int64_t code_capability; /* That which the plug-in is taken to be compiled for. The device's. */
    int64_t integrated;      /* Whether its memory is the host's. 0. */
    int64_t kernels;         /* After this many have run, the device faults. No limit. */
    int64_t failing_call;    /* The call to CUDA or cuBLAS that fails, counted as in n_calls. None. */

    int64_t n_calls, n_kernels, n_blocks, n_replays, n_cublas_products, n_cublas_handles;
    int64_t bytes_to_device, bytes_to_host, allocated_bytes;
} emulation;

/* any_device.h: marks a function that both the host and a GPU's kernels call. */
#pragma once

#ifdef __CUDACC__
#define CRIA_ANY_DEVICE __host__ __device__
#else
#define CRIA_ANY_DEVICE
#endif

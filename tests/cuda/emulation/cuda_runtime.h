/* cuda_runtime.h: as much of CUDA C++ and its runtime as the plug-in uses, for the host's compiler. With it, the
 * plug-in's own sources become a plug-in that needs no GPU. It is for tests only. */
#pragma once

#include <functional>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)
#define NOT_INLINED __attribute__((noinline))

struct alignas(8) uint2 {
    uint32_t x, y;
};

struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};

struct alignas(16) float4 {
    float x, y, z, w;
};

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned first = 1, unsigned second = 1, unsigned third = 1) : x(first), y(second), z(third) {
    }
};

/* ---- Threads (threads.cpp) ---- */

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
int __syncthreads_or(int is_true);
long long clock64();
void *shared_bytes();
void defer_copy(uint4 *to, uint4 value);
void cp_async_wait_all();

/* The place holds NaN until the thread waits. */
inline void cp_async(uint4 *shared, const uint4 *global) {
    *shared = {~0U, ~0U, ~0U, ~0U};
    defer_copy(shared, *global);
}

/* Blocks run one after another, so there is nothing to order. */
inline void __threadfence() {
}

/* ---- Instructions (instructions.cpp). Those with lower-case names are the twins of plugin/ptx.cuh's. ---- */

bool is_ampere_or_later();
float from_half(uint16_t half);
uint16_t to_half(float value);
int __dp4a(int a, int b, int c);
uint32_t __byte_perm(uint32_t a, uint32_t b, uint32_t selectors);
uint64_t shuffle_xor(unsigned lanes, uint64_t bits, int mask);
int __any_sync(unsigned lanes, int is_true);
void mma_m8n8k16_s8(int &c0, int &c1, uint32_t a, uint32_t b);
void mma_m16n8k16_s8(int (&c)[4], uint32_t a0, uint32_t a1, uint32_t b);
void mma_m16n8k32_s8(int (&c)[4], uint4 a, uint2 b);
void mma_m16n8k8_f16(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t b);
void mma_m16n8k16_f16(float (&c)[4], uint4 a, uint2 b);

template <class To, class From> To same_bits(From from) {
    To to = {};
    memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

template <class T> T __shfl_xor_sync(unsigned lanes, T value, int mask) {
    return same_bits<T>(shuffle_xor(lanes, same_bits<uint64_t>(value), mask));
}

inline uint32_t __float_as_uint(float value) {
    return same_bits<uint32_t>(value);
}

inline float __uint_as_float(uint32_t bits) {
    return same_bits<float>(bits);
}

inline int __popc(uint32_t bits) {
    return __builtin_popcount(bits);
}

template <class T> T __ldg(const T *address) {
    return *address;
}

template <class T> T __ldcg(const T *address) {
    return *address;
}

/* It reads, so that a sanitizer checks the address. */
inline void prefetch_l2(const void *global) {
    __attribute__((unused)) char byte = *static_cast<const volatile char *>(global);
}

inline uint32_t afresh(uint32_t word) {
    return word;
}

inline uint32_t atomicInc(uint32_t *address, uint32_t largest) {
    uint32_t old = *address;
    *address = old >= largest ? 0 : old + 1;
    return old;
}

inline int atomicAdd(int *address, int value) {
    return (*address += value) - value;
}

/* As in CUDA, a NaN loses. */
template <class T> T max(T a, T b) {
    return a > b || b != b ? a : b;
}

template <class T> T min(T a, T b) {
    return a < b || b != b ? a : b;
}

/* ---- The runtime (runtime.cpp) ---- */

enum cudaError_t {
    cudaSuccess,
    cudaErrorInvalidValue,
    cudaErrorMemoryAllocation,
    cudaErrorInvalidConfiguration,
    cudaErrorLaunchFailure,
    cudaErrorUnknown,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerBlockOptin };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum { cudaStreamNonBlocking = 1, cudaStreamCaptureModeThreadLocal = 1 };

using cudaStream_t = struct Stream *;
using cudaEvent_t = struct Event *;
using cudaGraph_t = struct Graph *;
using cudaGraphExec_t = struct Graph *;

struct cudaDeviceProp {
    char name[256];
    int major, minor, integrated;
    size_t sharedMemPerBlock;
};

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    void *attrs;
    unsigned numAttrs;
};

const char *cudaGetErrorString(cudaError_t status);
cudaError_t cudaGetLastError();
cudaError_t cudaDriverGetVersion(int *out);
cudaError_t cudaGetDeviceCount(int *out);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *out, int device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceGetAttribute(int *out, cudaDeviceAttr attribute, int device);
struct cudaFuncAttributes {
    int ptxVersion;
};
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *out, void (*kernel)());
cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes);
cudaError_t cudaMalloc(void **out, size_t size_bytes);
cudaError_t cudaFree(void *memory);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size_bytes, cudaMemcpyKind kind, cudaStream_t stream);
cudaError_t cudaMemsetAsync(void *to, int byte, size_t size_bytes, cudaStream_t stream);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *out);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *out, cudaGraph_t graph, unsigned long long flags);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph);
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream);
cudaError_t cudaEventCreate(cudaEvent_t *out);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventElapsedTime(float *out_ms, cudaEvent_t start, cudaEvent_t end);

cudaError_t allow_shared_bytes(const void *kernel, int size_bytes);
cudaError_t launch_threads(const cudaLaunchConfig_t &config, const void *kernel, std::function<void()> thread);

template <class Kernel> cudaError_t cudaFuncSetAttribute(Kernel *kernel, cudaFuncAttribute, int value) {
    return allow_shared_bytes(reinterpret_cast<const void *>(kernel), value);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               const Arguments &...arguments) {
    return launch_threads(*config, reinterpret_cast<const void *>(kernel), [=] { kernel(arguments...); });
}

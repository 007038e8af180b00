/* What the first GPU can do at best: reading and copying memory, and cuBLAS's product of halves. Prints JSON. */
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(call)                                                                                                  \
    if (int status = (call)) fprintf(stderr, "%s failed with status %d\n", #call, status), exit(1)

constexpr size_t SIZE_BYTES = size_t(1) << 30;
constexpr int N_BLOCKS = 4096, N_THREADS = 256;

/* Halves between 1/8 and 1/4 in size. On zeros a GPU draws less power, and so runs faster than it does on a model. */
__global__ void fill(uint32_t *words) {
    for (uint32_t i = blockIdx.x * N_THREADS + threadIdx.x; i < SIZE_BYTES / 4; i += N_BLOCKS * N_THREADS) {
        uint32_t bits = i * 0x9E3779B9;
        words[i] = ((bits ^ bits >> 15) * 0x85EBCA6B & 0x83FF83FF) | 0x30003000;
    }
}

__global__ void read_all(const uint4 *from, uint32_t *out) {
    uint32_t sum = 0;
#pragma unroll 4
    for (size_t i = blockIdx.x * N_THREADS + threadIdx.x; i < SIZE_BYTES / sizeof *from; i += N_BLOCKS * N_THREADS)
        sum += from[i].x ^ from[i].y ^ from[i].z ^ from[i].w;
    if (sum == 1) *out = sum; /* So that the reads are needed. */
}

/* The mean, after one run that is not timed. */
template <class Work> static double seconds_for(Work work) {
    constexpr int N_RUNS = 50;
    cudaEvent_t start, end;
    REQUIRE(cudaEventCreate(&start));
    REQUIRE(cudaEventCreate(&end));
    work();
    REQUIRE(cudaEventRecord(start));
    for (int i = 0; i < N_RUNS; i++) work();
    REQUIRE(cudaEventRecord(end));
    REQUIRE(cudaEventSynchronize(end));
    REQUIRE(cudaGetLastError());
    float ms;
    REQUIRE(cudaEventElapsedTime(&ms, start, end));
    return ms * 1e-3 / N_RUNS;
}

int main() {
    uint32_t *from, *to;
    cublasHandle_t cublas;
    REQUIRE(cudaMalloc(&from, SIZE_BYTES));
    REQUIRE(cudaMalloc(&to, SIZE_BYTES));
    REQUIRE(cublasCreate(&cublas));
    fill<<<N_BLOCKS, N_THREADS>>>(from);
    double reading = seconds_for([&] { read_all<<<N_BLOCKS, N_THREADS>>>(reinterpret_cast<uint4 *>(from), to); });
    double copying = seconds_for([&] { REQUIRE(cudaMemcpyAsync(to, from, SIZE_BYTES, cudaMemcpyDeviceToDevice)); });

    const int n_outputs = 14336, n_inputs = 4096, n_rows = 2048; /* A prompt through llama-8b's feed-forward. */
    const float one = 1, zero = 0;
    double multiplying = seconds_for([&] {
        REQUIRE(cublasGemmEx(cublas, CUBLAS_OP_T, CUBLAS_OP_N, n_outputs, n_rows, n_inputs, &one, from, CUDA_R_16F,
                             n_inputs, from + SIZE_BYTES / 8, CUDA_R_16F, n_inputs, &zero, to, CUDA_R_32F, n_outputs,
                             CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    });
    printf("{\"read_gb_per_s\": %.0f, \"copy_gb_per_s\": %.0f, \"cublas_f16_tflops\": %.0f}\n",
           SIZE_BYTES / reading * 1e-9, 2 * SIZE_BYTES / copying * 1e-9,
           2.0 * n_outputs * n_inputs * n_rows / multiplying * 1e-12);
}

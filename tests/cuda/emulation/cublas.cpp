#include "cublas_v2.h"
#include "emulation.h"

#include <vector>

static cublasStatus_t status_of_call() {
    return admit_call() ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t cublasCreate_v2(cublasHandle_t *out) {
    cublasStatus_t status = status_of_call();
    if (status != CUBLAS_STATUS_SUCCESS) return status;
    *out = new cudaStream_t();
    emulated_machine.n_cublas_handles++;
    return status;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    delete handle;
    emulated_machine.n_cublas_handles--;
    return status_of_call();
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
    *handle = stream;
    return status_of_call();
}

const char *cublasGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_INVALID_VALUE ? "invalid value" : "emulated failure";
}

/* The first k numbers of each column. */
static std::vector<float> decode_columns(const void *halves, size_t n_columns, size_t k, size_t stride) {
    std::vector<float> columns(n_columns * k);
    for (size_t column = 0; column < n_columns; column++)
        for (size_t i = 0; i < k; i++)
            columns[column * k + i] = from_half(static_cast<const uint16_t *>(halves)[column * stride + i]);
    return columns;
}

/* C = alpha A^T B, where all three are stored by columns. */
cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op, int m, int n, int k,
                            const void *alpha, const void *a, cudaDataType a_type, int a_stride, const void *b,
                            cudaDataType b_type, int b_stride, const void *beta, void *c, cudaDataType c_type,
                            int c_stride, cublasComputeType_t, cublasGemmAlgo_t) {
    if (!admit_call()) return CUBLAS_STATUS_EXECUTION_FAILED;
    if (a_op != CUBLAS_OP_T || b_op != CUBLAS_OP_N || a_type != CUDA_R_16F || b_type != CUDA_R_16F ||
        c_type != CUDA_R_32F || *static_cast<const float *>(beta) != 0 || a_stride < k || b_stride < k || c_stride < m)
        return CUBLAS_STATUS_INVALID_VALUE;
    cudaError_t status = enqueue(*handle, [=, scale = *static_cast<const float *>(alpha)] {
        std::vector<float> left = decode_columns(a, m, k, a_stride), right = decode_columns(b, n, k, b_stride);
        for (size_t column = 0; column < (size_t)n; column++)
            for (size_t row = 0; row < (size_t)m; row++) {
                float sum = 0;
                for (int i = 0; i < k; i++) sum += left[row * k + i] * right[column * k + i];
                static_cast<float *>(c)[column * c_stride + row] = scale * sum;
            }
        emulated_machine.n_cublas_products++;
    });
    return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

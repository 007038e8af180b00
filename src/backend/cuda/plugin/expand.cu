/* What needs weights as plain numbers: gathering rows of a table, and the products that go to cuBLAS. */
#include "backend/cuda/plugin/queue.cuh"
#include "backend/cuda/plugin/types.cuh"
#include "graph/scalar.h"

#include <cublas_v2.h>
#include <dlfcn.h>
#include <stdlib.h>

#ifndef CRIA_CUBLAS_LIBRARY
#define QUOTED(number) #number
#define LIBRARY_OF_VERSION(number) "libcublas.so." QUOTED(number)
#define CRIA_CUBLAS_LIBRARY LIBRARY_OF_VERSION(CUBLAS_VER_MAJOR)
#endif

/* cublasGemmEx is overloaded, so its type must be spelled out. */
using Gemm = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void *,
                                const void *, cudaDataType, int, const void *, cudaDataType, int, const void *, void *,
                                cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);
static_assert(sizeof(static_cast<Gemm>(&cublasGemmEx)) > 0, "the header agrees");

/* The library is hundreds of megabytes and most runs never call it, so it is opened on demand. */
struct Cublas {
    decltype(&cublasCreate_v2) create;
    decltype(&cublasDestroy_v2) destroy;
    decltype(&cublasSetStream_v2) set_stream;
    decltype(&cublasGetStatusString) explain;
    Gemm multiply;
    cublasHandle_t handle;
    int n_queues; /* The last to close releases it. */
};

namespace {

constexpr int PANEL = CRIA_CUDA_PANEL_LEN, BLOCK = CRIA_CUDA_BLOCK_LEN;

__device__ uint32_t selected_row(const cria_cuda_gather &gather, const cria_row *rows) {
    if (gather.node.op == CRIA_OP_EMBED) return cria_row_select(&rows[blockIdx.x], gather.node.index);
    return cria_ngram_select(&gather.node.ngram, row_of(gather.recent_tokens, blockIdx.x));
}

/* Grid (row, block), of one warp. */
template <class Type> __global__ void gather_rows(cria_cuda_gather gather, const cria_row *rows) {
    uint32_t index = selected_row(gather, rows);
    auto *panel = static_cast<const typename Type::Block *>(gather.table) + (size_t)(index / PANEL) * gridDim.y;
    float *out = gather.out + (size_t)blockIdx.x * gather.node.width;
    int first = blockIdx.y * BLOCK, output = index % PANEL;
    if (this_quad() != output % 8) return;
    Type(panel[blockIdx.y].load()).expand([&](int i, int input, float weight) {
        if (i == output / 8 && first + input < (int)gather.node.width) out[first + input] = weight;
    });
}

/* Grid (panel, block), of one warp. The slab is [output][input], with the padding of both. */
template <class Type> __global__ void expand_panels(const typename Type::Block *panels, uint16_t *slab) {
    Type(panels[(size_t)blockIdx.x * gridDim.y + blockIdx.y].load()).expand([&](int i, int input, float weight) {
        size_t output = blockIdx.x * PANEL + this_quad() + 8 * i;
        slab[(output * gridDim.y + blockIdx.y) * BLOCK + input] = to_half(weight);
    });
}

template <class Type> void gather_by_type(const Launcher &launch, const cria_cuda_gather &gather, Type *) {
    launch(gather_rows<Type>, dim3(launch.n_rows, ceil_div((int)gather.node.width, BLOCK)), WARP, 0, gather,
           launch.step.rows);
}

/* The same two for a matrix without panels: grid (row, block) and (output, block), of one warp. */
__global__ void gather_plain_rows(cria_cuda_gather gather, const cria_row *rows) {
    PlainRow weights(gather.table, selected_row(gather, rows));
    for (int i = blockIdx.y * BLOCK + threadIdx.x; i < min((int)gather.node.width, (int)(blockIdx.y + 1) * BLOCK);
         i += WARP)
        gather.out[(size_t)blockIdx.x * gather.node.width + i] = weights[i];
}

__global__ void expand_plain_rows(const void *matrix, int first_output, int n_inputs, uint16_t *slab) {
    PlainRow weights(matrix, first_output + blockIdx.x);
    for (int i = blockIdx.y * BLOCK + threadIdx.x; i < (int)(blockIdx.y + 1) * BLOCK; i += WARP)
        slab[(size_t)blockIdx.x * gridDim.y * BLOCK + i] = to_half(i < n_inputs ? weights[i] : 0);
}

void gather_by_type(const Launcher &launch, const cria_cuda_gather &gather, PlainRow *) {
    launch(gather_plain_rows, dim3(launch.n_rows, ceil_div((int)gather.node.width, BLOCK)), WARP, 0, gather,
           launch.step.rows);
}

/* Fills the slab with `len` outputs of a matrix. */
template <class Type>
void expand(const Launcher &launch, const cria_cuda_product &p, const void *matrix, int first, int len, Type *) {
    int n_blocks = ceil_div(p.n_inputs, BLOCK);
    auto *panels = static_cast<const typename Type::Block *>(matrix) + (size_t)(first / PANEL) * n_blocks;
    launch(expand_panels<Type>, dim3(ceil_div(len, PANEL), n_blocks), WARP, 0, panels, p.slab);
}

void expand(const Launcher &launch, const cria_cuda_product &p, const void *matrix, int first, int len, PlainRow *) {
    launch(expand_plain_rows, dim3(len, ceil_div(p.n_inputs, BLOCK)), WARP, 0, matrix, first, p.n_inputs, p.slab);
}

bool check_cublas(cria_cuda_queue &queue, cublasStatus_t status, const char *action) {
    if (status != CUBLAS_STATUS_SUCCESS) fail(queue, action, queue.cublas->explain(status));
    return !queue.failure[0];
}

/* cuBLAS stores matrices by columns, so it sees the slab as transposed, and the rows as columns. */
void multiply_by_slabs(const Launcher &launch, const cria_cuda_product &p, const cria_cuda_matrix &matrix) {
    const Cublas &cublas = *launch.queue.cublas;
    const float one = 1, zero = 0;
    int len = ceil_div(p.n_inputs, BLOCK) * BLOCK;
    for (int first = 0; first < matrix.n_outputs; first += p.slab_outputs) {
        int n_outputs = min(p.slab_outputs, matrix.n_outputs - first);
        with_type(p.type, [&](auto *type) { expand(launch, p, matrix.weights, first, n_outputs, type); });
        cublasStatus_t status =
            cublas.multiply(cublas.handle, CUBLAS_OP_T, CUBLAS_OP_N, n_outputs, launch.n_rows, len, &one, p.slab,
                            CUDA_R_16F, len, p.input, CUDA_R_16F, len, &zero, matrix.out + first, CUDA_R_32F,
                            matrix.n_outputs, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
        if (!check_cublas(launch.queue, status, "a product in cuBLAS")) return;
    }
}

template <class Function> bool find(void *library, const char *name, Function &out) {
    out = reinterpret_cast<Function>(dlsym(library, name));
    return out != nullptr;
}

void open_cublas(cria_cuda_queue &queue) {
    const char *action = "loading cuBLAS";
    Cublas *cublas = queue.cublas = static_cast<Cublas *>(calloc(1, sizeof(Cublas)));
    if (!cublas) return fail(queue, action, "out of memory");
    cublas->n_queues = 1;
    void *library = dlopen(CRIA_CUBLAS_LIBRARY, RTLD_NOW); /* It stays, as the plug-in does. */
    bool found =
        library && find(library, "cublasCreate_v2", cublas->create) &&
        find(library, "cublasDestroy_v2", cublas->destroy) && find(library, "cublasSetStream_v2", cublas->set_stream) &&
        find(library, "cublasGetStatusString", cublas->explain) && find(library, "cublasGemmEx", cublas->multiply);
    if (!found) return fail(queue, action, dlerror());
    check_cublas(queue, cublas->create(&cublas->handle), action);
}

} // namespace

void run_gather(const Launcher &launch, const cria_cuda_gather &gather) {
    with_type(gather.type, [&](auto *type) { gather_by_type(launch, gather, type); });
}

void run_cublas_product(const Launcher &launch, const cria_cuda_product &p) {
    cria_cuda_queue &queue = launch.queue;
    if (!check_cublas(queue, queue.cublas->set_stream(queue.cublas->handle, queue.stream), "a product in cuBLAS"))
        return;
    for (int m = 0; m < p.n_matrices; m++) multiply_by_slabs(launch, p, p.matrices[m]);
}

void load_cublas(cria_cuda_queue &queue, cria_cuda_queue &keeper) {
    if (!keeper.cublas) open_cublas(queue);
    if (queue.failure[0]) return;
    queue.uses_cublas = true;
    if (&queue == &keeper) return;
    queue.cublas = keeper.cublas = keeper.cublas ? keeper.cublas : queue.cublas;
    queue.cublas->n_queues++;
}

void unload_cublas(cria_cuda_queue &queue) {
    Cublas *cublas = queue.cublas;
    if (!cublas || --cublas->n_queues > 0) return;
    if (cublas->handle) check_cublas(queue, cublas->destroy(cublas->handle), "releasing cuBLAS");
    free(cublas);
}

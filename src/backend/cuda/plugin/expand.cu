/* What needs weights as plain numbers: gathering rows of a table, and the products that go to cuBLAS. */
#include "backend/cuda/plugin/queue.cuh"
#include "backend/cuda/plugin/unpack.cuh"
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
__global__ void gather_floats(const __grid_constant__ cria_cuda_gather gather, const cria_row *rows) {
    size_t width = gather.node.width;
    const float *from = static_cast<const float *>(gather.table) + selected_row(gather, rows) * width;
    for (int i = blockIdx.y * BLOCK + threadIdx.x; i < min((int)width, (int)(blockIdx.y + 1) * BLOCK); i += WARP)
        gather.out[blockIdx.x * width + i] = from[i];
}

struct Expanded {
    float of[PANEL][BLOCK + 1];
};

/* An item's weights go either to the one row that is gathered, or all to cuBLAS's slab. */
struct Expansion {
    cria_cuda_gather gather; /* For a slab, only its format and table are set. */
    const cria_row *rows;
    uint16_t *slab; /* [output][input], with the padding of both. */
    int first_panel;
};

/* Grid (row or panel, block), of one warp. */
template <class Recipe> __global__ void expand(const __grid_constant__ Expansion e) {
    const cria_cuda_gather &gather = e.gather;
    uint32_t index = e.slab ? (e.first_panel + blockIdx.x) * PANEL : selected_row(gather, e.rows);
    Item item(gather.format, gather.table,
              Item::address(gather.format, gather.table, (size_t)(index / PANEL) * gridDim.y + blockIdx.y));
    Expanded &weights = shared<Expanded>();
    UNROLLED (pass, Recipe::IS_HALVES ? 2 : 1) {
        Recipe unpacked;
        unpack(gather.format.type, item, pass, unpacked);
        unpacked.expand([&](int i, int input, float weight) {
            weights.of[this_quad() + 8 * i][pass * BLOCK / 2 + input] = weight;
        });
    }
    __syncthreads();
    size_t first = blockIdx.y * BLOCK;
    for (int i = threadIdx.x; e.slab && i < PANEL * BLOCK; i += WARP) {
        size_t output = blockIdx.x * PANEL + i / BLOCK;
        e.slab[output * gridDim.y * BLOCK + first + i % BLOCK] = to_half(weights.of[i / BLOCK][i % BLOCK]);
    }
    for (int i = threadIdx.x; !e.slab && i < BLOCK && first + i < gather.node.width; i += WARP)
        gather.out[blockIdx.x * gather.node.width + first + i] = weights.of[index % PANEL][i];
}

void run_expansion(const Launcher &launch, const Expansion &e, dim3 grid) {
    with_recipe(e.gather.format.type, [&](auto *recipe) {
        launch(expand<std::remove_pointer_t<decltype(recipe)>>, grid, WARP, sizeof(Expanded), e);
    });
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
        Expansion e = {{}, nullptr, p.slab, first / PANEL};
        e.gather.format = p.format, e.gather.table = matrix.weights;
        run_expansion(launch, e, dim3(ceil_div(n_outputs, PANEL), len / BLOCK));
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
    dim3 grid(launch.n_rows, ceil_div((int)gather.node.width, BLOCK));
    if (gather.format.type == CRIA_TYPE_F32) return launch(gather_floats, grid, WARP, 0, gather, launch.step.rows);
    run_expansion(launch, {gather, launch.step.rows, nullptr, 0}, grid);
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

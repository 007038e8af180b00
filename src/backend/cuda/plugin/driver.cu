/* The plug-in's entry points: devices, memory, and steps that replay as CUDA graphs. */
#include "backend/cuda/plugin/queue.cuh"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void fail(cria_cuda_queue &queue, const char *action, const char *reason) {
    if (!queue.failure[0]) snprintf(queue.failure, sizeof queue.failure, "%s failed: %s", action, reason);
}

bool check(cria_cuda_queue &queue, cudaError_t status, const char *action) {
    if (status != cudaSuccess) fail(queue, action, cudaGetErrorString(status));
    return !queue.failure[0];
}

namespace {

/* CUDA's current device belongs to the thread, so every entry point sets it. False if the queue has failed. */
bool enter(cria_cuda_queue *queue) {
    return check(*queue, cudaSetDevice(queue->device), "choosing the device");
}

const char *message_of(cudaError_t status) {
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

const char *failure_of(const cria_cuda_queue *queue) {
    return queue->failure[0] ? queue->failure : nullptr;
}

/* ---- Devices and queues ---- */

const char *count_devices(int *out) {
    int driver_version = 0;
    if (cudaDriverGetVersion(&driver_version) != cudaSuccess || driver_version == 0)
        return "no NVIDIA driver is installed";
    return message_of(cudaGetDeviceCount(out));
}

__global__ void nothing() {
}

/* Asking about a kernel shows whether the plug-in has code that this device and its driver can run. */
const char *describe(int device, cria_cuda_properties *out) {
    cudaDeviceProp properties;
    cudaFuncAttributes attributes;
    size_t free_bytes = 0, total_bytes = 0;
    cudaError_t status = cudaGetDeviceProperties(&properties, device);
    if (status == cudaSuccess) status = cudaSetDevice(device);
    if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, nothing);
    if (status == cudaSuccess) status = cudaMemGetInfo(&free_bytes, &total_bytes);
    if (status != cudaSuccess) return message_of(status);
    *out = {"",
            10 * properties.major + properties.minor,
            attributes.ptxVersion,
            properties.integrated != 0,
            properties.sharedMemPerBlock,
            free_bytes,
            total_bytes};
    snprintf(out->name, sizeof out->name, "%s", properties.name);
    return nullptr;
}

const char *open_queue(int device, cria_cuda_queue **out) {
    auto *queue = static_cast<cria_cuda_queue *>(calloc(1, sizeof(cria_cuda_queue)));
    if (!queue) return "out of memory";
    queue->device = device;
    int most_shared_bytes = 0;
    cudaError_t status = cudaSetDevice(device);
    if (status == cudaSuccess) status = cudaDeviceGetAttribute(&queue->n_sms, cudaDevAttrMultiProcessorCount, device);
    if (status == cudaSuccess)
        status = cudaDeviceGetAttribute(&most_shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
    queue->most_shared_bytes = most_shared_bytes;
    if (status == cudaSuccess) status = cudaStreamCreateWithFlags(&queue->stream, cudaStreamNonBlocking);
    if (status == cudaSuccess)
        *out = queue;
    else
        free(queue);
    return message_of(status);
}

void forget(cria_cuda_queue &queue, Recording &recording) {
    if (recording.graph) check(queue, cudaGraphExecDestroy(recording.graph), "releasing a graph");
    recording = {};
}

void close_queue(cria_cuda_queue *queue) {
    enter(queue);
    for (Recording &recording : queue->recordings) forget(*queue, recording);
    unload_cublas(*queue);
    check(*queue, cudaStreamDestroy(queue->stream), "releasing a stream");
    free(queue);
}

void prepare_cublas(cria_cuda_queue *queue, cria_cuda_queue *keeper) {
    if (enter(queue) && !queue->uses_cublas) load_cublas(*queue, *keeper);
}

const char *wait_for_queue(cria_cuda_queue *queue) {
    enter(queue);
    check(*queue, cudaStreamSynchronize(queue->stream), "the device's work");
    return failure_of(queue);
}

/* ---- Memory ---- */

void *allocate(cria_cuda_queue *queue, size_t size_bytes) {
    void *memory = nullptr;
    if (!enter(queue)) return nullptr;
    cudaError_t status = cudaMalloc(&memory, size_bytes);
    if (status == cudaSuccess) return memory;
    if (cudaGetLastError() != cudaErrorMemoryAllocation) check(*queue, status, "allocating memory");
    return nullptr;
}

void release(cria_cuda_queue *queue, void *memory) {
    wait_for_queue(queue);
    check(*queue, cudaFree(memory), "releasing memory");
}

template <cudaMemcpyKind KIND> void transfer(cria_cuda_queue *queue, void *to, const void *from, size_t size_bytes) {
    if (size_bytes && enter(queue))
        check(*queue, cudaMemcpyAsync(to, from, size_bytes, KIND, queue->stream), "copying memory");
}

void fill(cria_cuda_queue *queue, void *device, uint8_t byte, size_t size_bytes) {
    if (size_bytes && enter(queue))
        check(*queue, cudaMemsetAsync(device, byte, size_bytes, queue->stream), "clearing memory");
}

/* ---- Steps ---- */

void launch_call(const Launcher &launch, const cria_cuda_call &call) {
    switch (call.kind) {
    case CRIA_CUDA_ROW_CHAIN: return run_row_chain(launch, call.chain);
    case CRIA_CUDA_GATHER: return run_gather(launch, call.gather);
    case CRIA_CUDA_ROUTING: return run_routing(launch, call.routing);
    case CRIA_CUDA_PRODUCT: return run_product(launch, call.product);
    case CRIA_CUDA_ATTENTION: return run_attention(launch, call.attention);
    case CRIA_CUDA_SELECTION: return run_selection(launch, call.selection);
    case CRIA_CUDA_RECURRENCE: return run_recurrence(launch, call.recurrence);
    case CRIA_CUDA_SAMPLING: return run_sampling(launch, call.sampling);
    }
}

void launch_calls(cria_cuda_queue &queue, cria_cuda_call *const *calls, size_t n_calls, const cria_cuda_step &step) {
    for (size_t i = 0; i < n_calls && !queue.failure[0]; i++)
        if (int n_rows = cria_cuda_step_rows(&step, calls[i]->rows)) launch_call({queue, step, n_rows}, *calls[i]);
}

void record(cria_cuda_queue &queue, cria_cuda_call *const *calls, size_t n_calls, Recording &recording) {
    const char *action = "recording a step";
    if (!check(queue, cudaStreamBeginCapture(queue.stream, cudaStreamCaptureModeThreadLocal), action)) return;
    launch_calls(queue, calls, n_calls, recording.step);
    cudaGraph_t graph = nullptr;
    if (check(queue, cudaStreamEndCapture(queue.stream, &graph), action)) {
        cudaError_t status = cudaGraphInstantiateWithFlags(&recording.graph, graph, 0);
        if (status != cudaSuccess) recording.graph = nullptr;
        if (status == cudaErrorMemoryAllocation)
            cudaGetLastError(); /* The step can do without. */
        else
            check(queue, status, action);
    }
    if (graph) check(queue, cudaGraphDestroy(graph), action);
}

/* NULL for a new step, which takes the place of the one that has gone unused the longest. */
Recording *recall(cria_cuda_queue &queue, const cria_cuda_step &step) {
    Recording *oldest = queue.recordings;
    for (Recording &recording : queue.recordings) {
        if (memcmp(&recording.step, &step, sizeof step) == 0) {
            recording.last_use = ++queue.n_steps;
            return &recording;
        }
        if (recording.last_use < oldest->last_use) oldest = &recording;
    }
    forget(queue, *oldest);
    *oldest = {step, nullptr, ++queue.n_steps};
    return nullptr;
}

/* Recording costs more than launching, so it waits until a step recurs. cuBLAS allocates as it goes, and is not
 * recorded. */
void run(cria_cuda_queue *queue, cria_cuda_call *const *calls, size_t n_calls, const cria_cuda_step *step) {
    if (!enter(queue)) return;
    Recording *recording = queue->uses_cublas ? nullptr : recall(*queue, *step);
    if (!recording) return launch_calls(*queue, calls, n_calls, *step);
    if (!recording->graph) record(*queue, calls, n_calls, *recording);
    if (!recording->graph) return launch_calls(*queue, calls, n_calls, *step);
    check(*queue, cudaGraphLaunch(recording->graph, queue->stream), "replaying a step");
}

/* ---- Timing ---- */

/* Keeps the device waiting while the host queues a step, so that no call's time includes its launch. */
__global__ void stall(int n_calls) {
    constexpr long long CYCLES_PER_CALL = 40000;
    for (long long start = clock64(); clock64() - start < n_calls * CYCLES_PER_CALL;) continue;
}

void run_timed(cria_cuda_queue *queue, cria_cuda_call *const *calls, size_t n_calls, const cria_cuda_step *step) {
    const char *action = "timing a step";
    if (!enter(queue)) return;
    auto *marks = static_cast<cudaEvent_t *>(calloc(n_calls + 1, sizeof(cudaEvent_t)));
    if (!marks) return fail(*queue, action, "out of memory");
    for (size_t i = 0; i <= n_calls && check(*queue, cudaEventCreate(&marks[i]), action); i++) continue;
    Launcher{*queue, *step, 1}(stall, dim3(1), WARP, 0, (int)n_calls);
    for (size_t i = 0; i <= n_calls && !queue->failure[0]; i++) {
        check(*queue, cudaEventRecord(marks[i], queue->stream), action);
        if (i < n_calls) launch_calls(*queue, calls + i, 1, *step);
    }
    wait_for_queue(queue);
    for (size_t i = 0; i < n_calls && !queue->failure[0]; i++)
        check(*queue, cudaEventElapsedTime(&calls[i]->last_ms, marks[i], marks[i + 1]), action);
    for (size_t i = 0; i <= n_calls && marks[i]; i++) check(*queue, cudaEventDestroy(marks[i]), action);
    free(marks);
}

} // namespace

extern "C" __attribute__((visibility("default"))) const cria_cuda_driver cria_cuda_plugin = {
    .version = CRIA_VERSION,
    .count_devices = count_devices,
    .describe = describe,
    .open = open_queue,
    .close = close_queue,
    .load_cublas = prepare_cublas,
    .allocate = allocate,
    .release = release,
    .write = transfer<cudaMemcpyHostToDevice>,
    .read = transfer<cudaMemcpyDeviceToHost>,
    .copy = transfer<cudaMemcpyDeviceToDevice>,
    .fill = fill,
    .run = run,
    .run_timed = run_timed,
    .wait = wait_for_queue,
};

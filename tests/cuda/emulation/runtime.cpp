/* Devices, memory, streams and graphs. A stream's work runs only when somebody waits for it, and only then does a copy
 * read the host's memory, so a missing wait shows as a wrong result. Each allocation is one of the heap's, which
 * AddressSanitizer guards, and starts as NaN. */
#include "emulation.h"

#include <map>
#include <mutex>
#include <stdio.h>
#include <stdlib.h>
#include <vector>

static int64_t setting(const char *name, int64_t otherwise) {
    const char *text = getenv(name);
    return text ? atoll(text) : otherwise;
}

static emulation read_settings() {
    emulation machine = {};
    machine.devices = setting("CRIA_EMULATED_DEVICES", 1);
    machine.capability = setting("CRIA_EMULATED_CAPABILITY", 90);
    machine.shared_bytes = setting("CRIA_EMULATED_SHARED_BYTES", 48 << 10);
    machine.memory_bytes = setting("CRIA_EMULATED_MEMORY_BYTES", INT64_C(4) << 30);
    machine.sms = setting("CRIA_EMULATED_SMS", 4);
    machine.most_shared_bytes = setting("CRIA_EMULATED_MOST_SHARED_BYTES", 99 << 10);
    machine.code_capability = setting("CRIA_EMULATED_CODE_CAPABILITY", machine.capability);
    machine.integrated = setting("CRIA_EMULATED_INTEGRATED", 0);
    machine.kernels = setting("CRIA_EMULATED_KERNELS", INT64_MAX);
    machine.failing_call = setting("CRIA_EMULATED_FAILING_CALL", 0);
    return machine;
}

emulation emulated_machine = read_settings();

struct Graph {
    std::vector<std::function<void()>> work;
};

struct Stream : Graph {
    int device;
    Graph *capture;
};

struct Event {
    int64_t n_blocks; /* That had run by then. They stand in for time. */
};

namespace {

struct Allocation {
    size_t size_bytes;
    int device;
};

emulation &machine = emulated_machine;
std::recursive_mutex mutex;
using Lock = std::lock_guard<std::recursive_mutex>;
std::map<const char *, Allocation> allocations;
std::map<const void *, int64_t> allowed_shared_bytes; /* By kernel. */
thread_local int current_device;
thread_local cudaError_t last_error;

/* Runs the body of a call, unless this is the call that fails. */
template <class Body> cudaError_t call(Body body) {
    Lock lock(mutex);
    cudaError_t status = admit_call() ? body() : cudaErrorUnknown;
    if (status != cudaSuccess) last_error = status;
    return status;
}

/* For calls that release: even the one that fails does its work, so that only the plug-in's own leaks are left. */
template <class Body> cudaError_t release(Body body) {
    Lock lock(mutex);
    body();
    return call([] { return cudaSuccess; });
}

bool is_on_device(const void *memory, size_t size_bytes, int device) {
    const char *start = static_cast<const char *>(memory);
    auto found = allocations.upper_bound(start);
    if (found-- == allocations.begin()) return false;
    return found->second.device == device && start + size_bytes <= found->first + found->second.size_bytes;
}

size_t count_free_bytes() {
    int64_t free_bytes = machine.memory_bytes;
    for (auto [start, allocation] : allocations)
        if (allocation.device == current_device) free_bytes -= allocation.size_bytes;
    return max<int64_t>(free_bytes, 0);
}

bool fits(const cudaLaunchConfig_t &config, const void *kernel) {
    int64_t shared_bytes = allowed_shared_bytes.count(kernel) ? allowed_shared_bytes[kernel] : machine.shared_bytes;
    dim3 grid = config.gridDim, block = config.blockDim;
    return grid.x - 1 < INT32_MAX && grid.y - 1 < UINT16_MAX && grid.z - 1 < UINT16_MAX && block.x - 1 < MAX_THREADS &&
           block.x % N_LANES == 0 && block.y * block.z == 1 && (int64_t)config.dynamicSmemBytes <= shared_bytes;
}

} // namespace

bool admit_call() {
    Lock lock(mutex);
    return ++machine.n_calls != machine.failing_call;
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
    Lock lock(mutex);
    if (stream->device != current_device) return cudaErrorInvalidValue;
    (stream->capture ? stream->capture : stream)->work.push_back(work);
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t status) {
    const char *const strings[] = {"no error",       "invalid argument", "out of memory", "invalid configuration",
                                   "emulated fault", "emulated failure"};
    return strings[status];
}

cudaError_t cudaGetLastError() {
    cudaError_t status = last_error;
    last_error = cudaSuccess;
    return status;
}

/* ---- Devices ---- */

cudaError_t cudaDriverGetVersion(int *out) {
    return call([&] { return *out = 13000, cudaSuccess; });
}

cudaError_t cudaGetDeviceCount(int *out) {
    return call([&] { return *out = machine.devices, cudaSuccess; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *out, int device) {
    return call([&] {
        *out = {"Emulated GPU", (int)machine.capability / 10, (int)machine.capability % 10, (int)machine.integrated,
                (size_t)machine.shared_bytes};
        return device < machine.devices ? cudaSuccess : cudaErrorInvalidValue;
    });
}

cudaError_t cudaSetDevice(int device) {
    return call(
        [&] { return device < machine.devices ? current_device = device, cudaSuccess : cudaErrorInvalidValue; });
}

cudaError_t cudaDeviceGetAttribute(int *out, cudaDeviceAttr attribute, int) {
    int64_t value = attribute == cudaDevAttrMultiProcessorCount ? machine.sms : machine.most_shared_bytes;
    return call([&] { return *out = value, cudaSuccess; });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *out, void (*)()) {
    return call([&] { return out->ptxVersion = machine.code_capability, cudaSuccess; });
}

cudaError_t allow_shared_bytes(const void *kernel, int size_bytes) {
    return call([&] {
        if (size_bytes > machine.most_shared_bytes) return cudaErrorInvalidValue;
        return allowed_shared_bytes[kernel] = size_bytes, cudaSuccess;
    });
}

/* ---- Memory ---- */

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    return call([&] { return *free_bytes = count_free_bytes(), *total_bytes = machine.memory_bytes, cudaSuccess; });
}

cudaError_t cudaMalloc(void **out, size_t size_bytes) {
    return call([&] {
        if (size_bytes > count_free_bytes() || posix_memalign(out, 256, size_bytes)) return cudaErrorMemoryAllocation;
        allocations[static_cast<char *>(memset(*out, 0xFF, size_bytes))] = {size_bytes, current_device};
        machine.allocated_bytes += size_bytes;
        return cudaSuccess;
    });
}

cudaError_t cudaFree(void *memory) {
    return release([&] {
        machine.allocated_bytes -= allocations.at(static_cast<char *>(memory)).size_bytes;
        allocations.erase(static_cast<char *>(memory));
        free(memory);
    });
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size_bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    return call([&] {
        if (is_on_device(from, size_bytes, stream->device) != (kind != cudaMemcpyHostToDevice) ||
            is_on_device(to, size_bytes, stream->device) != (kind != cudaMemcpyDeviceToHost))
            return cudaErrorInvalidValue;
        if (kind == cudaMemcpyDeviceToHost) machine.bytes_to_host += size_bytes;
        if (kind == cudaMemcpyHostToDevice) machine.bytes_to_device += size_bytes;
        return enqueue(stream, [=] { memcpy(to, from, size_bytes); });
    });
}

cudaError_t cudaMemsetAsync(void *to, int byte, size_t size_bytes, cudaStream_t stream) {
    return call([&] {
        if (!is_on_device(to, size_bytes, stream->device)) return cudaErrorInvalidValue;
        return enqueue(stream, [=] { memset(to, byte, size_bytes); });
    });
}

/* ---- Streams and graphs ---- */

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned) {
    return call([&] { return *out = new Stream{{}, current_device, nullptr}, cudaSuccess; });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    return release([&] { delete stream; });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    cudaError_t status = call([&] {
        if (stream->capture) return cudaErrorInvalidValue;
        for (auto &work : stream->work) work();
        return machine.n_kernels > machine.kernels ? cudaErrorLaunchFailure : cudaSuccess;
    });
    stream->work.clear();
    return status;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int) {
    return call([&] { return stream->capture = new Graph, cudaSuccess; });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *out) {
    return release([&] { *out = stream->capture, stream->capture = nullptr; });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *out, cudaGraph_t graph, unsigned long long) {
    return call([&] { return count_free_bytes() ? *out = new Graph(*graph), cudaSuccess : cudaErrorMemoryAllocation; });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    return release([&] { delete graph; });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
    return release([&] { delete graph; });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    return call([&] {
        machine.n_replays++;
        return enqueue(stream, [all = graph->work] {
            for (auto &work : all) work();
        });
    });
}

cudaError_t cudaEventCreate(cudaEvent_t *out) {
    return call([&] { return *out = new Event{-1}, cudaSuccess; });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return release([&] { delete event; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return call([&] { return enqueue(stream, [=] { event->n_blocks = machine.n_blocks; }); });
}

cudaError_t cudaEventElapsedTime(float *out_ms, cudaEvent_t start, cudaEvent_t end) {
    return call([&] {
        *out_ms = 0.001F * (float)(end->n_blocks - start->n_blocks);
        return start->n_blocks < 0 || end->n_blocks < 0 ? cudaErrorInvalidValue : cudaSuccess;
    });
}

cudaError_t launch_threads(const cudaLaunchConfig_t &config, const void *kernel, std::function<void()> thread) {
    return call([&] {
        if (!fits(config, kernel)) return cudaErrorInvalidConfiguration;
        return enqueue(config.stream, [=] {
            machine.n_blocks += (int64_t)config.gridDim.x * config.gridDim.y * config.gridDim.z;
            if (++machine.n_kernels <= machine.kernels) run_grid(config, thread);
        });
    });
}

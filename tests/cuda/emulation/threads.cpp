/* Blocks, warps and shared memory. Each thread of a block is a coroutine. A warp runs alone up to the next barrier, and
 * the order of blocks, warps and lanes keeps changing, so a missing barrier shows as a wrong result.
 *
 * This file is compiled without sanitizers, which would take the jumps between stacks for errors. */
#include "emulation.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;

void misuse(const char *what) {
    fprintf(stderr, "emulated GPU: %s (block %u, %u, %u)\n", what, blockIdx.x, blockIdx.y, blockIdx.z);
    abort();
}

namespace {

enum State { AT_BARRIER, AT_INSTRUCTION, DONE };

using Place = void *[5]; /* For __builtin_setjmp, which unlike swapcontext makes no system call. */

struct Thread {
    Place place;
    bool has_stack;
    State state;
    Instruction instruction;
    std::vector<std::pair<uint4 *, uint4>> copies; /* Those that it has not waited for. */
};

Thread threads[MAX_THREADS];
Place scheduler;
Registers registers;
const std::function<void()> *kernel;
void *shared_memory;
uint32_t shuffler = 1;

/* The compiler must not look inside these: it would conclude that registers and memory stay as they are. */
__attribute__((noipa)) void jump(Place to) {
    __builtin_longjmp(to, 1);
}

__attribute__((noipa)) void switch_to(Place from, Place to) {
    if (__builtin_setjmp(from) == 0) jump(to);
}

void pause_as(State state) {
    Thread &self = threads[threadIdx.x];
    self.state = state;
    switch_to(self.place, scheduler);
}

void run_kernels() {
    for (;;) {
        (*kernel)();
        if (!threads[threadIdx.x].copies.empty()) misuse("a thread ends without waiting for its copies");
        pause_as(DONE);
    }
}

/* Stacks end at different offsets within a page, or their tops would compete for a few sets of the cache. */
__attribute__((noipa)) void start(Thread &thread) {
    constexpr size_t STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10;
    void *stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED || mprotect(stack, GUARD_BYTES, PROT_NONE) != 0) misuse("no memory for a stack");
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = STACK_BYTES - threadIdx.x % 64 * 320;
    makecontext(&context, run_kernels, 0);
    thread.has_stack = true;
    if (__builtin_setjmp(scheduler) == 0) setcontext(&context);
}

uint32_t next_random() {
    return (shuffler = shuffler * 1664525 + 1013904223) >> 16;
}

/* Up to its next barrier, or its end. */
void run_warp(int warp) {
    Thread *lanes = threads + warp * N_LANES;
    for (uint32_t order = next_random() % N_LANES; lanes->state != DONE; lanes->instruction(registers)) {
        for (int i = 0; i < N_LANES; i++) {
            Thread &thread = threads[threadIdx.x = warp * N_LANES + (i ^ order)];
            thread.has_stack ? switch_to(scheduler, thread.place) : start(thread);
        }
        for (int i = 1; i < N_LANES; i++)
            if (lanes[i].state != lanes->state ||
                (lanes->state == AT_INSTRUCTION && lanes[i].instruction != lanes->instruction))
                misuse("the lanes of a warp do not all come to a barrier or an instruction that needs them");
        if (lanes->state != AT_INSTRUCTION) return;
    }
}

void run_block() {
    int n_warps = blockDim.x / N_LANES;
    for (unsigned i = 0; i < blockDim.x; i++) threads[i].state = AT_BARRIER;
    for (int n_done = 0; n_done == 0;) {
        uint32_t first = next_random(), stride = next_random() % 2 ? 1 : n_warps - 1;
        for (int i = 0; i < n_warps; i++) run_warp((first + i * stride) % n_warps);
        for (int i = 0; i < n_warps; i++) n_done += threads[i * N_LANES].state == DONE;
        if (n_done > 0 && n_done < n_warps) misuse("some warps end while others wait at a barrier");
    }
}

} // namespace

void run_grid(const cudaLaunchConfig_t &config, const std::function<void()> &thread) {
    gridDim = config.gridDim, blockDim = config.blockDim, kernel = &thread;
    shared_memory = malloc(config.dynamicSmemBytes); /* Exactly that much, so that AddressSanitizer guards its ends. */
    size_t n_blocks = (size_t)gridDim.x * gridDim.y * gridDim.z;
    bool goes_backwards = next_random() % 2;
    for (size_t i = 0; i < n_blocks; i++) {
        size_t block = goes_backwards ? n_blocks - 1 - i : i;
        blockIdx = dim3(block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y);
        memset(shared_memory, 0xFF, config.dynamicSmemBytes);
        run_block();
    }
    free(shared_memory);
}

void execute(Instruction instruction, const uint32_t *in, int n_in, void *out, int n_out) {
    int lane = threadIdx.x % N_LANES;
    for (int i = 0; i < n_in; i++) registers.in[i][lane] = in[i];
    threads[threadIdx.x].instruction = instruction;
    pause_as(AT_INSTRUCTION);
    for (int i = 0; i < n_out; i++) memcpy(static_cast<uint32_t *>(out) + i, &registers.out[i][lane], 4);
}

void __syncthreads() {
    pause_as(AT_BARRIER);
}

int __syncthreads_or(int is_true) {
    static bool is_any;
    is_any = false;
    __syncthreads();
    is_any |= is_true != 0;
    __syncthreads();
    bool result = is_any;
    __syncthreads();
    return result;
}

/* Time flies, so that no wait for it is long. */
long long clock64() {
    static long long cycles;
    return cycles += 1 << 20;
}

void *shared_bytes() {
    return shared_memory;
}

void defer_copy(uint4 *to, uint4 value) {
    threads[threadIdx.x].copies.push_back({to, value});
}

void cp_async_wait_all() {
    for (auto [to, value] : threads[threadIdx.x].copies) *to = value;
    threads[threadIdx.x].copies.clear();
}

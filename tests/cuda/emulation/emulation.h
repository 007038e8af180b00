/* emulation.h: what the emulation's files share. */
#pragma once

#include "cuda_runtime.h"
#include "machine.h"

extern "C" __attribute__((visibility("default"))) emulation emulated_machine;

/* For what would be undefined on a device. Ends the program, and so fails the test. */
[[noreturn]] void misuse(const char *what);

/* ---- threads.cpp ---- */

constexpr int N_LANES = 32, MAX_THREADS = 1024;

struct Registers {
    uint32_t in[10][N_LANES], out[4][N_LANES];
};

using Instruction = void (*)(Registers &);

/* Waits until the whole warp has come to the same instruction, which then runs once for all its lanes. */
void execute(Instruction instruction, const uint32_t *in, int n_in, void *out, int n_out);
/* One caller at a time. */
void run_grid(const cudaLaunchConfig_t &config, const std::function<void()> &thread);

/* ---- runtime.cpp ---- */

/* Counts a call. False if it is the one to fail. */
bool admit_call();
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);

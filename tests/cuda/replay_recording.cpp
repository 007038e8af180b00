/* replay_recording FILE: runs each instruction of the emulation on the registers that a real GPU was given, and
 * compares the results with the GPU's. Kernels and emulation could otherwise share a wrong idea of an instruction. */
#include "emulation.h"

#include <jansson.h>
#include <map>
#include <stdio.h>
#include <stdlib.h>
#include <string>

/* One lane's inputs and results, in the recording's order. */
using Lane = void (*)(const uint32_t *x, uint32_t *y);

template <class Number, class Multiply> static void accumulate(const uint32_t *c, uint32_t *y, Multiply multiply) {
    Number sums[4];
    memcpy(sums, c, sizeof sums);
    multiply(sums);
    memcpy(y, sums, sizeof sums);
}

#define LANE(...) [](const uint32_t *x, uint32_t *y) { __VA_ARGS__; }
#define PRODUCT(Number, first_c, call) LANE(accumulate<Number>(x + first_c, y, [&](Number(&c)[4]) { call; }))

static const std::map<std::string, std::pair<Lane, int>> INSTRUCTIONS = {
    {"mma.m8n8k16.row.col.s32.s8.s8.s32", {PRODUCT(int, 2, mma_m8n8k16_s8(c[0], c[1], x[0], x[1])), 2}},
    {"mma.m16n8k16.row.col.s32.s8.s8.s32", {PRODUCT(int, 3, mma_m16n8k16_s8(c, x[0], x[1], x[2])), 4}},
    {"mma.m16n8k32.row.col.s32.s8.s8.s32",
     {PRODUCT(int, 6, mma_m16n8k32_s8(c, {x[0], x[1], x[2], x[3]}, {x[4], x[5]})), 4}},
    {"mma.m16n8k8.row.col.f32.f16.f16.f32", {PRODUCT(float, 3, mma_m16n8k8_f16(c, x[0], x[1], x[2])), 4}},
    {"mma.m16n8k16.row.col.f32.f16.f16.f32",
     {PRODUCT(float, 6, mma_m16n8k16_f16(c, {x[0], x[1], x[2], x[3]}, {x[4], x[5]})), 4}},
    /* The second result is for a width of 8 lanes, which the emulation does not offer. */
    {"__shfl_xor_sync", {LANE(y[0] = __shfl_xor_sync(0xFFFFFFFF, x[0], x[1])), 1}},
    {"dp4a.s32.s32", {LANE(y[0] = __dp4a(x[0], x[1], x[2])), 1}},
    {"__byte_perm", {LANE(y[0] = __byte_perm(x[0], x[1], x[2])), 1}},
};

/* Into [lane][register]. */
static void read_registers(const json_t *lines, uint32_t (&out)[N_LANES][10]) {
    for (size_t i = 0; i < json_array_size(lines); i++) {
        char *words = const_cast<char *>(json_string_value(json_array_get(lines, i)));
        for (auto &lane : out) lane[i] = strtoul(words, &words, 16);
    }
}

static bool reproduces(const json_t *run, Lane lane, int n_results) {
    uint32_t in[N_LANES][10] = {}, want[N_LANES][10] = {}, got[N_LANES][10] = {};
    read_registers(json_object_get(run, "in"), in);
    read_registers(json_object_get(run, "out"), want);
    run_grid({dim3(), dim3(N_LANES), 0, nullptr, nullptr, 0}, [&] { lane(in[threadIdx.x], got[threadIdx.x]); });
    for (int i = 0; i < N_LANES; i++)
        if (memcmp(got[i], want[i], n_results * sizeof(uint32_t)) != 0) return false;
    return true;
}

int main(int argc, char **argv) {
    json_t *recording = argc == 2 ? json_load_file(argv[1], 0, nullptr) : nullptr;
    if (!recording) return puts("usage: replay_recording FILE"), 2;
    const json_t *runs = json_object_get(recording, "cases");
    bool has_failed = false;
    for (auto &[name, instruction] : INSTRUCTIONS) {
        int n_runs = 0, n_right = 0;
        for (size_t i = 0; i < json_array_size(runs); i++) {
            const json_t *run = json_array_get(runs, i);
            if (name != json_string_value(json_object_get(run, "op"))) continue;
            n_runs++, n_right += reproduces(run, instruction.first, instruction.second);
        }
        printf("%s: %d of %d\n", name.c_str(), n_right, n_runs);
        has_failed |= n_runs == 0 || n_right < n_runs;
    }
    json_decref(recording);
    return has_failed;
}

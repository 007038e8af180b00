/* drafter_file.h: writes what tuning has found as the GGUF that model/drafters/tuned.c reads, whole or not at all. */
#pragma once

#include "engine/draft/judge.h"
#include "tune/head.h"
#include "tune/network.h"

typedef struct {
    const char *model_name;
    uint64_t fingerprint;
    cria_dataset data;
    cria_small_head head;
    cria_network network;
    cria_judge judge;
    cria_token_span replies;
} cria_tuning;

cria_status cria_write_tuned_drafter(const cria_tuning *tuning, const char *path, cria_error *err);

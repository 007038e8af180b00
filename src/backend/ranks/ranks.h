/* ranks.h: the CPUs of a job's other ranks as devices of rank 0. They take stages that have no outputs.
 * Threads: one at a time, for all of the job's executors together. */
#pragma once

#include "format/checkpoint.h"
#include "graph/backend.h"

/* ---- On rank 0 ---- */

/* Waits until every rank has opened its model, and refuses any whose build or hash is not this one's. */
cria_status cria_ranks_gather(uint64_t model_hash, cria_error *err);
/* Ends what a successful gather began. */
void cria_ranks_dismiss(void);

/* 0 if the rank cannot be reached. */
uint64_t cria_rank_free_bytes(uint32_t rank);

/* A device's number is its rank. Upload does not wait, so its failure shows when an executor is created. */
extern const cria_backend cria_rank_backend;

/* ---- On the others ---- */

/* Works for rank 0 until dismissed. n_threads is 0 for one per usable core, or CRIA_UNLIMITED for rank 0's number. */
cria_status cria_rank_work(const cria_checkpoint *checkpoint, uint64_t model_hash, uint32_t n_threads, cria_error *err);

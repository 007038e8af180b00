/* job.h: the processes that mpirun started together, and packets between them. A process has one job at most, and
 * without one it is rank 0 of 1. Rank 0 runs the engine, and each other rank works for it.
 * Threads: one at a time. */
#pragma once

#include "backend/ranks/packet.h"

/* Does nothing unless mpirun started several ranks. */
cria_status cria_job_join(cria_error *err);
/* Waits for the other ranks. A process that ends without this makes mpirun end them all, as a failure should. */
void cria_job_leave(void);
/* Makes the transfer under way fail, and all later ones. Safe from any thread and from a signal handler. */
void cria_job_abandon(void);

uint32_t cria_job_rank(void);
uint32_t cria_job_n_ranks(void);
/* This rank's share of its machine's free memory. */
uint64_t cria_job_free_bytes(void);

/* Both sleep until the other rank is ready. A failure is final: the job is abandoned, and every later call repeats it.
 */
cria_status cria_job_send(uint32_t rank, const cria_packet *packet, cria_error *err);
cria_status cria_job_receive(uint32_t rank, cria_packet *packet, cria_error *err);

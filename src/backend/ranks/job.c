#include "backend/ranks/job.h"

#include "backend/ranks/transport.h"
#include "base/plugin.h"
#include "base/span.h"
#include "base/system.h"

#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_PIECE_BYTES = 1 << 30 }; /* MPI counts in ints. */

/* MPI's own waits spin. These sleep for a small share of the time waited so far, which is all that they can add. */
static const double SPIN_MS = 0.2, SLEEP_SHARE = 1.0 / 64, LONGEST_SLEEP_MS = 20;

static const cria_transport *transport;
static cria_job_shape shape = {.n_ranks = 1, .n_here = 1};
static atomic_bool is_abandoned;
static cria_error failure;

/* To end a job, mpirun sends SIGTERM, and SIGKILL as soon as any rank has gone. Rank 0 needs a moment between the two
 * to tell its clients. */
static void end_after_a_moment(int number) {
    sleep(1);
    signal(number, SIG_DFL);
    raise(number);
}

cria_status cria_job_join(cria_error *err) {
    const char *n_ranks = getenv("OMPI_COMM_WORLD_SIZE");
    if (!n_ranks || strtol(n_ranks, NULL, 10) < 2) return CRIA_OK;
    const void *plugin;
    CRIA_TRY(cria_plugin_load("mpi", "cria_mpi_transport", &plugin, err));
    const char *reason = ((const cria_transport *)plugin)->join(&shape);
    if (reason) return cria_fail(err, CRIA_ERR_IO, "cannot join the MPI job: %s", reason);
    transport = plugin;
    if (shape.rank > 0) signal(SIGTERM, end_after_a_moment);
    return CRIA_OK;
}

void cria_job_leave(void) {
    if (transport && !is_abandoned && failure.status == CRIA_OK) transport->leave();
}

void cria_job_abandon(void) {
    is_abandoned = true;
}

uint32_t cria_job_rank(void) {
    return (uint32_t)shape.rank;
}

uint32_t cria_job_n_ranks(void) {
    return (uint32_t)shape.n_ranks;
}

uint64_t cria_job_free_bytes(void) {
    return cria_available_bytes() / (uint64_t)shape.n_here;
}

/* ---- Packets. The length goes first, and the rest follows once both ranks are awake. ---- */

/* Takes what starting the transfer gave. False, with `failure` set, if it does not arrive. */
static bool finish(const char *reason, uint32_t rank, bool may_sleep) {
    double start_ms = cria_now_ms();
    for (bool is_done; !reason && !is_abandoned && !(reason = transport->poll(&is_done));) {
        if (is_done) return true;
        double waited_ms = cria_now_ms() - start_ms;
        if (waited_ms > (may_sleep ? SPIN_MS : 4 * LONGEST_SLEEP_MS))
            usleep((useconds_t)(fmin(waited_ms * SLEEP_SHARE, may_sleep ? LONGEST_SLEEP_MS : SPIN_MS) * 1000));
        else
            sched_yield();
    }
    if (reason)
        cria_error_set(&failure, CRIA_ERR_IO, "the link to rank %u failed: %s", rank, reason);
    else
        cria_error_set(&failure, CRIA_ERR_IO, "the MPI job is ending: a rank has stopped, or mpirun was told to stop");
    return false;
}

static cria_status outcome(cria_error *err) {
    if (err && failure.status != CRIA_OK) *err = failure;
    return failure.status;
}

static int piece_bytes(size_t size_bytes, size_t offset) {
    return (int)cria_min(size_bytes - offset, MAX_PIECE_BYTES);
}

cria_status cria_job_send(uint32_t rank, const cria_packet *packet, cria_error *err) {
    static uint64_t size; /* An abandoned transfer may still refer to it. */
    if (failure.status != CRIA_OK) return outcome(err);
    size = packet->bytes.len;
    if (packet->failed) cria_error_set(&failure, CRIA_ERR_NO_MEMORY, "no memory for a packet to rank %u", rank);
    bool goes_on = !packet->failed && finish(transport->start_send((int)rank, &size, sizeof size, true), rank, true);
    for (size_t at = 0; goes_on && at < size; at += MAX_PIECE_BYTES)
        goes_on = finish(transport->start_send((int)rank, packet->bytes.data + at, piece_bytes(size, at), false), rank,
                         false);
    return outcome(err);
}

cria_status cria_job_receive(uint32_t rank, cria_packet *packet, cria_error *err) {
    static uint64_t size;
    cria_packet_clear(packet);
    if (failure.status != CRIA_OK || !finish(transport->start_receive((int)rank, &size, sizeof size), rank, true))
        return outcome(err);
    bool goes_on = cria_array_reserve(&packet->bytes, size);
    if (!goes_on) cria_error_set(&failure, CRIA_ERR_NO_MEMORY, "no memory for a packet from rank %u", rank);
    for (size_t at = 0; goes_on && at < size; at += MAX_PIECE_BYTES)
        goes_on =
            finish(transport->start_receive((int)rank, packet->bytes.data + at, piece_bytes(size, at)), rank, false);
    if (goes_on) packet->bytes.len = size;
    return outcome(err);
}

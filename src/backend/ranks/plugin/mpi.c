/* Every call to MPI. Built as libcria-mpi.so, so that the program runs without it. */
#include "backend/ranks/transport.h"

#include <mpi.h>
#include <stddef.h>

static MPI_Request transfer;

static const char *explain(int code) {
    static char text[MPI_MAX_ERROR_STRING];
    int len;
    if (code == MPI_SUCCESS) return NULL;
    return MPI_Error_string(code, text, &len) == MPI_SUCCESS ? text : "unknown error";
}

/* Until the handler is changed, MPI itself reports a failure and ends the job. */
static const char *join(cria_job_shape *out) {
    int threading;
    MPI_Comm machine;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading);
    if (threading < MPI_THREAD_SERIALIZED) return "this MPI was built without threads";
    MPI_Comm_rank(MPI_COMM_WORLD, &out->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &out->n_ranks);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_size(machine, &out->n_here);
    MPI_Comm_free(&machine);
    return explain(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
}

static void leave(void) {
    MPI_Finalize();
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): poll completes what these two start. */
static const char *start_send(int rank, const void *data, int size_bytes, bool is_awaited) {
    return explain(
        (is_awaited ? MPI_Issend : MPI_Isend)(data, size_bytes, MPI_BYTE, rank, 0, MPI_COMM_WORLD, &transfer));
}

static const char *start_receive(int rank, void *data, int size_bytes) {
    return explain(MPI_Irecv(data, size_bytes, MPI_BYTE, rank, 0, MPI_COMM_WORLD, &transfer));
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static const char *poll_transfer(bool *is_done) {
    int flag = 0, code = MPI_Test(&transfer, &flag, MPI_STATUS_IGNORE);
    *is_done = flag;
    return explain(code);
}

__attribute__((visibility("default")))
const cria_transport cria_mpi_transport = {join, leave, start_send, start_receive, poll_transfer};

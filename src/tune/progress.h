/* progress.h: tells the caller how far tuning is, and hears whether to go on. */
#pragma once

#include "base/status.h"

static inline cria_status cria_report_tuning(cria_progress progress, const char *what, uint64_t done, uint64_t total,
                                             cria_error *err) {
    if (!progress.report || progress.report(progress.user, what, done, total)) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_CANCELLED, "tuning was cancelled");
}

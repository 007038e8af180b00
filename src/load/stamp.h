/* stamp.h: what ties a tuned drafter to its model and to this release. It is found by name alone and used unasked, and
 * a wrong one would do nothing worse than waste time, so nobody would notice without these checks. */
#pragma once

#include "load/source.h"

/* Notes the version, the model's fingerprint and a checksum in a checkpoint that is otherwise complete. */
void cria_stamp_tuned_drafter(cria_checkpoint *drafter, uint64_t fingerprint);
/* Passes any other kind of checkpoint. */
cria_status cria_check_stamp(const cria_checkpoint *drafter, uint64_t fingerprint, cria_error *err);

/* translate.h: runs a model's import on a few tensors that are not its own, to rename, permute and split them alike. */
#pragma once

#include "model/adapters/adapters.h"

/* Fills the empty `out` from `stored`, which has the names of a Hugging Face folder and must outlive it. Refuses a
 * tensor that the model has no name for, and logs that it leaves out any whose place is in a part that does not run.
 * `out` may also get tensors that come from the model's settings alone. */
cria_status cria_translate_alike(cria_adapter_base base, const cria_checkpoint *stored, cria_checkpoint *out,
                                 cria_error *err);

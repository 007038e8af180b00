/* overrides.h: settings that replace those of a model's file, as cria_model_options.overrides spells them. */
#pragma once

#include "format/checkpoint.h"

/* Fills the empty `out` with the settings. `architecture` stands for the * that begins a key, unless it is empty. */
cria_status cria_overrides_parse(cria_str_span texts, cria_str architecture, cria_metadata *out, cria_error *err);

/* Fills the empty `out` with the tensors and the settings of `source`, which must outlive it, and then the overrides.
 * It notes which keys are read from it, until cria_overrides_report. */
cria_status cria_overrides_apply(const cria_metadata *overrides, const cria_checkpoint *source, cria_checkpoint *out,
                                 cria_error *err);
/* Warns of each one that has not been read from `applied`. From then on, several threads may read it. */
void cria_overrides_report(const cria_metadata *overrides, cria_checkpoint *applied);

/* The context that an overridden factor stretches the rope over. 0 if there is no such factor, or the context is
 * overridden too. Ask after the graph has been built. */
uint32_t cria_overrides_stretched_context(const cria_metadata *overrides, const cria_checkpoint *applied);

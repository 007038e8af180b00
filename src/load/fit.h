/* fit.h: the choices that depend on free memory. Each tries sizes or placements against the budget (budget.h).
 * `engine` is optional, and stands for an engine that is yet to be made. */
#pragma once

#include "load/blueprint.h"

/* ---- Before the weights are loaded ---- */

/* Deals as many of the last layers as fit to the placement's GPUs, by their shares. If not even the head fits, the host
 * gets it. */
cria_status cria_fit_layers(const cria_model *model, const cria_engine_options *engine, const double *shares,
                            cria_placement *placement, cria_error *err);
/* What the weights in the host's memory must leave free for an engine to run at all. */
cria_status cria_fit_spare_bytes(const cria_model *model, const cria_engine_options *engine, uint64_t *out,
                                 cria_error *err);
/* Adds the default drafter and the archives as if there were room for them, so that the most can be measured. */
cria_status cria_fit_all_extras(cria_blueprint *blueprint, cria_error *err);

/* ---- Afterwards ---- */

/* Shrinks what was left to cria until the engine fits, and then uploads its drafter. A context that was asked for is
 * never changed. A default drafter and then the archives are added, if they fit in the memory that is left. */
cria_status cria_fit_engine(cria_blueprint *blueprint, cria_error *err);

/* neural.h: drafts with a small model, by any of the methods of model/drafter.h. It samples with the request's own
 * settings and noise, so where its distribution is close to the target's, so is its draw. */
#pragma once

#include "engine/draft/archive.h"
#include "engine/draft/drafter.h"
#include "load/blueprint.h"

/* Borrows the blueprint, the target's executor and the earlier replies, which are optional. */
cria_status cria_neural_drafter_create(const cria_blueprint *blueprint, cria_executor *target,
                                       cria_archives *earlier_replies, cria_drafter **out, cria_error *err);

/* props.h: what /props says of a model. It is written as the model loads, to be at hand while that sleeps. */
#pragma once

#include "server/models/offer.h"

/* NULL when memory runs out. */
json_t *props_json(const model_offer *offer, const served_model *served);

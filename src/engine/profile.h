/* profile.h: timing an engine's operators, for `cria bench`. It is no part of the library's interface. */
#pragma once

#include "graph/profile.h"

/* Steps add to `profile` from now on; NULL ends that. The engine must have no requests. */
cria_status cria_engine_set_profile(cria_engine *engine, cria_profile *profile, cria_error *err);

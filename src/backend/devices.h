/* devices.h: the back ends whose devices a machine may have, beside its CPU. */
#pragma once

#include "graph/backend.h"

extern const cria_backend *const cria_gpu_backend;

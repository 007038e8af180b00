/* cpu.h: the back end that runs on the host's cores. */
#pragma once

#include "graph/backend.h"

extern const cria_backend cria_cpu_backend;

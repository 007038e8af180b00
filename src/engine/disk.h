/* disk.h: joins the cache on disk to an engine's devices and requests. */
#pragma once

#include "engine/request.h"

/* Sets engine->disk, if the options ask for one. The executors and the cache must exist. */
cria_status cria_engine_open_disk(cria_engine *engine, cria_error *err);
/* Gives a sequence that has begun its trail, if its work goes to the disk. */
cria_status cria_sequence_begin_trail(cria_sequence *sequence, cria_error *err);

/* log.h: notes for the program's log callback. Any thread. */
#pragma once

#include "base/status.h"

void cria_log(cria_log_level level, const char *format, ...) CRIA_PRINTF(2);

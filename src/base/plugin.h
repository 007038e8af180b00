/* plugin.h: optional parts of cria, which need libraries that the rest does without. Threads: any. */
#pragma once

#include "base/status.h"

/* Loads libcria-NAME.so, for good, and finds `symbol` in it. The file is looked for in $CRIA_PLUGIN_DIR if that is set;
 * otherwise beside the program or the library, and then where an installation puts it. */
cria_status cria_plugin_load(const char *name, const char *symbol, const void **out, cria_error *err);

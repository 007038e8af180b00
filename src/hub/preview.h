/* preview.h: learning from a model's settings and headers that cria cannot run it, before its weights are downloaded.
 *
 * The loader itself judges, on a folder of stand-ins: files of the real ones' sizes that begin as they do, and go on
 * with zeros that take no room. Zeros may look damaged, so only what is unsupported or past a limit counts. */
#pragma once

#include "hub/download.h"
#include "hub/hub.h"

/* The keys of `weights` name the parts of `gguf`, or the shards of the folder if that is NULL. The snapshot holds the
 * folder's other files. Where no stand-ins can be made, the model passes. */
cria_status cria_hub_preview(const cria_download *download, const char *gguf, json_t *weights, cria_hub_options options,
                             cria_error *err);

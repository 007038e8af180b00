/* identity.h: a name for all that decides the bytes of an engine's cache but its requests: this build, the weights and
 * settings as they run, the tower, the devices, the cache types, and a drafter that shares the pages. */
#pragma once

#include "cache/disk/disk.h"
#include "load/blueprint.h"

/* The sizes of the engine's items, which have the drafter's parts after the target's. `drafter` is optional. */
cria_disk_layout cria_blueprint_disk_layout(const cria_blueprint *blueprint, const cria_backend *backend,
                                            const cria_executor *target, const cria_executor *drafter);

/* It reads every byte of the models' files, unless the disk remembers their digests. `drafter` is optional. */
cria_status cria_blueprint_identify(const cria_blueprint *blueprint, const cria_executor *target,
                                    const cria_executor *drafter, cria_disk *disk, cria_digest *out, cria_error *err);

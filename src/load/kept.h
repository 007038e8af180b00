/* kept.h: the quantised matrices of a folder in the hub's cache, kept so that they are not encoded at every start.
 *
 * The model is still loaded from its folder, and only those matrices come from models--OWNER--NAME/cria/MIX.gguf. So
 * nothing else that the folder gives can be lost, and without the file the bits are the same. The program writes it. */
#pragma once

#include "load/source.h"

#include <limits.h>

#define CRIA_KEPT_FOLDER "cria"

typedef struct {
    char path[PATH_MAX];
    uint64_t stamp; /* Of this release and of the folder's files, as they are now. */
} cria_kept_place;

/* CRIA_ERR_NOT_FOUND unless `folder` is a snapshot in the hub's cache, and `mix` quantises. */
cria_status cria_kept_find_place(const char *folder, const char *mix, cria_kept_place *out);
bool cria_kept_is_current(const cria_kept_place *place);

/* Fills the empty `out` with what is to be written there. It borrows from the source, which was opened with the mix. */
cria_status cria_kept_gather(const cria_source *source, const cria_kept_place *place, cria_checkpoint *out,
                             cria_error *err);
/* Makes a source that has just been quantised read the kept matrices, if they are current. Only a lack of
 * memory fails it. */
cria_status cria_kept_apply(cria_source *source, const char *folder, const char *mix, cria_error *err);

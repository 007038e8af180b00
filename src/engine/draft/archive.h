/* archive.h: the latest tokens that were generated under each cache root, indexed by the tokens before them.
 * Each root has an archive to itself, so what one has generated never shows in another's, not even by crowding it out.
 * With more roots than archives, the one unused for longest is emptied. A private root gets none.
 * Ownership: zeroed means that there are none. Only init allocates. */
#pragma once

#include "base/system.h"
#include "engine/draft/ballot.h"

typedef struct cria_archive cria_archive;

typedef struct {
    cria_region memory;
    uint32_t len;
    uint64_t n_uses;
} cria_archives;

/* False when memory runs out. */
bool cria_archives_init(cria_archives *archives, uint32_t len);
void cria_archives_deinit(cria_archives *archives);

/* Keeps the text's tokens from `first` on. The few before them serve only to find those, and get no vote. */
void cria_archives_add(cria_archives *archives, uint64_t root, cria_token_span text, size_t first);
/* NULL if the root has none. Valid until the next addition. */
const cria_archive *cria_archives_find(cria_archives *archives, uint64_t root);

/* Votes for what followed the text's last tokens. The work is bounded, whatever the archive holds. */
void cria_archive_vote(const cria_archive *archive, cria_token_span text, cria_ballot *ballot);

#include "engine/draft/archive.h"

#include "base/span.h"
#include "cache/roots.h"
#include "load/drafting.h"

/* A token is on three chains, which link the places that have the same 1, 2 and 4 tokens before them. The longer keys
 * reach good matches that lie far behind a crowd of poor ones. */
enum { N_CHAINS = 3, BUCKET_BITS = 16, MOST_HOPS = 64 };
static const uint32_t KEY_LENS[N_CHAINS + 1] = {1, 2, 4, CRIA_LONGEST_MATCH + 1};
enum { LEAD_IN = 8 };

/* Places count up from 1, and lie in a ring. 0 ends a chain. */
typedef struct {
    cria_token token; /* CRIA_NO_TOKEN before each text. */
    uint32_t earlier[N_CHAINS];
} cell;

struct cria_archive {
    uint64_t root, last_use; /* Both 0 while it has never been used. */
    uint32_t last_place;
    uint32_t latest[N_CHAINS][1 << BUCKET_BITS];
    cell ring[CRIA_ARCHIVE_LEN];
};

_Static_assert(sizeof(cria_archive) <= CRIA_ARCHIVE_BYTES, "the budget must count all of an archive");

bool cria_archives_init(cria_archives *archives, uint32_t len) {
    *archives = (cria_archives){.len = len};
    return len == 0 || cria_region_init(&archives->memory, (size_t)len * CRIA_ARCHIVE_BYTES, CRIA_SMALL_PAGES);
}

void cria_archives_deinit(cria_archives *archives) {
    cria_region_deinit(&archives->memory);
    *archives = (cria_archives){0};
}

/* The root's, or else the one unused for longest. NULL if the root may have none. */
static cria_archive *best_for(const cria_archives *archives, uint64_t root) {
    cria_archive *oldest = NULL;
    for (size_t i = 0; i < archives->len && !cria_root_is_private(root); i++) {
        cria_archive *archive = (cria_archive *)(archives->memory.data + i * CRIA_ARCHIVE_BYTES);
        if (archive->root == root) return archive;
        if (!oldest || archive->last_use < oldest->last_use) oldest = archive;
    }
    return oldest;
}

const cria_archive *cria_archives_find(cria_archives *archives, uint64_t root) {
    cria_archive *archive = best_for(archives, root);
    if (!archive || archive->root != root) return NULL;
    archive->last_use = ++archives->n_uses;
    return archive;
}

/* Of the chain's key that ends just before `next`. */
static uint32_t bucket_of(const cria_token *next, size_t chain) {
    uint64_t hash = 0;
    for (const cria_token *token = next - KEY_LENS[chain]; token < next; token++)
        hash = (hash + *token + 1) * 0x9E3779B97F4A7C15;
    return (uint32_t)(hash >> (64 - BUCKET_BITS));
}

static cell *append(cria_archive *archive, cria_token token) {
    cell *added = &archive->ring[++archive->last_place % CRIA_ARCHIVE_LEN];
    *added = (cell){.token = token};
    return added;
}

void cria_archives_add(cria_archives *archives, uint64_t root, cria_token_span text, size_t first) {
    cria_archive *archive = best_for(archives, root);
    if (!archive || first >= text.len) return;
    if (archive->root != root || text.len >= UINT32_MAX - archive->last_place) {
        if (archive->last_place) memset(archive->latest, 0, sizeof archive->latest);
        archive->root = root;
        archive->last_place = 0;
    }
    archive->last_use = ++archives->n_uses;
    append(archive, CRIA_NO_TOKEN);
    for (size_t i = first - cria_min(first, LEAD_IN); i < text.len; i++) {
        cell *added = append(archive, text.data[i]);
        for (size_t chain = 0; i >= first && chain < N_CHAINS && KEY_LENS[chain] <= i; chain++) {
            uint32_t *latest = &archive->latest[chain][bucket_of(text.data + i, chain)];
            added->earlier[chain] = *latest;
            *latest = archive->last_place;
        }
    }
}

/* With all the tokens before it that a match could read. */
static bool is_still_held(const cria_archive *archive, uint32_t place) {
    return place > 0 && archive->last_place - place < CRIA_ARCHIVE_LEN - CRIA_LONGEST_MATCH;
}

static uint32_t match_len_at(const cria_archive *archive, uint32_t place, cria_token_span text) {
    uint32_t n = 0, most = cria_min(text.len, CRIA_LONGEST_MATCH);
    while (n < most && archive->ring[(place - 1 - n) % CRIA_ARCHIVE_LEN].token == text.data[text.len - 1 - n]) n++;
    return n;
}

void cria_archive_vote(const cria_archive *archive, cria_token_span text, cria_ballot *ballot) {
    for (size_t chain = 0; chain < N_CHAINS && KEY_LENS[chain] <= text.len; chain++) {
        uint32_t place = archive->latest[chain][bucket_of(text.data + text.len, chain)];
        for (int n_hops = 0; n_hops < MOST_HOPS && is_still_held(archive, place); n_hops++) {
            const cell *found = &archive->ring[place % CRIA_ARCHIVE_LEN];
            uint32_t len = match_len_at(archive, place, text);
            /* A shorter match shares only the bucket, and a longer one votes on the next chain. */
            if (len >= KEY_LENS[chain] && len < KEY_LENS[chain + 1])
                cria_ballot_vote(ballot, CRIA_FROM_ARCHIVE, len, found->token);
            place = found->earlier[chain];
        }
    }
}

/* entries.h: what a set of models is made of, for the files of this folder. Its mutex guards all that changes. */
#pragma once

#include "server/models/models.h"

#include <pthread.h>
#include <sys/queue.h>

typedef struct model_entry model_entry;

/* One who wants a model that is not loaded, or is closed. */
typedef struct model_waiter {
    TAILQ_ENTRY(model_waiter) link;
    model_entry *entry; /* NULL unless it is in the line. */
    cria_error outcome; /* Once it has left. If that is no failure, it has been counted among the users. */
} model_waiter;

struct model_entry {
    served_model served; /* It comes first, so that it leads to its entry. */
    model_offer *offer;
    bool is_withdrawn; /* No name finds it. */

    model_state state;
    bool has_failed, is_measured;
    bool is_closed;  /* It takes no new users, because its room is needed. */
    bool is_leaving; /* It goes as soon as it is idle. */
    bool is_chosen;  /* Scratch, for room.c. */
    size_t n_users;
    uint64_t n_loads;
    double last_used_ms, idle_limit_ms;
    model_waiter unattended; /* Stands in the line for models_load. */

    footprint size;
    model_figures figures;
    json_t *props;
    cria_engine_stats earlier_stats; /* Of the loads before this one. */
};

struct model_set {
    model_source source;
    model_rules rules;

    pthread_mutex_t mutex;
    CRIA_ARRAY(model_entry *) entries; /* None is ever removed, so a pointer to one stays valid. */
    TAILQ_HEAD(, model_waiter) line;
    pthread_cond_t has_changed, has_answered; /* For the keeper, and for waiters. */
    const model_entry *closed_for;
    bool has_keeper, is_stopping;
    pthread_t keeper;

    pthread_mutex_t listing_mutex; /* Taken before the other. */
    double listed_ms;
    bool is_list_stale; /* The latest look failed. */
};

#define EACH_ENTRY(set, each)                                                                                          \
    for (model_entry **at = (set)->entries.data, *(each);                                                              \
         at && at < (set)->entries.data + (set)->entries.len && ((each) = *at); at++)

/* True if it is about to be unloaded, so that nobody else may begin to use it. */
static inline bool is_on_its_way_out(const model_entry *entry) {
    return entry->is_leaving && entry->n_users == 0;
}

static inline bool takes_users(const model_entry *entry) {
    return entry->state == MODEL_LOADED && !entry->is_closed && !is_on_its_way_out(entry);
}

/* ---- names.c ---- */

/* Takes the set's mutex, and keeps it only if it succeeds. For a name that it lacks, it looks for new models first. */
cria_status lock_and_find(model_set *set, cria_str name, model_entry **out, cria_error *err);
/* It looks first for a model that is not loaded too, whose files may have been replaced or removed. */
cria_status lock_and_find_to_load(model_set *set, cria_str name, model_entry **out, cria_error *err);

/* ---- room.c ---- */

bool has_room_now(model_set *set, const model_entry *newcomer);
/* Closes the loaded models that are to make room. True if all of those are idle. */
bool close_for_room(model_set *set, const model_entry *newcomer);

/* ---- keeper.c ---- */

void *keep_models(void *argument); /* The set. */
void join_line(model_set *set, model_waiter *waiter, model_entry *entry);
void leave_line(model_set *set, model_waiter *waiter);

/* ---- figures.c ---- */

model_figures figures_of(const served_model *served);
void add_stats(cria_engine_stats *sum, cria_engine_stats more);

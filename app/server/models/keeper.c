/* The thread that loads and unloads. It holds the set's mutex, except while it waits or does something slow. */
#include "base/log.h"
#include "base/system.h"
#include "server/models/entries.h"

#include <malloc.h>
#include <math.h>

/* ---- The line ---- */

void join_line(model_set *set, model_waiter *waiter, model_entry *entry) {
    *waiter = (model_waiter){.entry = entry};
    TAILQ_INSERT_TAIL(&set->line, waiter, link);
    pthread_cond_signal(&set->has_changed);
}

void leave_line(model_set *set, model_waiter *waiter) {
    TAILQ_REMOVE(&set->line, waiter, link);
    waiter->entry = NULL;
    pthread_cond_signal(&set->has_changed);
}

/* They become users here and not when they wake, so that the model cannot go before they have had it. */
static void answer_waiters(model_set *set, model_entry *entry, const cria_error *outcome) {
    for (model_waiter *waiter = TAILQ_FIRST(&set->line), *next; waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, link);
        if (waiter->entry != entry) continue;
        waiter->outcome = *outcome;
        entry->n_users += outcome->status == CRIA_OK && waiter != &entry->unattended;
        leave_line(set, waiter);
        pthread_cond_broadcast(&set->has_answered);
    }
}

static void admit_waiters(model_set *set) {
    EACH_ENTRY (set, each)
        if (takes_users(each)) answer_waiters(set, each, &(cria_error){.status = CRIA_OK});
}

static void reopen(model_set *set) {
    EACH_ENTRY (set, each) each->is_closed = false;
    set->closed_for = NULL;
    admit_waiters(set);
}

static bool is_awaited(model_set *set, const model_entry *entry) {
    const model_waiter *waiter;
    TAILQ_FOREACH (waiter, &set->line, link)
        if (waiter->entry == entry) return true;
    return false;
}

/* ---- What is slow ---- */

static void fail(model_set *set, model_entry *entry, cria_error cause) {
    entry->state = MODEL_UNLOADED;
    entry->has_failed = true;
    entry->n_loads++;
    if (cause.status != CRIA_ERR_NO_MEMORY) cause.status = CRIA_ERR_IO; /* No request is at fault. */
    if (!set->rules.is_single) {
        cria_error_prefix(&cause, "%.100s did not load", entry->offer->name);
        if (!set->is_stopping) cria_log(CRIA_LOG_WARNING, "%s", cause.message);
    }
    answer_waiters(set, entry, &cause);
}

static void measure(model_set *set, model_entry *entry) {
    footprint budget = set->rules.budget, size = {0};
    cria_error err;
    pthread_mutex_unlock(&set->mutex);
    cria_status status = set->source.measure(set->source.context, entry->offer, &budget, &size, &err);
    pthread_mutex_lock(&set->mutex);
    set->rules.budget = budget;
    entry->size = size;
    entry->is_measured = status == CRIA_OK;
    if (status != CRIA_OK) fail(set, entry, err);
}

static void give_back_memory(const model_set *set, model_entry *entry) {
    set->source.unload(entry->offer);
    malloc_trim(0); /* The heap would keep the pages of a tokenizer. */
}

static footprint size_of(const served_model *served) {
    const cria_engine_info *engine = cria_engine_describe(served->engine);
    uint64_t weight_bytes = cria_model_describe(served->model)->size_bytes;
    return (footprint){.cpu_bytes = weight_bytes + engine->cache_bytes + engine->compute_bytes};
}

static void load(model_set *set, model_entry *entry) {
    entry->state = MODEL_LOADING;
    entry->is_leaving = entry->is_withdrawn;
    entry->is_measured = false;
    pthread_mutex_unlock(&set->mutex);
    served_model served;
    cria_error err;
    cria_status status = set->source.load(entry->offer, &served, &err);
    if (status != CRIA_OK) give_back_memory(set, entry);
    pthread_mutex_lock(&set->mutex);
    if (status != CRIA_OK) {
        fail(set, entry, err);
        return;
    }
    entry->served = served;
    entry->state = MODEL_LOADED;
    entry->has_failed = false;
    entry->n_loads++;
    entry->last_used_ms = cria_now_ms();
    entry->idle_limit_ms = entry->offer->sleep_s ? 1000.0 * entry->offer->sleep_s : INFINITY;
    if (!set->source.measure) entry->size = size_of(&served);
    entry->figures = figures_of(&served);
    json_decref(entry->props);
    entry->props = json_incref(served.props);
    answer_waiters(set, entry, &(cria_error){.status = CRIA_OK});
}

static void unload(model_set *set, model_entry *entry, model_state state, const char *reason) {
    cria_engine_stats last = stats_of(&entry->served);
    last.n_running = last.n_waiting = last.n_held_tokens = 0;
    last.last_step_failed = false;
    add_stats(&entry->earlier_stats, last);
    entry->state = state;
    entry->is_closed = entry->is_leaving = false;
    pthread_mutex_unlock(&set->mutex);
    give_back_memory(set, entry);
    cria_log(CRIA_LOG_INFO, "unloaded %s%s", entry->offer->name, reason);
    pthread_mutex_lock(&set->mutex);
}

/* ---- What to do next. Each is true if it has done something, after which anything may have changed. ---- */

static double ms_to_expiry(const model_entry *entry) {
    if (entry->state != MODEL_LOADED || entry->n_users > 0 || entry->offer->is_pinned) return INFINITY;
    return entry->is_leaving ? 0 : entry->last_used_ms + entry->idle_limit_ms - cria_now_ms();
}

static bool unload_expired(model_set *set) {
    EACH_ENTRY (set, each) {
        if (ms_to_expiry(each) > 0) continue;
        if (each->is_leaving && !set->rules.is_single)
            unload(set, each, MODEL_UNLOADED, "");
        else
            unload(set, each, MODEL_SLEEPING, " until it is needed again");
        return true;
    }
    return false;
}

static bool unload_closed(model_set *set) {
    EACH_ENTRY (set, each) {
        if (!each->is_closed) continue;
        unload(set, each, MODEL_UNLOADED, " to make room");
        return true;
    }
    return false;
}

static bool serve_first(model_set *set, model_entry *entry) {
    bool is_new = set->closed_for != entry;
    if (is_new) reopen(set);
    set->closed_for = entry;
    bool can_go_on = close_for_room(set, entry);
    admit_waiters(set);
    if (!can_go_on && is_new) cria_log(CRIA_LOG_INFO, "%s waits for the room of a model in use", entry->offer->name);
    if (!can_go_on) return false;
    if (unload_closed(set)) return true;
    load(set, entry);
    return true;
}

/* While the first waits for room, a later one may have what room there is. */
static bool serve_line(model_set *set) {
    bool is_first = true;
    const model_waiter *waiter;
    TAILQ_FOREACH (waiter, &set->line, link) {
        model_entry *entry = waiter->entry;
        if (entry->state == MODEL_LOADED) continue;
        if (set->source.measure && !entry->is_measured) {
            measure(set, entry);
            return true;
        }
        if (is_first && serve_first(set, entry)) return true;
        if (!is_first && has_room_now(set, entry)) {
            load(set, entry);
            return true;
        }
        is_first = false;
    }
    if (is_first) reopen(set);
    return false;
}

static void wait_for_change(model_set *set) {
    enum { LONGEST_MS = 3600000 };
    double ms = LONGEST_MS;
    EACH_ENTRY (set, each) {
        ms = fmin(ms, ms_to_expiry(each));
        if (each->is_measured && !is_awaited(set, each)) each->is_measured = false; /* Its files may change. */
    }
    struct timespec deadline = cria_time_after((int)ceil(fmax(ms, 0)));
    pthread_cond_clockwait(&set->has_changed, &set->mutex, CLOCK_MONOTONIC, &deadline);
}

void *keep_models(void *argument) {
    model_set *set = argument;
    pthread_mutex_lock(&set->mutex);
    while (!set->is_stopping)
        if (!unload_expired(set) && !serve_line(set)) wait_for_change(set);
    pthread_mutex_unlock(&set->mutex);
    return NULL;
}

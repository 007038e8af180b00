#include "base/span.h"
#include "base/system.h"
#include "server/models/entries.h"

#include <math.h>
#include <time.h>

enum { STACK_BYTES = 2 << 20, MOMENT_MS = 20 };

static cria_status start(model_set *set, cria_error *err) {
    CRIA_TRY(models_refresh(set, true, err));
    EACH_ENTRY (set, each)
        if (each->offer->loads_at_start) join_line(set, &each->unattended, each);
    int failure = cria_thread_start(&set->keeper, STACK_BYTES, keep_models, set);
    set->has_keeper = !failure;
    return failure ? cria_fail(err, CRIA_ERR_NO_MEMORY, "cannot start a thread: %s", strerror(failure)) : CRIA_OK;
}

cria_status models_create(model_source source, model_rules rules, model_set **out, cria_error *err) {
    *out = NULL;
    model_set *set = cria_malloc(1, sizeof *set);
    if (!set) return cria_no_memory(err);
    *set = (model_set){
        .source = source,
        .rules = rules,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .line = TAILQ_HEAD_INITIALIZER(set->line),
        .has_changed = PTHREAD_COND_INITIALIZER,
        .has_answered = PTHREAD_COND_INITIALIZER,
        .listing_mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    cria_status status = start(set, err);
    if (status == CRIA_OK)
        *out = set;
    else
        models_destroy(set);
    return status;
}

void models_destroy(model_set *set) {
    if (!set) return;
    pthread_mutex_lock(&set->mutex);
    set->is_stopping = true;
    pthread_cond_signal(&set->has_changed);
    pthread_mutex_unlock(&set->mutex);
    if (set->has_keeper) pthread_join(set->keeper, NULL);
    EACH_ENTRY (set, each) {
        if (each->state == MODEL_LOADED) set->source.unload(each->offer);
        json_decref(each->props);
        cria_free(each);
    }
    cria_free(set->entries.data);
    cria_free(set);
}

/* ---- Using one ---- */

/* A model counts as loading from when it is asked for, and as gone from when nothing keeps it. */
static model_state shown_state(const model_set *set, const model_entry *entry) {
    if (entry->state == MODEL_LOADED && is_on_its_way_out(entry))
        return set->rules.is_single ? MODEL_SLEEPING : MODEL_UNLOADED;
    return entry->state != MODEL_LOADED && entry->unattended.entry ? MODEL_LOADING : entry->state;
}

static void stop_using(model_set *set, model_entry *entry) {
    if (--entry->n_users == 0) pthread_cond_signal(&set->has_changed);
}

static cria_status check_unlocked(model_set *set, model_patience patience, cria_error *err) {
    pthread_mutex_unlock(&set->mutex);
    cria_status status = patience.check ? patience.check(patience.context, err) : CRIA_OK;
    pthread_mutex_lock(&set->mutex);
    return status;
}

static cria_status wait_to_use(model_set *set, model_entry *entry, model_patience patience, cria_error *err) {
    CRIA_TRY(check_unlocked(set, patience, err)); /* One that may not wait must not cost another model its room. */
    model_waiter waiter;
    join_line(set, &waiter, entry);
    cria_status status = CRIA_OK;
    while (waiter.entry && status == CRIA_OK) {
        struct timespec deadline = cria_time_after(MOMENT_MS);
        pthread_cond_clockwait(&set->has_answered, &set->mutex, CLOCK_MONOTONIC, &deadline);
        status = check_unlocked(set, patience, err);
        if (takes_users(entry) && waiter.entry) { /* The keeper may be busy with a load. */
            leave_line(set, &waiter);
            entry->n_users++;
        }
    }
    if (waiter.entry) {
        leave_line(set, &waiter);
    } else if (waiter.outcome.status != CRIA_OK) {
        status = cria_fail(err, waiter.outcome.status, "%s", waiter.outcome.message);
    } else if (status != CRIA_OK) {
        stop_using(set, entry);
    }
    return status;
}

static cria_status begin_to_use(model_set *set, model_entry *entry, model_wish wish, model_patience patience,
                                cria_error *err) {
    if (wish.never_loads && !set->rules.is_single && shown_state(set, entry) == MODEL_UNLOADED)
        return cria_fail(err, CRIA_ERR_INVALID, "model is not loaded; POST /models/load loads it");
    if (takes_users(entry))
        entry->n_users++;
    else
        CRIA_TRY(wait_to_use(set, entry, patience, err));
    if (!wish.is_glance) entry->last_used_ms = cria_now_ms();
    if (wish.has_keep_alive) entry->idle_limit_ms = wish.keep_alive_s < 0 ? INFINITY : 1000 * wish.keep_alive_s;
    return CRIA_OK;
}

cria_status models_acquire(model_set *set, model_wish wish, model_patience patience, const served_model **out,
                           cria_error *err) {
    *out = NULL;
    model_entry *entry;
    CRIA_TRY(lock_and_find_to_load(set, wish.name, &entry, err));
    cria_status status = begin_to_use(set, entry, wish, patience, err);
    pthread_mutex_unlock(&set->mutex);
    if (status == CRIA_OK) *out = &entry->served;
    return status;
}

void models_release(model_set *set, const served_model *served, bool was_glance) {
    if (!served) return;
    model_entry *entry = (model_entry *)served;
    pthread_mutex_lock(&set->mutex);
    if (!was_glance) entry->last_used_ms = cria_now_ms();
    stop_using(set, entry);
    entry->is_leaving |= entry->n_users == 0 && entry->idle_limit_ms == 0 && !entry->offer->is_pinned;
    pthread_mutex_unlock(&set->mutex);
}

cria_status models_load(model_set *set, cria_str name, cria_error *err) {
    model_entry *entry;
    CRIA_TRY(lock_and_find_to_load(set, name, &entry, err));
    entry->is_leaving = entry->has_failed = false;
    if (entry->state != MODEL_LOADED && !entry->unattended.entry) join_line(set, &entry->unattended, entry);
    pthread_mutex_unlock(&set->mutex);
    return CRIA_OK;
}

cria_status models_unload(model_set *set, cria_str name, cria_error *err) {
    model_entry *entry;
    CRIA_TRY(lock_and_find(set, name, &entry, err));
    if (entry->unattended.entry) leave_line(set, &entry->unattended);
    if (entry->state == MODEL_SLEEPING && !set->rules.is_single) entry->state = MODEL_UNLOADED;
    entry->is_leaving = !entry->offer->is_pinned;
    pthread_cond_signal(&set->has_changed);
    pthread_mutex_unlock(&set->mutex);
    return CRIA_OK;
}

/* ---- Looking at them ---- */

const char *model_state_name(model_state state) {
    static const char *const names[] = {[MODEL_UNLOADED] = "unloaded",
                                        [MODEL_LOADING] = "loading",
                                        [MODEL_LOADED] = "loaded",
                                        [MODEL_SLEEPING] = "sleeping"};
    return names[state];
}

static int64_t expiry_of(const model_entry *entry) {
    const double longest_ms = 1e13; /* Three centuries, beyond which dates have no use. */
    double idle_ms = entry->n_users ? 0 : cria_now_ms() - entry->last_used_ms;
    double left_ms = entry->is_leaving ? 0 : entry->idle_limit_ms - idle_ms;
    return left_ms > longest_ms || entry->offer->is_pinned ? 0 : time(NULL) + (int64_t)ceil(left_ms / 1000);
}

static model_status status_of(const model_set *set, const model_entry *entry) {
    model_status status = {entry->offer, shown_state(set, entry), entry->has_failed, entry->n_loads,
                           .figures = entry->figures};
    if (status.state != MODEL_LOADED) return status;
    status.size = entry->size;
    status.expires_at = expiry_of(entry);
    return status;
}

cria_status models_list(model_set *set, model_list *out, cria_error *err) {
    *out = (model_list){0};
    bool is_whole = true;
    pthread_mutex_lock(&set->mutex);
    EACH_ENTRY (set, each)
        if (!each->is_withdrawn) is_whole &= cria_array_push(out, status_of(set, each));
    pthread_mutex_unlock(&set->mutex);
    return is_whole ? CRIA_OK : cria_no_memory(err);
}

cria_status models_find(model_set *set, cria_str name, model_status *out, cria_error *err) {
    model_entry *entry;
    CRIA_TRY(lock_and_find(set, name, &entry, err));
    *out = status_of(set, entry);
    pthread_mutex_unlock(&set->mutex);
    return CRIA_OK;
}

json_t *models_copy_props(model_set *set, const model_offer *offer) {
    json_t *props = NULL;
    pthread_mutex_lock(&set->mutex);
    EACH_ENTRY (set, each)
        if (each->offer == offer) props = json_deep_copy(each->props);
    pthread_mutex_unlock(&set->mutex);
    return props;
}

cria_engine_stats models_read_stats(model_set *set, const model_offer *offer) {
    cria_engine_stats sum = {0};
    pthread_mutex_lock(&set->mutex);
    EACH_ENTRY (set, each) {
        if (offer && each->offer != offer) continue;
        add_stats(&sum, each->earlier_stats);
        if (each->state == MODEL_LOADED) add_stats(&sum, stats_of(&each->served));
    }
    const model_waiter *waiter;
    TAILQ_FOREACH (waiter, &set->line, link)
        sum.n_waiting += waiter != &waiter->entry->unattended && (!offer || waiter->entry->offer == offer);
    pthread_mutex_unlock(&set->mutex);
    return sum;
}

size_t models_count_places(model_set *set) {
    size_t n_places = 0;
    pthread_mutex_lock(&set->mutex);
    EACH_ENTRY (set, each)
        if (each->state == MODEL_LOADED) n_places += cria_engine_describe(each->served.engine)->n_sequences;
    pthread_mutex_unlock(&set->mutex);
    return n_places;
}

/* Which loaded models make room for another. */
#include "base/system.h"
#include "server/models/entries.h"

typedef struct {
    model_set *set;
    footprint need;
    uint64_t free_bytes; /* Other programs may have taken some of the budget. */
} search;

static search begin_search(model_set *set, const model_entry *newcomer) {
    EACH_ENTRY (set, each) each->is_chosen = false;
    return (search){set, newcomer->size, cria_available_bytes()};
}

static bool fits_without_chosen(const search *s) {
    const model_rules *rules = &s->set->rules;
    footprint total = s->need;
    uint64_t free_bytes = s->free_bytes;
    size_t n_staying = 0;
    bool shares_gpus = false;
    EACH_ENTRY (s->set, each) {
        if (each->is_chosen) free_bytes += each->size.cpu_bytes;
        if (each->state != MODEL_LOADED || each->is_chosen) continue;
        n_staying++;
        total.cpu_bytes += each->size.cpu_bytes;
        total.gpu_bytes += each->size.gpu_bytes;
        shares_gpus |= s->need.gpu_bytes && each->size.gpu_bytes;
    }
    if (n_staying == 0) return true;
    return (!rules->max_loaded || n_staying < rules->max_loaded) && total.cpu_bytes <= rules->budget.cpu_bytes &&
           s->need.cpu_bytes <= free_bytes && (!shares_gpus || total.gpu_bytes <= rules->budget.gpu_bytes);
}

static bool goes_before(const model_entry *a, const model_entry *b) {
    return (a->n_users == 0) != (b->n_users == 0) ? a->n_users == 0 : a->last_used_ms < b->last_used_ms;
}

static model_entry *next_to_go(model_set *set) {
    model_entry *next = NULL;
    EACH_ENTRY (set, each)
        if (each->state == MODEL_LOADED && !each->is_chosen && (!next || goes_before(each, next))) next = each;
    return next;
}

/* Adds to the chosen until the newcomer fits, as it does when none stays. */
static void choose_enough(const search *s) {
    while (!fits_without_chosen(s)) next_to_go(s->set)->is_chosen = true;
}

static bool chosen_are_idle(model_set *set) {
    EACH_ENTRY (set, each)
        if (each->is_chosen && each->n_users > 0) return false;
    return true;
}

/* A small model that was chosen first may stay if a large one had to be chosen after it. */
static void spare_needless(const search *s, bool spares_closed) {
    EACH_ENTRY (s->set, each) {
        if (!each->is_chosen || (each->is_closed && !spares_closed)) continue;
        each->is_chosen = false;
        each->is_chosen = !fits_without_chosen(s);
    }
}

bool has_room_now(model_set *set, const model_entry *newcomer) {
    search s = begin_search(set, newcomer);
    return fits_without_chosen(&s);
}

bool close_for_room(model_set *set, const model_entry *newcomer) {
    search s = begin_search(set, newcomer);
    choose_enough(&s);
    bool idle_ones_suffice = chosen_are_idle(set);
    if (!idle_ones_suffice) { /* What was closed stays so, or a choice that kept changing would let none run dry. */
        EACH_ENTRY (set, each) each->is_chosen = each->is_closed;
        choose_enough(&s);
    }
    spare_needless(&s, idle_ones_suffice);
    EACH_ENTRY (set, each) each->is_closed = each->is_chosen;
    return chosen_are_idle(set);
}

/* Which models a set offers, and which of them a name finds. A name is only ever compared, and never opened. */
#include "base/account.h"
#include "base/log.h"
#include "base/span.h"
#include "base/system.h"
#include "server/adapters.h"
#include "server/models/entries.h"

#include <stdlib.h>
#include <strings.h>

/* ---- Taking in a list ---- */

static int compare_entries(const void *a, const void *b) {
    return strcmp((*(model_entry *const *)a)->offer->name, (*(model_entry *const *)b)->offer->name);
}

static bool has_entry(model_set *set, const model_offer *offer) {
    EACH_ENTRY (set, each)
        if (each->offer == offer) return true;
    return false;
}

static bool is_offered(const offer_list *offers, const model_offer *offer) {
    for (size_t i = 0; i < offers->len; i++)
        if (offers->data[i] == offer) return true;
    return false;
}

static cria_status take_offers(model_set *set, const offer_list *offers, cria_error *err) {
    for (size_t i = 0; i < offers->len; i++) {
        if (has_entry(set, offers->data[i])) continue;
        model_entry *entry = cria_array_reserve(&set->entries, 1) ? cria_calloc(1, sizeof *entry) : NULL;
        if (!entry) return cria_no_memory(err);
        *entry = (model_entry){.offer = offers->data[i], .is_withdrawn = true};
        set->entries.data[set->entries.len++] = entry;
    }
    EACH_ENTRY (set, each) {
        each->is_withdrawn = !is_offered(offers, each->offer);
        each->is_leaving |= each->is_withdrawn;
    }
    if (set->entries.len) qsort(set->entries.data, set->entries.len, sizeof(model_entry *), compare_entries);
    pthread_cond_signal(&set->has_changed);
    return CRIA_OK;
}

static cria_status list_again(model_set *set, bool is_thorough, cria_error *err) {
    offer_list offers = {0};
    cria_status status = set->source.list(set->source.context, is_thorough, &offers, err);
    pthread_mutex_lock(&set->mutex);
    if (status == CRIA_OK) status = take_offers(set, &offers, err);
    pthread_mutex_unlock(&set->mutex);
    cria_free(offers.data);
    return status;
}

cria_status models_refresh(model_set *set, bool is_thorough, cria_error *err) {
    enum { RECENT_MS = 500 };
    if (set->rules.is_single && set->has_keeper) return CRIA_OK;
    cria_account *account = cria_account_use(NULL); /* The list outlives the request. */
    pthread_mutex_lock(&set->listing_mutex);
    cria_status status = CRIA_OK;
    if (is_thorough || cria_now_ms() - set->listed_ms >= RECENT_MS) {
        status = list_again(set, is_thorough, err);
        set->listed_ms = cria_now_ms();
        if (status != CRIA_OK && !is_thorough && !set->is_list_stale)
            cria_log(CRIA_LOG_WARNING, "the list of models stays as it was: %s", err->message);
        set->is_list_stale = status != CRIA_OK;
    }
    pthread_mutex_unlock(&set->listing_mutex);
    cria_account_use(account);
    return status;
}

/* ---- Names ---- */

typedef bool name_test(cria_str given, const char *name);

/* As OWNER/REPO is of OWNER/REPO:Q4_K_M. */
static bool is_name_without_tag(cria_str given, const char *name) {
    const char *colon = strrchr(name, ':');
    return colon && given.len == (size_t)(colon - name) && strncasecmp(given.data, name, given.len) == 0;
}

static bool passes_any(name_test *passes, cria_str given, cria_str_span names) {
    for (size_t i = 0; i < names.len; i++)
        if (passes(given, names.data[i].data)) return true;
    return false;
}

/* In rising order, so that no model loses its name to another's alias or adapter. */
typedef enum { NO_CLAIM, BY_ADAPTER, BY_ALIAS, BY_NAME } claim;

static claim claim_of(const model_offer *offer, name_test *passes, cria_str given) {
    if (!passes || passes(given, offer->name)) return BY_NAME;
    if (passes_any(passes, given, offer->aliases)) return BY_ALIAS;
    return passes_any(passes, given, offer->adapters) ? BY_ADAPTER : NO_CLAIM;
}

size_t models_adapter_picked(const served_model *served, cria_str name) {
    const model_offer *offer = ((const model_entry *)served)->offer;
    bool is_adapters = claim_of(offer, cria_is_name_of, name) == BY_ADAPTER;
    return is_adapters ? adapter_named(offer->settings.adapters, name) : SIZE_MAX;
}

/* Counts the models with the best claim. */
static size_t count_matches(model_set *set, name_test *passes, cria_str given, model_entry **last) {
    size_t n_matches = 0;
    claim best = BY_ADAPTER;
    EACH_ENTRY (set, each) {
        claim own = each->is_withdrawn ? NO_CLAIM : claim_of(each->offer, passes, given);
        if (own < best) continue;
        n_matches = own == best ? n_matches + 1 : 1;
        best = own;
        *last = each;
    }
    return n_matches;
}

static cria_status find(model_set *set, cria_str name, model_entry **out, cria_error *err) {
    if (set->rules.is_single || name.len == 0)
        return count_matches(set, NULL, name, out) == 1
                   ? CRIA_OK
                   : cria_fail(err, CRIA_ERR_INVALID, "model name is missing from the request; /v1/models lists them");
    name_test *const tests[] = {cria_str_is, cria_is_name_of, is_name_without_tag};
    size_t n_matches = 0;
    for (size_t i = 0; i < CRIA_COUNT(tests) && n_matches == 0; i++)
        n_matches = count_matches(set, tests[i], name, out);
    if (n_matches == 1) return CRIA_OK;
    if (n_matches > 1)
        return cria_fail(err, CRIA_ERR_INVALID, "model '%.*s' could be any of %zu; /v1/models lists their whole names",
                         CRIA_STR_ARG(name), n_matches);
    return cria_fail(err, CRIA_ERR_NOT_FOUND, "model '%.*s' not found; /v1/models lists those that are served",
                     CRIA_STR_ARG(name));
}

static cria_status lock_if_found(model_set *set, cria_str name, model_entry **out, cria_error *err) {
    pthread_mutex_lock(&set->mutex);
    cria_status status = find(set, name, out, err);
    if (status != CRIA_OK) pthread_mutex_unlock(&set->mutex);
    return status;
}

static cria_status look_and_lock(model_set *set, cria_str name, model_entry **out, cria_error *err) {
    models_refresh(set, false, &(cria_error){0}); /* The name is what the caller must hear of. */
    return lock_if_found(set, name, out, err);
}

cria_status lock_and_find(model_set *set, cria_str name, model_entry **out, cria_error *err) {
    return lock_if_found(set, name, out, NULL) == CRIA_OK ? CRIA_OK : look_and_lock(set, name, out, err);
}

cria_status lock_and_find_to_load(model_set *set, cria_str name, model_entry **out, cria_error *err) {
    if (lock_if_found(set, name, out, NULL) == CRIA_OK) {
        if ((*out)->state == MODEL_LOADED) return CRIA_OK;
        pthread_mutex_unlock(&set->mutex);
    }
    return look_and_lock(set, name, out, err);
}

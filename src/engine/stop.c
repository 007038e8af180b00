#include "engine/stop.h"

#include "base/span.h"

static uint16_t match_next(const cria_stop *stop, uint16_t n_matched, char byte) {
    while (n_matched > 0 && stop->text.data[n_matched] != byte) n_matched = stop->fallback[n_matched - 1];
    return n_matched + (stop->text.data[n_matched] == byte);
}

cria_status cria_stops_init(cria_stops *stops, cria_str_span strings, cria_arena *arena, cria_error *err) {
    if (strings.len > CRIA_MAX_STOPS)
        return cria_fail(err, CRIA_ERR_LIMIT, "stop has %zu strings; the limit is %d", strings.len, CRIA_MAX_STOPS);
    *stops = (cria_stops){.data = cria_arena_alloc(arena, strings.len, sizeof *stops->data)};
    if (!stops->data) return cria_no_memory(err);
    for (size_t i = 0, total_bytes = 0; i < strings.len; i++) {
        cria_str text = strings.data[i];
        if (text.len == 0) continue;
        if (text.len > CRIA_MAX_STOP_BYTES)
            return cria_fail(err, CRIA_ERR_LIMIT, "stop has a string of %zu bytes; the limit is %d", text.len,
                             CRIA_MAX_STOP_BYTES);
        total_bytes += text.len;
        if (total_bytes > CRIA_MAX_STOPS_BYTES)
            return cria_fail(err, CRIA_ERR_LIMIT, "stop's strings add up to more than the limit of %d bytes",
                             CRIA_MAX_STOPS_BYTES);
        cria_stop *stop = &stops->data[stops->len++];
        stop->text = (cria_str){cria_arena_strdup(arena, text), text.len};
        stop->fallback = cria_arena_alloc(arena, text.len, sizeof *stop->fallback);
        if (!stop->text.data || !stop->fallback) return cria_no_memory(err);
        for (size_t at = 1; at < text.len; at++)
            stop->fallback[at] = match_next(stop, stop->fallback[at - 1], text.data[at]);
    }
    return CRIA_OK;
}

bool cria_stop_search_init(cria_stop_search *search, cria_stops stops, cria_arena *arena) {
    *search = (cria_stop_search){.n_matched = cria_arena_alloc(arena, stops.len, sizeof *search->n_matched)};
    return search->n_matched;
}

bool cria_stop_search_feed(cria_stop_search *search, cria_stops stops, cria_str piece) {
    for (size_t at = 0; at < piece.len && search->found.len == 0; at++) {
        size_t n_held = 0;
        for (size_t i = 0; i < stops.len; i++) {
            size_t n_matched = search->n_matched[i] = match_next(&stops.data[i], search->n_matched[i], piece.data[at]);
            if (n_matched == stops.data[i].text.len && n_matched > search->found.len)
                search->found = stops.data[i].text;
            n_held = cria_max(n_held, n_matched);
        }
        search->n_bytes++;
        search->n_safe_bytes = search->n_bytes - (search->found.len ? search->found.len : n_held);
    }
    return search->found.len > 0;
}

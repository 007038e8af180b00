#include "text/chat/readings.h"

#include "base/span.h"
#include "text/grammar/derive.h"
#include "text/grammar/settle.h"

void cria_readings_begin(cria_readings *readings, const cria_tool *tool) {
    readings->tool = tool;
    readings->has_schema = false;
    readings->n_followed = readings->out->arguments.len;
}

void cria_readings_settle(cria_readings *r) {
    if (r->n_rivals == 0) return;
    cria_transcript_add(r->out, CRIA_DELTA_ARGUMENTS, cria_buffer_view(&r->rivals[0].held));
    r->n_followed = r->out->arguments.len;
    for (; r->n_rivals; r->n_rivals--) cria_buffer_truncate(&r->rivals[r->n_rivals - 1].held, 0);
}

static void extend(cria_readings *r, cria_reading *reading, cria_str json) {
    cria_buffer_append(&reading->held, json);
    reading->rest = cria_rule_derive_text(r->rules, reading->rest, json);
    r->out->failed |= reading->held.failed || r->rules->error.status == CRIA_ERR_NO_MEMORY;
}

/* Drops the readings that break the schema, and those that can only go on as a preferred one does. If none is left,
 * because no grammar bound the model or the work ran out, the first stands. */
static void narrow(cria_readings *r) {
    size_t n_kept = 0;
    for (size_t i = 0; i < r->n_rivals; i++) {
        cria_reading reading = r->rivals[i];
        bool is_needed = reading.rest != CRIA_RULE_NOTHING;
        for (size_t k = 0; k < n_kept; k++) is_needed &= r->rivals[k].rest != reading.rest;
        if (!is_needed) continue;
        r->rivals[i] = r->rivals[n_kept];
        r->rivals[n_kept++] = reading;
    }
    for (n_kept = cria_max(n_kept, 1); r->n_rivals > n_kept; r->n_rivals--)
        cria_buffer_truncate(&r->rivals[r->n_rivals - 1].held, 0);
    if (r->n_rivals == 1) cria_readings_settle(r);
}

void cria_readings_add(cria_readings *r, cria_str json) {
    if (r->n_rivals == 0) {
        cria_transcript_add(r->out, CRIA_DELTA_ARGUMENTS, json);
        return;
    }
    for (size_t i = 0; i < r->n_rivals; i++) extend(r, &r->rivals[i], json);
    narrow(r);
}

/* Makes what has been passed on the only reading. False when memory runs out. */
static bool catch_up(cria_readings *r) {
    if (!r->rules && cria_rules_create(NULL, &r->rules, NULL) != CRIA_OK) return false;
    cria_rule *rest = &r->rivals[0].rest;
    if (!r->has_schema) {
        cria_schema_options options = {.relaxed = true, .is_quiet = true, .any_order = true};
        *rest = cria_rule_schema(r->rules, r->tool->parameters, options);
        if (cria_rules_settle(r->rules, *rest) != CRIA_RULE_NOTHING) *rest = CRIA_RULE_NOTHING;
        r->has_schema = true;
    }
    cria_str passed = cria_buffer_view(&r->out->arguments);
    *rest = cria_rule_derive_text(r->rules, *rest, cria_str_slice(passed, r->n_followed, passed.len));
    r->n_rivals = 1;
    return true;
}

void cria_readings_add_either(cria_readings *r, cria_str preferred, cria_str other) {
    if (r->n_rivals == 0 && !catch_up(r)) r->out->failed = true;
    for (size_t i = 0, n_earlier = r->n_rivals; i < n_earlier; i++) {
        if (r->n_rivals < CRIA_MAX_READINGS) {
            cria_reading *twin = &r->rivals[r->n_rivals++];
            twin->rest = r->rivals[i].rest;
            cria_buffer_append(&twin->held, cria_buffer_view(&r->rivals[i].held));
            extend(r, twin, other);
        }
        extend(r, &r->rivals[i], preferred);
    }
    narrow(r);
}

void cria_readings_deinit(cria_readings *readings) {
    for (size_t i = 0; i < CRIA_MAX_READINGS; i++) cria_buffer_deinit(&readings->rivals[i].held);
    cria_rules_destroy(readings->rules);
}

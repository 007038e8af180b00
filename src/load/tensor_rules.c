#include "load/tensor_rules.h"

#include "base/log.h"
#include "base/span.h"
#include "text/tokenizer/pattern.h"

/* A message shows at most this much of a rule. */
static int shown_len(cria_str text) {
    return (int)cria_min(text.len, 200);
}

static const char *matrix_name(const cria_node *node) {
    bool has_matrix = node->op == CRIA_OP_LINEAR || node->op == CRIA_OP_EXPERT_LINEAR || node->op == CRIA_OP_EMBED ||
                      node->op == CRIA_OP_EMBED_NGRAM;
    return has_matrix ? node->weight->name : NULL;
}

/* Sets the device of each node that matches and has none yet. */
static cria_status match_rule(cria_str rule, const cria_graph *graph, cria_str *wanted, bool *matches_any,
                              cria_error *err) {
    size_t start = rule.len;
    while (start > 0 && rule.data[start - 1] != '=') start--;
    if (start == 0 || start == rule.len)
        return cria_fail(err, CRIA_ERR_INVALID, "`tensor_rules`: \"%.*s\" is not of the form REGEX=DEVICE",
                         shown_len(rule), rule.data);
    cria_pattern pattern = {0};
    cria_search search = {0};
    cria_error why = {0};
    cria_status status = cria_pattern_init_regex(&pattern, cria_str_slice(rule, 0, start - 1), &why);
    for (size_t id = 1; status == CRIA_OK && id < graph->nodes.len; id++) {
        const char *name = matrix_name(&graph->nodes.data[id]);
        cria_match match = {0};
        if (name) status = cria_pattern_next(&pattern, &search, cria_str_of(name), &match, &why);
        if (match.found && !wanted[id].len) wanted[id] = cria_str_slice(rule, start, rule.len);
        *matches_any |= match.found;
    }
    cria_search_deinit(&search);
    cria_pattern_deinit(&pattern);
    if (status == CRIA_OK) return CRIA_OK;
    if (status == CRIA_ERR_NO_MEMORY) return cria_no_memory(err);
    return cria_fail(err, CRIA_ERR_INVALID, "`tensor_rules`: \"%.*s\": %s", shown_len(rule), rule.data, why.message);
}

/* `wanted` has an empty name for each node. */
static cria_status match_rules(cria_str_span rules, const cria_graph *graph, bool warns, cria_str *wanted,
                               cria_error *err) {
    for (const cria_str *rule = rules.data; rule && rule < rules.data + rules.len; rule++) {
        bool matches_any = false;
        CRIA_TRY(match_rule(*rule, graph, wanted, &matches_any, err));
        if (warns && !matches_any)
            cria_log(CRIA_LOG_WARNING, "`tensor_rules`: \"%.*s\" matches no matrix", shown_len(*rule), rule->data);
    }
    return CRIA_OK;
}

cria_status cria_tensor_rules_apply(cria_str_span rules, const cria_graph *graph, cria_placement *placement,
                                    cria_error *err) {
    if (rules.len == 0) return CRIA_OK;
    cria_str *wanted = cria_calloc(graph->nodes.len, sizeof *wanted);
    cria_status status = wanted ? match_rules(rules, graph, true, wanted, err) : cria_no_memory(err);
    for (uint32_t id = 1; status == CRIA_OK && id < graph->nodes.len; id++)
        if (cria_node_uses_experts(graph, &graph->nodes.data[id]) &&
            cria_str_is(wanted[id], placement->devices[CRIA_HOST].name))
            cria_placement_keep_experts(placement, graph, id);
    cria_free(wanted);
    return status;
}

/* A rule such as ffn_.*=CPU is meant for a layer's experts, so it is not refused for the layer's other matrices. */
static cria_status compare(const cria_graph *graph, const cria_placement *placement, const cria_str *wanted,
                           const uint32_t *devices, cria_error *err) {
    const char *taken_along = NULL, *left_behind = NULL;
    for (uint32_t id = 1; id < graph->nodes.len; id++) {
        const cria_node *node = &graph->nodes.data[id];
        const char *name = matrix_name(node), *place = placement->devices[devices[id]].name;
        if (!name || cria_str_is(wanted[id], place)) continue;
        bool keeps_experts = cria_placement_keeps_experts(placement, graph, id);
        if (!wanted[id].len) {
            if (!taken_along && keeps_experts && cria_node_uses_experts(graph, node)) taken_along = name;
        } else if (keeps_experts && cria_str_is(wanted[id], placement->devices[CRIA_HOST].name)) {
            if (!left_behind) left_behind = name;
        } else {
            return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                             "`tensor_rules` puts %s on %.*s, but it must be on %s: only a layer's experts, all "
                             "together, can leave it, and only for the CPU",
                             name, shown_len(wanted[id]), wanted[id].data, place);
        }
    }
    if (taken_along)
        cria_log(CRIA_LOG_WARNING, "`tensor_rules` keeps all of a layer's experts on the CPU or none, so also %s",
                 taken_along);
    if (left_behind)
        cria_log(CRIA_LOG_WARNING, "`tensor_rules` keeps only a layer's experts on the CPU, so not %s", left_behind);
    return CRIA_OK;
}

cria_status cria_tensor_rules_check(cria_str_span rules, const cria_graph *graph, const cria_placement *placement,
                                    cria_error *err) {
    if (rules.len == 0) return CRIA_OK;
    cria_str *wanted = cria_calloc(graph->nodes.len, sizeof *wanted);
    uint32_t *devices = cria_calloc(graph->nodes.len, sizeof *devices);
    cria_status status = wanted && devices ? match_rules(rules, graph, false, wanted, err) : cria_no_memory(err);
    if (status == CRIA_OK) {
        cria_placement_assign(placement, graph, devices);
        status = compare(graph, placement, wanted, devices, err);
    }
    cria_free(devices);
    cria_free(wanted);
    return status;
}

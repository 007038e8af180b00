#include "cli/commands/bench/bench_profile.h"

#include "base/json.h"
#include "base/span.h"
#include "base/status.h"
#include "cli/commands/bench/ceilings.h"

static double least_seconds(double amount, double rate) {
    return rate > 0 ? amount / rate : 0;
}

/* Null without a ceiling. */
static json_t *share_of(double least, double seconds, cli_ceilings limits) {
    return limits.bytes > 0 ? json_real(least / seconds) : json_null();
}

static json_t *describe_line(const cria_profile_line *line, double total_ms, cli_ceilings limits) {
    double seconds = line->ms / 1000, n_products = line->n_integer_products + line->n_float_products;
    double arithmetic_seconds = least_seconds(line->n_integer_products, limits.integer_products) +
                                least_seconds(line->n_float_products, limits.float_products);
    // clang-format off
    return json_pack("{s:s, s:f, s:f, s:f, s:o, s:f, s:o}",
        "operator", line->name,
        "ms", line->ms,
        "time_share", line->ms / total_ms,
        "gbs", line->n_bytes / 1e9 / seconds,
        "bandwidth_share", share_of(least_seconds(line->n_bytes, limits.bytes), seconds, limits),
        "gmacs", n_products / 1e9 / seconds,
        "arithmetic_share", share_of(arithmetic_seconds, seconds, limits));
    // clang-format on
}

cria_status cli_profile_describe(const cria_profile *profile, uint32_t n_threads, json_t *result, cria_error *err) {
    cli_ceilings limits = {0};
    bool is_on_cpu = cria_str_starts_with(cria_json_str(json_object_get(result, "cpu_info")), cria_str_of("CPU"));
    if (is_on_cpu) CRIA_TRY(cli_measure_ceilings(n_threads, &limits, err));
    double total_ms = 0;
    for (size_t i = 0; i < profile->n_lines; i++) total_ms += profile->lines[i].ms;
    json_t *lines = json_array();
    bool failed = false;
    for (size_t i = 0; i < profile->n_lines; i++)
        failed |= json_array_append_new(lines, describe_line(&profile->lines[i], total_ms, limits)) != 0;
    failed |= json_object_set_new(result, "profile", lines) != 0;
    return failed ? cria_no_memory(err) : CRIA_OK;
}

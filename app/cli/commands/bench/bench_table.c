#include "cli/commands/bench/bench_table.h"

#include "cli/terminal.h"

#include <stdio.h>

static long long integer_at(const json_t *result, const char *key) {
    return json_integer_value(json_object_get(result, key));
}

static double real_at(const json_t *result, const char *key) {
    return json_number_value(json_object_get(result, key));
}

static const char *text_at(const json_t *result, const char *key) {
    return cria_json_str(json_object_get(result, key)).data;
}

static void print_row(const json_t *result, bool with_heading) {
    if (with_heading)
        printf("| model            |    size |   params | device          |  -t |  -ub | cache     | -np |"
               "                 test |               t/s |   GB/s |\n"
               "| ---------------- | ------: | -------: | --------------- | --: | ---: | --------- | --: |"
               " -------------------: | ----------------: | -----: |\n");
    long long n_prompt = integer_at(result, "n_prompt"), n_gen = integer_at(result, "n_gen");
    char test[80], cache[32];
    int len = n_prompt ? sprintf(test, "pp%lld%s", n_prompt, n_gen ? "+" : "") : 0;
    if (n_gen) len += sprintf(test + len, "tg%lld", n_gen);
    if (integer_at(result, "n_depth")) sprintf(test + len, " @ d%lld", integer_at(result, "n_depth"));
    snprintf(cache, sizeof cache, "%s/%s", text_at(result, "type_k"), text_at(result, "type_v"));
    printf("| %-16s | %7s | %6.2f B | %-15s | %3lld | %4lld | %-9s | %3lld | %20s | %8.2f ± %6.2f | %6.1f |\n",
           text_at(result, "model_type"), cli_format_bytes(integer_at(result, "model_size")).text,
           (double)integer_at(result, "model_n_params") / 1e9, text_at(result, "cpu_info"),
           integer_at(result, "n_threads"), integer_at(result, "n_ubatch"), cache, integer_at(result, "n_parallel"),
           test, real_at(result, "avg_ts"), real_at(result, "stddev_ts"), real_at(result, "avg_gbs"));
}

static void print_share(const json_t *line, const char *key) {
    if (json_is_null(json_object_get(line, key)))
        printf(" %10s |", "");
    else
        printf(" %9.0f%% |", 100 * real_at(line, key));
}

static void print_profile(const json_t *lines) {
    printf("\n| operator                   |        ms |   time |   GB/s | of ceiling |  GMAC/s | of ceiling |\n"
           "| -------------------------- | --------: | -----: | -----: | ---------: | ------: | ---------: |\n");
    for (size_t i = 0; i < json_array_size(lines); i++) {
        const json_t *line = json_array_get(lines, i);
        printf("| %-26s | %9.1f | %5.1f%% | %6.1f |", text_at(line, "operator"), real_at(line, "ms"),
               100 * real_at(line, "time_share"), real_at(line, "gbs"));
        print_share(line, "bandwidth_share");
        printf(" %7.1f |", real_at(line, "gmacs"));
        print_share(line, "arithmetic_share");
        putchar('\n');
    }
    putchar('\n');
}

void cli_bench_print_table(const json_t *result, bool is_first) {
    const json_t *profile = json_object_get(result, "profile");
    print_row(result, is_first || profile);
    if (profile) print_profile(profile);
}

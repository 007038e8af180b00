/* Prints this CPU's read bandwidth and rates of multiplication, measured with all cores. */
#include "cli/commands/bench/ceilings.h"
#include "support/testing.h"

#include <stdio.h>

int main(void) {
    cli_ceilings limits;
    CHECK_OK(cli_measure_ceilings(0, &limits, &err));
    printf("{\"read_gbs\": %.1f, \"int8_gmacs\": %.0f, \"f32_gmacs\": %.0f}\n", limits.bytes / 1e9,
           limits.integer_products / 1e9, limits.float_products / 1e9);
    return 0;
}

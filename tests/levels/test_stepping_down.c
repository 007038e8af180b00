/* A level that gives wrong results is passed over, with a note. */
#include "backend/cpu/level.h"
#include "levels/emulated_amx.h"
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>

static char note[200];

static void keep_note(__attribute__((unused)) void *user, cria_log_level level, const char *line) {
    if (level == CRIA_LOG_WARNING) snprintf(note, sizeof note, "%s", line);
}

TEST(a_faulty_level_is_not_chosen) {
    cria_cpu_level level;
    unsetenv("CRIA_CPU");
    cria_log_set_callback(keep_note, NULL);
    CHECK_OK(cria_cpu_level_choose(&level, &err));
    CHECK(level == cria_level_amx && !note[0], "%s: %s", cria_cpu_level_name(level), note);
    emulated_amx_is_faulty = true;
    CHECK_OK(cria_cpu_level_choose(&level, &err));
    CHECK(level == cria_level_avx512_vnni && strstr(note, "amx"), "%s: %s", cria_cpu_level_name(level), note);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_faulty_level_is_not_chosen)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

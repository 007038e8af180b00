#include "support/driver.h"

#include "base/alloc.h"

static void keep_log_line(void *lines, __attribute__((unused)) cria_log_level level, const char *line) {
    json_array_append_new(lines, json_string(line));
}

static json_t *answer_to(const json_t *request, test_handler handle) {
    json_t *answer = json_pack("{s[]}", "logged");
    cria_log_set_callback(keep_log_line, json_object_get(answer, "logged"));
    cria_error err = {0};
    cria_status status = handle(request, answer, &err);
    json_object_update_new(answer,
                           json_pack("{si ss}", "status", status, "error", status == CRIA_OK ? "" : err.message));
    return answer;
}

static void starve(const json_t *request, test_handler handle) {
    uint64_t before = cria_alloc_count();
    json_t *fed = answer_to(request, handle);
    for (uint64_t n = cria_alloc_count() - before; n-- > 0;) {
        cria_alloc_fail_after(n);
        json_t *starved = answer_to(request, handle);
        cria_alloc_stop_failing();
        bool gave_up = json_integer_value(json_object_get(starved, "status")) == CRIA_ERR_NO_MEMORY;
        require(gave_up || json_equal(starved, fed), "a failed allocation changed the answer");
        json_decref(starved);
    }
    json_decref(fed);
}

void test_serve(test_handler handle) {
    json_t *request;
    while ((request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL))) {
        if (json_object_get(request, "starve")) starve(request, handle);
        json_t *answer = answer_to(request, handle);
        json_dumpf(answer, stdout, JSON_COMPACT);
        puts("");
        fflush(stdout);
        json_decref(answer);
        json_decref(request);
    }
}

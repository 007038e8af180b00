/* Jinja. The parts are a template and, optionally, its variables as JSON. */
#include "fuzz/fuzz.h"
#include "text/template/template.h"

static void render(const cria_template *template, json_t *variables) {
    cria_error err = {0};
    cria_rendering out = {0};
    if (fuzz_succeeded(cria_template_render(template, (cria_template_input){.variables = variables}, &out, &err), &err))
        REQUIRE(fuzz_is_utf8(cria_buffer_view(&out.text)) && out.is_quoted.len == out.text.len);
    cria_rendering_deinit(&out);
}

void fuzz_one(const cria_str parts[FUZZ_MAX_PARTS]) {
    static json_t *usual;
    if (!usual) REQUIRE(cria_json_read_file("variables.json", &usual, NULL) == CRIA_OK);

    cria_error err = {0};
    cria_template *template;
    if (!fuzz_succeeded(cria_template_create(parts[0], &template, &err), &err)) return;
    json_t *given;
    cria_json_parse(parts[1], &given, NULL);
    render(template, json_is_object(given) ? given : usual);
    json_decref(given);
    cria_template_destroy(template);
}

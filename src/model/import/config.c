/* Reading config.json, whose values are checked here and nowhere else. */
#include "model/import/importer.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

static const char *file_of(const cria_importer *im) {
    return im->config_file ? im->config_file : "config.json";
}

static const json_t *follow_path(const json_t *object, const char *path) {
    for (const char *dot; (dot = strchr(path, '.')); path = dot + 1)
        object = json_object_getn(object, path, (size_t)(dot - path));
    return json_object_get(object, path);
}

json_t *cria_import_json(cria_importer *im, const char *subfolder, const char *name, bool required) {
    const char *path =
        cria_arena_printf(&im->out->arena, "%s/%s%s%s", im->folder, subfolder, *subfolder ? "/" : "", name);
    json_t *value = NULL;
    if (!path)
        cria_import_fail(im, CRIA_ERR_NO_MEMORY, "out of memory");
    else if (!cria_import_failed(im) && (required || cria_path_exists(path)))
        im->error.status = cria_json_read_file(path, &value, &im->error);
    return value;
}

static const json_t *find_even_if_null(const cria_importer *im, const char *key) {
    const json_t *value = json_object_get(im->rope, key);
    for (const cria_config_alias *alias = im->aliases; !value && alias && alias->key; alias++)
        if (strcmp(alias->key, key) == 0) value = follow_path(im->config, alias->spelling);
    return value ? value : follow_path(im->config, key);
}

const json_t *cria_config_find(const cria_importer *im, const char *key) {
    const json_t *value = find_even_if_null(im, key);
    return json_is_null(value) ? NULL : value;
}

/* False if there is no value. An explicit null overrides the key's default, as it does in transformers. */
static bool read_number(cria_importer *im, const char *key, const json_t *value, double *out) {
    if (!value) {
        const double *by_default = cria_architecture_default(im->architecture, key);
        if (by_default) *out = *by_default;
        return by_default != NULL;
    }
    if (json_is_null(value)) return false;
    *out = json_is_boolean(value) ? json_is_true(value) : json_number_value(value);
    if ((json_is_number(value) || json_is_boolean(value)) && *out >= 0 && *out <= FLT_MAX) return true;
    cria_import_fail(im, CRIA_ERR_CORRUPT, "%s: %s must be a number that is not negative", file_of(im), key);
    return false;
}

static void require(cria_importer *im, const char *key) {
    double unused;
    if (im->partial && !im->partial->is_in_table) return;
    if (!read_number(im, key, find_even_if_null(im, key), &unused))
        cria_import_fail(im, CRIA_ERR_CORRUPT, "%s lacks %s", file_of(im), key);
}

double cria_config_real_or(cria_importer *im, const char *key, double fallback) {
    double value;
    return read_number(im, key, find_even_if_null(im, key), &value) ? value : fallback;
}

double cria_config_real(cria_importer *im, const char *key) {
    require(im, key);
    return cria_config_real_or(im, key, 1);
}

static size_t read_count(cria_importer *im, const char *key, const json_t *given, size_t fallback) {
    double value;
    int least = fallback > 0;
    if (!read_number(im, key, given, &value)) return fallback;
    if (value >= least && value <= CRIA_MAX_COUNT && value == floor(value)) return (size_t)value;
    cria_import_fail(im, CRIA_ERR_CORRUPT, "%s: %s is %.15g, but must be a whole number from %d to %d", file_of(im),
                     key, value, least, CRIA_MAX_COUNT);
    return fallback;
}

size_t cria_config_count_or(cria_importer *im, const char *key, size_t fallback) {
    return read_count(im, key, find_even_if_null(im, key), fallback);
}

size_t cria_config_count(cria_importer *im, const char *key) {
    require(im, key);
    return cria_config_count_or(im, key, 1);
}

bool cria_config_flag_or(cria_importer *im, const char *key, bool fallback) {
    return cria_config_real_or(im, key, fallback) != 0;
}

/* A list may stop after the layers, before the blocks that only a drafter runs. */
static const json_t *find_for_layer(cria_importer *im, const char *key, size_t layer) {
    const json_t *value = find_even_if_null(im, key);
    if (!json_is_array(value)) return value;
    size_t n_layers = cria_config_count(im, "num_hidden_layers");
    if (json_array_size(value) < n_layers)
        cria_import_fail(im, CRIA_ERR_CORRUPT, "config.json: %s must list %zu layers", key, n_layers);
    return json_array_get(value, layer);
}

double cria_config_layer_real_or(cria_importer *im, const char *key, size_t layer, double fallback) {
    double value;
    return read_number(im, key, find_for_layer(im, key, layer), &value) ? value : fallback;
}

size_t cria_config_layer_count_or(cria_importer *im, const char *key, size_t layer, size_t fallback) {
    return read_count(im, key, find_for_layer(im, key, layer), fallback);
}

bool cria_config_lists_layer(cria_importer *im, const char *key, size_t layer, const char *word) {
    return cria_str_is(cria_json_str(find_for_layer(im, key, layer)), word);
}

static bool is_one_of(cria_str word, const char *choices) {
    while (*choices) {
        size_t len = strcspn(choices, "|");
        if (cria_str_equal(word, (cria_str){choices, len})) return true;
        choices += len + (choices[len] == '|');
    }
    return false;
}

void cria_config_expect(cria_importer *im, const char *key, const char *supported) {
    const json_t *value = cria_config_find(im, key);
    if (!value) return;
    char number[32];
    snprintf(number, sizeof number, "%g", json_number_value(value));
    char *comma = strchr(number, ','); /* The decimal point, in many locales. */
    if (comma) *comma = '.';
    cria_str word = json_is_string(value)    ? cria_json_str(value)
                    : json_is_number(value)  ? cria_str_of(number)
                    : json_is_boolean(value) ? cria_str_of(json_is_true(value) ? "true" : "false")
                                             : cria_str_of("a list or an object");
    if (!is_one_of(word, supported))
        cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "%s: %s is %.*s, but cria's %s supports only %s", file_of(im), key,
                         CRIA_STR_ARG(word), im->architecture->name, *supported ? supported : "null");
}

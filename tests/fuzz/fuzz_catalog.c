/* The lists of models on a machine. The parts are a name to find, a manifest of Ollama's, its one layer, a tree of the
 * hub's cache, and the names of two files in its snapshot. */
#include "fuzz/fuzz.h"

#include "hub/cache.h"
#include "hub/catalog.h"

#include <stdlib.h>

#define COMMIT "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
#define REPOSITORY "input/hub/models--a--b"

static void write_anywhere(const char *path, cria_str content) {
    REQUIRE(cria_path_prepare(path, NULL) == CRIA_OK);
    fuzz_write_file(path, content);
}

static void write_in_snapshot(cria_str name, cria_str content) {
    if (name.len < NAME_MAX && cria_is_safe_file_name(name) && !fuzz_has(name, '/'))
        write_anywhere(cria_path_printf(REPOSITORY "/snapshots/" COMMIT "/%.*s", CRIA_STR_ARG(name)).text, content);
}

static void check(const cria_catalog *catalog, const char *name) {
    const cria_listed_model *found;
    cria_error err;
    fuzz_succeeded(cria_catalog_find(catalog, name, &found, &err), &err);
    for (size_t i = 0; i < catalog->models.len; i++) {
        const cria_listed_model *model = &catalog->models.data[i];
        REQUIRE(fuzz_is_utf8(cria_str_of(model->name)) && (model->problem || cria_path_exists(model->path)));
        REQUIRE(cria_catalog_find(catalog, model->name, &found, &err) == CRIA_OK);
    }
}

void fuzz_one(const cria_str parts[FUZZ_MAX_PARTS]) {
    REQUIRE(setenv("OLLAMA_MODELS", "input/ollama", true) == 0 && setenv("HF_HUB_CACHE", "input/hub", true) == 0);
    write_anywhere("input/ollama/manifests/host/owner/model/tag", parts[1]);
    write_anywhere(cria_path_printf("input/ollama/blobs/sha256-%064d", 0).text, parts[2]);
    write_anywhere(REPOSITORY "/refs/main", cria_str_of(COMMIT));
    write_anywhere(REPOSITORY "/trees/" COMMIT ".json", parts[3]);
    for (size_t i = 4; i <= 5; i++) write_in_snapshot(parts[i], parts[2]);

    cria_catalog catalog = {0};
    cria_error err;
    char *name = cria_strdup(parts[0]);
    REQUIRE(name && cria_catalog_scan(&catalog, &err) == CRIA_OK);
    check(&catalog, name);
    cria_free(name);
    cria_catalog_deinit(&catalog);
    for (size_t i = 4; i <= 5; i++) write_in_snapshot(parts[i], cria_str_of(""));
}

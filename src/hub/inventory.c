#include "hub/inventory.h"

#include "base/file.h"
#include "base/map.h"
#include "base/span.h"
#include "base/utf8.h"
#include "format/gguf.h"
#include "format/mix.h"
#include "hub/choice.h"
#include "hub/gguf_roles.h"
#include "hub/listed.h"
#include "load/kept.h"

#include <fnmatch.h>
#include <strings.h>

enum { MAX_DEPTH = 32, SMALL_BYTES = 1 << 20 };

static const char UNFINISHED[] = "its download is unfinished; 'cria pull' continues it";

typedef struct {
    cria_inventory *inventory;
    cria_catalog *catalog;
    cria_revision main; /* What -hf would use. */
    cria_revision all;  /* The files of every snapshot, and those that `main` lists. */
    cria_gguf_roles roles;
    cria_map models; /* From the name of a GGUF file, or of a part, to its model's index. */
    cria_arena arena;
} survey;

static bool is_named(const cria_walked *entry, const char *pattern) {
    return !entry->is_folder && fnmatch(pattern, entry->name, 0) == 0;
}

/* As cria and huggingface_hub name one, or as llama.cpp does. */
static bool is_partial_blob(const cria_walked *entry) {
    return is_named(entry, "blobs/*.incomplete") || is_named(entry, "blobs/*.downloadInProgress");
}

/* The FILE of snapshots/COMMIT/FILE, or NULL. */
static const char *file_of(const cria_walked *entry) {
    if (!is_named(entry, "snapshots/*/*")) return NULL;
    const char *file = strchr(strchr(entry->name, '/') + 1, '/') + 1;
    bool is_text = cria_is_safe_file_name(cria_str_of(file)) && cria_utf8_valid_len(cria_str_of(file)) == strlen(file);
    return is_text ? file : NULL;
}

static cria_status gather_files(survey *s, cria_error *err) {
    CRIA_TRY(cria_revision_load(&s->inventory->repository, &s->main, err));
    s->all.files = json_is_object(s->main.files) ? cria_json_copy_object(s->main.files) : json_object();
    if (!s->all.files) return cria_no_memory(err);
    for (size_t i = 0; i < s->inventory->walk.entries.len; i++) {
        const cria_walked *entry = &s->inventory->walk.entries.data[i];
        const char *file = file_of(entry);
        if (file && !json_object_get(s->all.files, file) &&
            json_object_set_new(s->all.files, file, json_pack("{sI}", "size", (json_int_t)entry->content.st_size)))
            return cria_no_memory(err);
    }
    s->roles = cria_gguf_roles_of(s->all.files);
    return CRIA_OK;
}

/* ---- Snapshots ---- */

/* The path of a file in it, or of itself for "". NULL if there is no such file. */
static const char *path_in(const survey *s, const cria_revision *snapshot, const char *file) {
    if (!file) return NULL;
    cria_path path = cria_snapshot_path(&s->inventory->repository, snapshot, file);
    return cria_path_exists(path.text) ? cria_catalog_keep(s->catalog, "%s", path.text) : NULL;
}

static bool holds(const survey *s, const cria_revision *snapshot, const char *file) {
    return file && cria_path_exists(cria_snapshot_path(&s->inventory->repository, snapshot, file).text);
}

static bool holds_folder(const survey *s, const cria_revision *snapshot) {
    if (holds(s, snapshot, CRIA_HUB_WEIGHTS)) return true;
    json_t *index = NULL, *shard;
    cria_path path = cria_snapshot_path(&s->inventory->repository, snapshot, CRIA_HUB_WEIGHT_INDEX);
    bool is_whole = cria_json_read_file(path.text, &index, NULL) == CRIA_OK;
    const char *tensor, *checked = "";
    json_object_foreach(json_object_get(index, "weight_map"), tensor, shard) {
        const char *file = cria_json_str(shard).data;
        is_whole = is_whole && (strcmp(file, checked) == 0 || holds(s, snapshot, file));
        checked = file;
    }
    json_decref(index);
    return is_whole;
}

/* `gguf` is a first part, or NULL for the folder. */
static bool holds_model(survey *s, const cria_revision *snapshot, const char *gguf) {
    if (!gguf) return holds_folder(s, snapshot);
    bool is_whole = holds(s, snapshot, gguf);
    for (uint32_t number = 2; is_whole && number <= cria_gguf_part_of(gguf).count; number++)
        is_whole = holds(s, snapshot, cria_gguf_part_path(&s->arena, gguf, number));
    return is_whole;
}

/* The main one if it has the model, or else the newest that does. False if none does. */
static bool find_snapshot(survey *s, const char *gguf, cria_revision *out) {
    *out = s->main;
    if (out->commit[0] && holds_model(s, out, gguf)) return true;
    const cria_walked *newest = NULL;
    for (size_t i = 0; i < s->inventory->walk.entries.len; i++) {
        const cria_walked *entry = &s->inventory->walk.entries.data[i];
        if (!entry->is_folder || fnmatch("snapshots/*", entry->name, FNM_PATHNAME) != 0) continue;
        cria_revision snapshot = {0};
        snprintf(snapshot.commit, sizeof snapshot.commit, "%s", basename(entry->name));
        if ((newest && newest->content.st_mtime >= entry->content.st_mtime) || !holds_model(s, &snapshot, gguf))
            continue;
        newest = entry;
        *out = snapshot;
    }
    return newest != NULL;
}

/* ---- Models ---- */

static cria_status add_model(survey *s, const char *label, cria_listed_model model, cria_error *err) {
    const cria_repository *repository = &s->inventory->repository;
    model.name = cria_catalog_keep(s->catalog, "%s%s%s", repository->name, *label ? ":" : "", label);
    model.origin = CRIA_FROM_HUB;
    if (!model.path) model.path = cria_catalog_keep(s->catalog, "%s", repository->folder.text);
    return cria_catalog_append(s->catalog, model, err);
}

/* The shortest with which -hf takes this file: the last word of its name, or else more. */
static cria_path label_of(const survey *s, const char *gguf) {
    cria_str word = cria_gguf_label_of(gguf);
    const char *const starts[] = {word.data, gguf}, *end = word.data + word.len;
    for (size_t i = 0; i < CRIA_COUNT(starts); i++) {
        cria_path label = cria_path_printf("%.*s", (int)(end - starts[i]), starts[i]);
        const char *chosen = NULL;
        cria_hub_choose(&s->inventory->repository, &s->all, label.text, (cria_hub_options){0}, &chosen, NULL);
        if (label.text[0] && chosen && strcmp(chosen, gguf) == 0) return label;
    }
    return cria_path_printf("%s", gguf);
}

static cria_status add_gguf(survey *s, const char *gguf, cria_error *err) {
    cria_path label = label_of(s, gguf);
    cria_listed_model model = {.problem = UNFINISHED};
    cria_revision snapshot;
    if (find_snapshot(s, gguf, &snapshot))
        model = (cria_listed_model){.path = path_in(s, &snapshot, gguf),
                                    .projector = path_in(s, &snapshot, cria_hub_choose_projector(&s->all, gguf)),
                                    .drafter = path_in(s, &snapshot, cria_hub_choose_drafter(&s->all, label.text))};
    uint32_t index = (uint32_t)s->catalog->models.len;
    for (uint32_t number = 1; number <= cria_gguf_part_of(gguf).count; number++) {
        const char *part = number == 1 ? gguf : cria_gguf_part_path(&s->arena, gguf, number);
        if (!part || !cria_map_put(&s->models, cria_str_of(part), index)) return cria_no_memory(err);
    }
    return add_model(s, label.text, model, err);
}

/* Another program may have taken the weights without a file that nothing would miss, such as the chat template. */
static bool lacks_a_setting(const survey *s, const cria_revision *snapshot) {
    const char *name;
    const json_t *entry;
    json_object_foreach(snapshot->files, name, entry) {
        if (cria_hub_is_setting(name) && !holds(s, snapshot, name)) return true;
    }
    return false;
}

static cria_status add_folder(survey *s, bool is_downloading, cria_error *err) {
    s->inventory->folder = (uint32_t)s->catalog->models.len;
    cria_revision snapshot;
    if (!find_snapshot(s, NULL, &snapshot)) {
        bool has_begun = is_downloading || holds(s, &s->main, CRIA_HUB_WEIGHT_INDEX);
        const char *problem = has_begun ? UNFINISHED : "it has neither GGUF nor safetensors weights of a model";
        return add_model(s, "", (cria_listed_model){.problem = problem}, err);
    }
    return add_model(s, "",
                     (cria_listed_model){.path = path_in(s, &snapshot, ""),
                                         .drafter = path_in(s, &snapshot, cria_hub_choose_drafter(&s->all, "")),
                                         .problem = lacks_a_setting(s, &snapshot) ? UNFINISHED : NULL},
                     err);
}

static bool is_taken(const survey *s, const char *label) {
    cria_path name = cria_path_printf("%s:%s", s->inventory->repository.name, label);
    for (size_t i = s->inventory->first; i < s->catalog->models.len; i++)
        if (strcasecmp(name.text, s->catalog->models.data[i].name) == 0) return true;
    return false;
}

static cria_status add_kept(survey *s, const cria_walked *file, uint32_t *owner, cria_error *err) {
    cria_path mix = cria_path_printf("%.*s", (int)strcspn(basename(file->name), "."), basename(file->name));
    if (s->inventory->folder == CRIA_NOBODY || cria_mix_check(mix.text, NULL) != CRIA_OK) return CRIA_OK;
    cria_listed_model model = s->catalog->models.data[s->inventory->folder];
    model.quant = cria_catalog_keep(s->catalog, "%s", mix.text);
    *owner = (uint32_t)s->catalog->models.len;
    return add_model(s, is_taken(s, mix.text) ? cria_path_printf("safetensors-%s", mix.text).text : mix.text, model,
                     err);
}

/* Where all files look like drafters, as those of a model called Assistant do, -hf takes them as models. */
static cria_gguf_role role_of_models(const survey *s) {
    const char *chosen = NULL;
    cria_hub_choose(&s->inventory->repository, &s->all, "", (cria_hub_options){0}, &chosen, NULL);
    return chosen ? cria_gguf_role_of(s->roles, chosen) : CRIA_GGUF_MODEL;
}

static cria_status add_downloaded(survey *s, cria_error *err) {
    const cria_walk *walk = &s->inventory->walk;
    cria_gguf_role role = role_of_models(s);
    bool has_others = false, is_downloading = false;
    for (size_t i = 0; i < walk->entries.len; i++) {
        const cria_walked *entry = &walk->entries.data[i];
        const char *file = file_of(entry);
        is_downloading |= is_partial_blob(entry);
        if (!file || cria_map_get(&s->models, cria_str_of(file)) != CRIA_MAP_ABSENT) continue;
        if (cria_gguf_role_of(s->roles, file) == role) CRIA_TRY(add_gguf(s, file, err));
        has_others |=
            is_named(entry, "*.safetensors") || (!is_named(entry, "*.gguf") && entry->content.st_size >= SMALL_BYTES);
    }
    return has_others || s->models.len == 0 ? add_folder(s, is_downloading, err) : CRIA_OK;
}

/* ---- Files ---- */

static cria_status assign_files(survey *s, cria_error *err) {
    cria_inventory *inventory = s->inventory;
    bool is_all_unfinished = s->models.len == 0 && s->catalog->models.data[inventory->folder].problem == UNFINISHED;
    uint32_t unfinished = is_all_unfinished ? inventory->folder : CRIA_NOBODY;
    for (size_t i = 0; i < inventory->walk.entries.len; i++) {
        const cria_walked *entry = &inventory->walk.entries.data[i];
        uint32_t *owner = &inventory->owners[i];
        *owner = CRIA_NOBODY;
        if (file_of(entry) && is_named(entry, "*.gguf")) {
            *owner = cria_map_get(&s->models, cria_str_of(file_of(entry)));
        } else if (file_of(entry)) {
            *owner = inventory->folder;
        } else if (is_named(entry, CRIA_KEPT_FOLDER "/*.gguf")) {
            CRIA_TRY(add_kept(s, entry, owner, err));
        } else if (is_partial_blob(entry)) {
            if (unfinished == CRIA_NOBODY) {
                unfinished = (uint32_t)s->catalog->models.len;
                CRIA_TRY(add_model(s, "unfinished", (cria_listed_model){.problem = UNFINISHED}, err));
            }
            *owner = unfinished;
        }
    }
    return CRIA_OK;
}

/* What all links to one file have in common. */
static cria_str identity_of(survey *s, const cria_walked *entry) {
    const uint64_t numbers[] = {entry->content.st_dev, entry->content.st_ino};
    return (cria_str){cria_arena_copy(&s->arena, numbers, 1, sizeof numbers), sizeof numbers};
}

static bool has_content(const cria_walked *entry) {
    return S_ISREG(entry->content.st_mode) && fnmatch("refs/*", entry->name, 0) != 0 &&
           fnmatch("trees/*", entry->name, 0) != 0;
}

/* A blob is the model's whose files alone link to it. Each content counts once, and the repository's own count
 * towards its first model, so that the sizes add up to what the disk holds. Snapshots sort after blobs. */
static cria_status assign_blobs(survey *s, cria_map *users, cria_error *err) {
    cria_inventory *inventory = s->inventory;
    for (size_t i = inventory->walk.entries.len; i-- > 0;) {
        const cria_walked *entry = &inventory->walk.entries.data[i];
        if (!has_content(entry)) continue;
        cria_str identity = identity_of(s, entry);
        if (!identity.data) return cria_no_memory(err);
        uint32_t user = cria_map_get(users, identity), *owner = &inventory->owners[i];
        bool is_first = user == CRIA_MAP_ABSENT;
        if (is_first) {
            uint32_t payer = *owner == CRIA_NOBODY ? inventory->first : *owner;
            cria_listed_count(&s->catalog->models.data[payer], &entry->content);
        } else if (is_named(entry, "blobs/*")) {
            *owner = user;
        }
        bool is_only_user = *owner != CRIA_NOBODY && (is_first || user == *owner);
        if (!cria_map_put(users, identity, is_only_user ? *owner : CRIA_SEVERAL)) return cria_no_memory(err);
    }
    return CRIA_OK;
}

cria_status cria_inventory_init(cria_inventory *inventory, cria_str name, cria_catalog *catalog, cria_error *err) {
    *inventory = (cria_inventory){.first = (uint32_t)catalog->models.len, .folder = CRIA_NOBODY};
    CRIA_TRY(cria_repository_init_cached(&inventory->repository, name, err));
    CRIA_TRY(cria_walk_init(&inventory->walk, inventory->repository.folder.text, MAX_DEPTH, err));
    if (inventory->walk.entries.len == 0) return CRIA_OK;
    inventory->owners = cria_calloc(inventory->walk.entries.len, sizeof *inventory->owners);
    survey s = {.inventory = inventory, .catalog = catalog};
    cria_map users = {0};
    cria_status status = inventory->owners ? gather_files(&s, err) : cria_no_memory(err);
    if (status == CRIA_OK) status = add_downloaded(&s, err);
    if (status == CRIA_OK) status = assign_files(&s, err);
    if (status == CRIA_OK) status = assign_blobs(&s, &users, err);
    for (size_t i = inventory->first; status == CRIA_OK && i < catalog->models.len; i++)
        cria_listed_take_digest(&catalog->models.data[i]);
    cria_map_deinit(&users);
    cria_map_deinit(&s.models);
    cria_arena_deinit(&s.arena);
    json_decref(s.main.files);
    json_decref(s.all.files);
    return status;
}

void cria_inventory_deinit(cria_inventory *inventory) {
    cria_walk_deinit(&inventory->walk);
    cria_free(inventory->owners);
}

/* ---- The whole cache ---- */

static cria_status list_repository(cria_catalog *catalog, const char *folder, cria_error *err) {
    if (fnmatch("models--*", folder, 0) != 0) return CRIA_OK;
    const char *owner = folder + strlen("models--"), *dashes = strstr(owner, "--");
    cria_path name =
        dashes ? cria_path_printf("%.*s/%s", (int)(dashes - owner), owner, dashes + 2) : cria_path_printf("%s", owner);
    cria_inventory inventory;
    cria_error cause = {0};
    cria_status status = cria_inventory_init(&inventory, cria_str_of(name.text), catalog, &cause);
    cria_inventory_deinit(&inventory);
    return cria_catalog_pass_over(catalog, status, &cause, err);
}

cria_status cria_hub_list(cria_catalog *catalog, cria_error *err) {
    cria_walk walk;
    cria_error cause = {0};
    cria_status status =
        cria_catalog_pass_over(catalog, cria_walk_init(&walk, cria_hub_root().text, 1, &cause), &cause, err);
    for (size_t i = 0; status == CRIA_OK && i < walk.entries.len; i++)
        status = list_repository(catalog, walk.entries.data[i].name, err);
    cria_walk_deinit(&walk);
    return status;
}

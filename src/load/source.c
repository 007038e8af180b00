#include "load/source.h"

#include "base/json.h"
#include "base/span.h"
#include "base/utf8.h"
#include "format/mix.h"
#include "load/kept.h"
#include "load/overrides.h"
#include "model/model.h"
#include "model/ollama/ollama.h"
#include "text/tokenizer/tokenizer.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- The model's name ---- */

static void set_name(cria_source *source, cria_str name) {
    name.len = cria_min(name.len, sizeof source->name - 1);
    snprintf(source->name, sizeof source->name, "%.*s", (int)cria_utf8_valid_len(name), name.data);
    cria_make_one_line(source->name);
}

static cria_str after_last(cria_str text, cria_str separator) {
    for (size_t at; (at = cria_str_find(text, separator)) != SIZE_MAX;)
        text = cria_str_slice(text, at + separator.len, text.len);
    return text;
}

/* The hub's cache keeps a model in models--OWNER--NAME/snapshots/COMMIT. */
static void name_after_folder(cria_source *source, const char *folder) {
    char resolved[PATH_MAX];
    cria_str path = cria_str_of(realpath(folder, resolved) ? resolved : folder);
    size_t snapshots = cria_str_find(path, cria_str_of("/snapshots/"));
    bool is_cached = snapshots != SIZE_MAX && cria_str_find(path, cria_str_of("/models--")) < snapshots;
    set_name(source, is_cached ? after_last(cria_str_slice(path, 0, snapshots), cria_str_of("--"))
                               : after_last(path, cria_str_of("/")));
}

/* ---- Folders ---- */

static cria_status copy_sampling_defaults(const json_t *config, cria_metadata *metadata, cria_error *err) {
    static const struct {
        const char *stored, *key;
        bool is_count;
    } settings[] = {
        {"temperature", "general.sampling.temp", false},
        {"top_k", "general.sampling.top_k", true},
        {"top_p", "general.sampling.top_p", false},
        {"min_p", "general.sampling.min_p", false},
        {"repetition_penalty", "general.sampling.penalty_repeat", false},
    };
    for (size_t i = 0; i < CRIA_COUNT(settings); i++) {
        const json_t *given = json_object_get(config, settings[i].stored);
        if (!given || json_is_null(given)) continue;
        double value = json_number_value(given);
        if (!json_is_number(given) || value < INT32_MIN || value > INT32_MAX)
            return cria_fail(err, CRIA_ERR_CORRUPT, "generation_config.json: %s must be a number", settings[i].stored);
        cria_meta_entry count = {settings[i].key, CRIA_META_I32, .len = 1, .data = &(int32_t){(int32_t)value}};
        if (settings[i].is_count)
            cria_metadata_set(metadata, count);
        else
            cria_metadata_set_f32(metadata, settings[i].key, (float)value);
    }
    return CRIA_OK;
}

static cria_status import_sampling_defaults(const char *folder, cria_checkpoint *out, cria_error *err) {
    const char *path = cria_arena_printf(&out->arena, "%s/generation_config.json", folder);
    if (!path) return cria_no_memory(err);
    if (!cria_path_exists(path)) return CRIA_OK;
    json_t *config;
    CRIA_TRY(cria_json_read_file(path, &config, err));
    cria_status status = copy_sampling_defaults(config, &out->metadata, err);
    json_decref(config);
    return status;
}

static cria_status refuse_adapter(const char *folder, cria_arena *arena, cria_error *err) {
    const char *of_adapter = cria_arena_printf(arena, "%s/adapter_config.json", folder);
    const char *of_model = cria_arena_printf(arena, "%s/config.json", folder);
    if (!of_adapter || !of_model) return cria_no_memory(err);
    if (!cria_path_exists(of_adapter) || cria_path_exists(of_model)) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID, "this folder is an adapter; name it with `adapters`, beside its model");
}

static cria_status open_folder(cria_source *source, const char *folder, bool vocab_only, cria_error *err) {
    cria_checkpoint *out = &source->translated;
    source->checkpoint = out;
    name_after_folder(source, folder);
    if (vocab_only) {
        CRIA_TRY(cria_tokenizer_import(folder, 0, &out->metadata, err));
    } else {
        CRIA_TRY(refuse_adapter(folder, &out->arena, err));
        CRIA_TRY(cria_checkpoint_open_safetensors(&source->stored, folder, err));
        CRIA_TRY(cria_model_import(folder, source->name, &source->stored, out, err));
    }
    cria_metadata_set_string(&out->metadata, "general.name", cria_str_of(source->name));
    CRIA_TRY(import_sampling_defaults(folder, out, err));
    return out->metadata.failed ? cria_no_memory(err) : CRIA_OK;
}

/* ---- Overrides ---- */

static cria_str architecture_of(const cria_source *source) {
    cria_str name = CRIA_STR("");
    cria_metadata_string(&source->checkpoint->metadata, "general.architecture", &name, NULL);
    return name;
}

const char *cria_source_setting_of(const cria_source *source, const char *key) {
    cria_str name = architecture_of(source);
    return cria_str_starts_with(cria_str_of(key), name) && key[name.len] == '.' ? key + name.len : "";
}

static cria_status apply_overrides(cria_source *source, cria_error *err) {
    if (source->overrides.failed) return cria_no_memory(err);
    if (source->overrides.entries.len == 0) return CRIA_OK;
    CRIA_TRY(cria_overrides_apply(&source->overrides, source->checkpoint, &source->overridden, err));
    source->checkpoint = &source->overridden;
    cria_str name = {0};
    CRIA_TRY(cria_metadata_string(&source->overridden.metadata, "general.name", &name, err));
    if (name.data) set_name(source, name);
    return CRIA_OK;
}

cria_status cria_source_follow_rope(cria_source *source, const cria_source *model, cria_error *err) {
    cria_str own = architecture_of(source), models = architecture_of(model);
    /* As in "gemma4-assistant". */
    if (!cria_str_starts_with(own, models) || (own.len > models.len && own.data[models.len] != '-')) return CRIA_OK;
    for (size_t i = 0; i < model->overrides.entries.len; i++) {
        cria_meta_entry entry = model->overrides.entries.data[i];
        const char *key = cria_source_setting_of(model, entry.key);
        if (!cria_str_starts_with(cria_str_of(key), cria_str_of(".rope."))) continue;
        entry.key = cria_arena_printf(&source->overrides.arena, "%.*s%s", CRIA_STR_ARG(own), key);
        if (!entry.key) return cria_no_memory(err);
        cria_metadata_set(&source->overrides, entry);
    }
    return apply_overrides(source, err);
}

/* ---- Either kind ---- */

static cria_status open_file(cria_source *source, const char *path, bool as_stored, cria_error *err) {
    source->checkpoint = &source->stored;
    CRIA_TRY(cria_checkpoint_open_gguf(&source->stored, path, err));
    if (!as_stored) {
        CRIA_TRY(cria_set_ollama_tower_aside(&source->stored, &source->inner_tower, err));
        CRIA_TRY(cria_mend_ollama_file(&source->stored, err));
    }
    cria_str name = after_last(cria_str_of(path), cria_str_of("/"));
    CRIA_TRY(cria_metadata_string(&source->stored.metadata, "general.name", &name, err));
    set_name(source, name);
    return CRIA_OK;
}

cria_status cria_source_open(cria_source *source, const char *path, cria_source_options options, cria_error *err) {
    if (options.quant) CRIA_TRY(cria_mix_check(options.quant, err));
    CRIA_TRY(cria_path_is_folder(path) ? open_folder(source, path, options.vocab_only, err)
                                       : open_file(source, path, options.as_stored, err));
    if (options.quant && !options.vocab_only) {
        CRIA_TRY(cria_checkpoint_quantise(&source->quantised, source->checkpoint, options.quant, err));
        if (source->checkpoint == &source->translated) CRIA_TRY(cria_kept_apply(source, path, options.quant, err));
        source->checkpoint = &source->quantised;
    }
    CRIA_TRY(cria_overrides_parse(options.overrides, architecture_of(source), &source->overrides, err));
    return apply_overrides(source, err);
}

void cria_source_close(cria_source *source) {
    cria_metadata_deinit(&source->overrides);
    cria_checkpoint_close(&source->overridden);
    cria_checkpoint_close(&source->quantised);
    cria_checkpoint_close(&source->kept);
    cria_checkpoint_close(&source->translated);
    cria_checkpoint_close(&source->inner_tower);
    cria_checkpoint_close(&source->stored);
    *source = (cria_source){0};
}

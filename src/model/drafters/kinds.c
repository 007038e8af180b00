/* Telling from a file which kind of drafter it holds, if any, and building that. */
#include "model/drafters/kinds.h"

#include "model/drafters/kit.h"

/* The first with a name serves GGUF files. */
static const cria_drafter_kind *const KINDS[] = {
    &cria_eagle3, &cria_dflash, &cria_gemma4_dspark, &cria_muse_glimmer_assistant, &cria_gemma4_assistant, &cria_tuned};

/* ---- Folders ---- */

static const cria_drafter_kind *kind_of_class(cria_str class) {
    for (size_t i = 0; i < CRIA_COUNT(KINDS); i++)
        for (const char *const *name = KINDS[i]->classes; *name; name++)
            if (cria_str_is(class, *name)) return KINDS[i];
    return NULL;
}

static bool names_a_drafter(cria_str class) {
    static const char *const marks[] = {"Eagle", "DFlash", "DSpark", "Speculator", "Assistant"};
    for (size_t i = 0; i < CRIA_COUNT(marks); i++)
        if (strstr(class.data, marks[i])) return true;
    return false;
}

/* Each dialect nests some of its settings. */
static void flatten(cria_importer *im, json_t *root) {
    static const char *const nests[] = {"text_config", "transformer_layer_config", "eagle_config", "dflash_config"};
    for (size_t i = 0; i < CRIA_COUNT(nests); i++) {
        json_t *nested = json_incref(json_object_get(root, nests[i]));
        if (json_is_object(nested) && json_object_update(root, nested) != 0)
            cria_import_fail(im, CRIA_ERR_NO_MEMORY, "out of memory");
        json_decref(nested);
    }
    json_object_del(root, "text_config");
}

const cria_architecture *cria_recognise_drafter(cria_importer *im, json_t *root) {
    cria_str class = cria_json_str(json_array_get(json_object_get(root, "architectures"), 0));
    const cria_drafter_kind *kind = kind_of_class(class);
    if (!kind && names_a_drafter(class))
        cria_import_fail(im, CRIA_ERR_UNSUPPORTED,
                         "config.json: cria does not know the drafter %.*s; docs/speculation.md lists those it runs",
                         CRIA_STR_ARG(class));
    /* EAGLE-3's authors saved it as a plain Llama. */
    if (!kind && json_object_get(root, "draft_vocab_size")) kind = &cria_eagle3;
    if (kind) flatten(im, root);
    return kind ? &kind->architecture : NULL;
}

/* ---- Checkpoints ---- */

static cria_str architecture_name(const cria_checkpoint *checkpoint) {
    cria_str name = {0};
    cria_metadata_string(&checkpoint->metadata, "general.architecture", &name, NULL);
    return name;
}

static const cria_drafter_kind *kind_of(const cria_checkpoint *checkpoint) {
    for (size_t i = 0; i < CRIA_COUNT(KINDS); i++)
        if (cria_str_is(architecture_name(checkpoint), KINDS[i]->architecture.name)) return KINDS[i];
    return NULL;
}

static bool has_tensor_with(const cria_checkpoint *checkpoint, const char *part) {
    for (size_t i = 0; i < checkpoint->tensors.len; i++)
        if (strstr(checkpoint->tensors.data[i]->name, part)) return true;
    return false;
}

bool cria_has_mtp_head(const cria_checkpoint *checkpoint) {
    const cria_architecture *architecture;
    return cria_architecture_find(CRIA_BY_GGUF_NAME, architecture_name(checkpoint), &architecture, NULL) == CRIA_OK &&
           architecture->mtp && has_tensor_with(checkpoint, ".nextn.");
}

bool cria_is_only_a_drafter(const cria_checkpoint *checkpoint) {
    return kind_of(checkpoint) || (cria_has_mtp_head(checkpoint) && !has_tensor_with(checkpoint, "blk.0."));
}

static cria_status init_own_builder(cria_builder *b, const cria_drafter_kind *kind, cria_draft_inputs inputs,
                                    cria_error *err) {
    if (!kind) return cria_builder_init(b, inputs.checkpoint, err);
    return cria_builder_init_as(b, &kind->architecture, inputs.checkpoint, err);
}

static cria_status describe(cria_draft_builder *d, const cria_drafter_kind *kind, cria_error *err) {
    cria_draft_expect_size(d, "vocabulary", d->own.n_vocab, d->target.n_vocab);
    (kind ? kind->build : cria_build_mtp)(d);
    /* The rest of an MTP head's file is the target. */
    for (size_t i = 0; !kind && i < d->own.checkpoint->tensors.len; i++)
        cria_optional_shared_weight(&d->own, d->own.checkpoint->tensors.data[i]->name);
    cria_draft_graph_role last = d->out->graphs[CRIA_DRAFT_DECODER] ? CRIA_DRAFT_REFINER : CRIA_DRAFT_DECODER;
    return cria_builder_finish(&d->own, &d->out->graphs[last], err);
}

cria_status cria_drafter_build_graphs(cria_draft_inputs inputs, cria_draft_graphs *out, cria_error *err) {
    const cria_drafter_kind *kind = kind_of(inputs.checkpoint);
    cria_draft_builder d = {.target_graph = inputs.target_graph, .out = out};
    cria_status status = cria_builder_init(&d.target, inputs.target, err);
    cria_graph *unused = d.target.g; /* What is borrowed goes into the drafter's graphs. */
    if (status == CRIA_OK) status = init_own_builder(&d.own, kind, inputs, err);
    if (status == CRIA_OK) status = describe(&d, kind, err);
    d.target.g = unused;
    cria_builder_deinit(&d.target);
    cria_builder_deinit(&d.own);
    return status;
}

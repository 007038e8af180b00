#include "server/props.h"

#include "server/raw_images.h"
#include "server/request_fields.h"

static cria_str spelling_of(const cria_model *model, cria_special role) {
    return cria_token_bytes(model, cria_token_special(model, role));
}

static json_t *with_template(json_t *props, const cria_model *model) {
    const cria_chat_template_info *template = cria_model_describe_template(model);
    json_t *abilities = OBJECT(PAIR("supports_system_role", json_boolean(template->system_role)),
                               PAIR("supports_tools", json_boolean(template->tools)),
                               PAIR("supports_tool_calls", json_boolean(template->tools)),
                               PAIR("supports_parallel_tool_calls", json_boolean(template->parallel_tool_calls)),
                               PAIR("supports_reasoning", json_boolean(template->reasoning)));
    return EXTENDED(props, PAIR("chat_template", template->source),
                    PAIR_IF(template->tool_use_source.len, "chat_template_tool_use", template->tool_use_source),
                    PAIR("chat_template_caps", abilities), PAIR("bos_token", spelling_of(model, CRIA_SPECIAL_BOS)),
                    PAIR("eos_token", spelling_of(model, CRIA_SPECIAL_EOS)));
}

json_t *props_json(const model_offer *offer, const served_model *served) {
    const cria_model_info *model = cria_model_describe(served->model);
    const cria_engine_info *engine = cria_engine_describe(served->engine);
    json_t *defaults = OBJECT(PAIR("params", sampling_json(&served->sampling, served->settings->max_tokens)),
                              PAIR("n_ctx", engine->n_ctx_per_sequence));
    json_t *modalities = OBJECT(PAIR("vision", json_boolean(model->image_marker)), PAIR("video", json_false()),
                                PAIR("audio", json_false()));
    json_t *props =
        OBJECT(PAIR("default_generation_settings", defaults), PAIR("total_slots", engine->n_sequences),
               PAIR("model_alias", served->name), PAIR("model_path", offer->file ? offer->file : model->name),
               PAIR("model_ftype", model->quant), PAIR("modalities", modalities), PAIR("media_marker", MEDIA_MARKER),
               PAIR("device", engine->device));
    return with_template(props, served->model);
}

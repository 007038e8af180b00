/* The parts of the chat interface that take a model. */
#include "text/chat/chat.h"

#include "load/loaded.h"

const cria_chat_template_info *cria_model_describe_template(const cria_model *model) {
    return cria_chat_templates_describe(model->chat_templates);
}

cria_status cria_chat_create(const cria_model *model, const cria_chat_options *options, cria_chat **out,
                             cria_error *err) {
    return cria_chat_build(model, model->chat_templates, model->vocabulary, options, out, err);
}

#include "cli/option_flags.h"

#include "base/span.h"

#include <stdio.h>

static const struct {
    const char *field, *flag;
} OPTIONS[] = {
    {"`adapters`", "--lora"},
    {"`cache_dir`", "--cache-dir"},
    {"`cache_dir_bytes`", "--cache-dir-size"},
    {"`cache_type_k`", "-ctk"},
    {"`cache_type_v`", "-ctv"},
    {"`chat_template`", "--chat-template-file or --chat-template"},
    {"`devices`", "--device"},
    {"`draft_path`", "-md or -hfd"},
    {"`image_max_tokens`", "--image-max-tokens"},
    {"`image_min_tokens`", "--image-min-tokens"},
    {"`media_path`", "--media-path"},
    {"`n_cpu_moe`", "--n-cpu-moe"},
    {"`n_ctx`", "-c"},
    {"`n_draft_max`", "--spec-draft-n-max"},
    {"`n_draft_min`", "--spec-draft-n-min"},
    {"`n_gpu_layers`", "-ngl"},
    {"`n_sequences`", "-np"},
    {"`n_threads`", "-t"},
    {"`n_ubatch`", "-ub"},
    {"`no_projector`", "--no-mmproj"},
    {"`projector_path`", "--mmproj"},
    {"`quant`", "--quant"},
    {"`spec_type`", "--spec-type"},
    {"`tensor_rules`", "--override-tensor"},
    {"`tensor_split`", "--tensor-split"},
};

void cli_name_flags(char *text, size_t size_bytes) {
    for (size_t i = 0; i < CRIA_COUNT(OPTIONS); i++) {
        for (char *name; (name = strstr(text, OPTIONS[i].field));) {
            char rest[1024];
            snprintf(rest, sizeof rest, "%s", name + strlen(OPTIONS[i].field));
            snprintf(name, size_bytes - (size_t)(name - text), "%s%s", OPTIONS[i].flag, rest);
        }
    }
}

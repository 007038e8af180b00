#include "hub/projector.h"

#include "base/log.h"

#include <string.h>

cria_status cria_load_with_shipped_projector(const char *path, const char *projector, cria_model_options options,
                                             cria_model **out, cria_error *err) {
    if (!projector || options.projector_path || options.no_projector) return cria_model_load(path, &options, out, err);
    cria_model_options seeing = options;
    seeing.projector_path = projector;
    cria_error cause = {0};
    cria_status status = cria_model_load(path, &seeing, out, &cause);
    if (status == CRIA_OK) return CRIA_OK;
    /* The tower is checked before any weights are read, and a message names the file that is at fault. */
    if (status == CRIA_ERR_NO_MEMORY || !strstr(cause.message, projector))
        return cria_fail(err, status, "%s", cause.message);
    cria_log(CRIA_LOG_WARNING, "the model will not see images: %s", cause.message);
    return cria_model_load(path, &options, out, err);
}

/* named_model.h: a model that the command line gives by name, as in `cria run granite`. What belongs to a listed model
 * joins the line as flags that the user's own override. */
#pragma once

#include "cli/flags/flags.h"
#include "hub/hub.h"

/* Even one that is missing: a typing mistake must not start a download, or run another model. */
bool cli_is_path(const char *text);
/* As cria_catalog_find, but OWNER/REPO is never taken for a part. */
cria_status cli_find_listed(const cria_catalog *catalog, const char *name, const cria_listed_model **out,
                            cria_error *err);

/* Makes the line's [MODEL] a -m or a -hf, and looks up a -m that is no path. The line then borrows from `catalog`. */
cria_status cli_line_name_model(cli_line *line, cria_catalog *catalog, cria_error *err);
/* Makes the line run this model, which must outlive it. */
cria_status cli_line_use_model(cli_line *line, const cria_listed_model *model, cria_error *err);

/* For any other place that takes a model's path. If *path is a listed model's name instead, it becomes that model's,
 * as does *quant unless that is set. Both then borrow from `found`. */
cria_status cli_find_path(const char **path, const char **quant, cria_hub_model *found, cria_error *err);

/* adapters.h: which adapters a request uses, and the name that keeps its cached work apart. */
#pragma once

#include "engine/request.h"

/* Sets the request's `adapters` and `root_name`, from options that it has copied. */
cria_status cria_request_choose_adapters(cria_request *request, cria_error *err);

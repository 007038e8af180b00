/* stages.h: the back end that drives other back ends. It cuts a graph into stages, each of which runs on one device,
 * and carries the values that cross from one to the next. To its caller it is one device. See
 * docs/contributing/stages.md.
 *
 * A step that has no results may still be on its way through the stages when wait returns. If such a step fails, so
 * do all later ones, since the cache then lacks what it is believed to hold. */
#pragma once

#include "backend/stages/placement.h"

/* That of the placement's one device, or this one. */
const cria_backend *cria_placement_backend(const cria_placement *placement, const cria_graph *graph);
/* Gives each device its part of a model's weights, which are that back end's. Every graph that runs on them is of that
 * model. */
cria_status cria_placement_upload(const cria_placement *placement, const cria_graph *graph, cria_upload_options options,
                                  cria_device_weights **out, cria_error *err);

/* The part of an executor's memory that is on one of the placement's devices. */
cria_executor_info cria_stages_describe_device(const cria_executor *executor, uint32_t device);

/* Its own upload is for drafters, and needs the options' target. */
extern const cria_backend cria_stages_backend;

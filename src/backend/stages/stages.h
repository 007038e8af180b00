/* stages.h: the back end that drives other back ends. It cuts a graph into stages, each of which runs on one device,
 * and carries the values that cross from one to the next. To its caller it is one device. docs/scaling.md has more.
 *
 * A step that has no results may still be on its way through the stages when wait returns. If such a step fails, so
 * do all later ones, since the cache then lacks what it is believed to hold. */
#pragma once

#include "backend/stages/placement.h"

/* Gives each device its part of a model's weights. Every graph that runs on them is of that model. */
cria_status cria_stages_upload(const cria_placement *placement, const cria_graph *graph, cria_upload_options options,
                               cria_device_weights **out, cria_error *err);

/* Its own upload is for drafters, and needs the options' target. It has no page_bytes: ask the placement. */
extern const cria_backend cria_stages_backend;

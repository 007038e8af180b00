/* Evaluates prompts with images: a request of support/driver.h each.
 *
 * A request has `model`, `prompt` (a text with the model's marker for each image) and `pictures` (files). It may have
 * `projector`, `min_tokens`, `max_tokens`, `n_gpu_layers`, `n_ubatch`, `n_threads`, `cache_type` (f32 if absent),
 * `logits_from` (negative: from the prompt's end) and `n_generated`, which are drawn greedily. The logits go to the
 * file `logits`, as floats. Each picture's tiles go to the file `pixels`, as the encoder's rows of floats. The answer
 * has the prompt's `tokens`, those `generated`, and each picture's `layouts`: [resized, tile], as [width, height]. */
#include "engine/sight/patches.h"
#include "load/loaded.h"
#include "load/vision/image.h"
#include "support/driver.h"

enum { MAX_IMAGES = 8 };

typedef struct {
    const json_t *request;
    json_t *answer;
    cria_model *model;
    cria_engine *engine;
    cria_image *images[MAX_IMAGES];
    size_t n_images;
    cria_buffer text;
    cria_token_span tokens;
    cria_request *running;
} job;

static const char *text_at(const job *j, const char *key) {
    return json_string_value(json_object_get(j->request, key));
}

static uint32_t count_or(const job *j, const char *key, uint32_t fallback) {
    const json_t *value = json_object_get(j->request, key);
    return value ? (uint32_t)json_integer_value(value) : fallback;
}

static cria_status append_to(job *j, const char *key, json_t *value, cria_error *err) {
    if (!json_object_get(j->answer, key)) json_object_set_new(j->answer, key, json_array());
    return json_array_append_new(json_object_get(j->answer, key), value) ? cria_no_memory(err) : CRIA_OK;
}

static cria_status open_model(job *j, cria_error *err) {
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.n_threads = 1;
    options.projector_path = text_at(j, "projector");
    options.image_min_tokens = count_or(j, "min_tokens", 0);
    options.image_max_tokens = count_or(j, "max_tokens", 0);
    options.n_gpu_layers = count_or(j, "n_gpu_layers", 0);
    cria_adapter adapter = {text_at(j, "adapter"), 1};
    options.adapters = (cria_adapter_span){&adapter, adapter.path != NULL};
    CRIA_TRY(cria_model_load(text_at(j, "model"), &options, &j->model, err));
    cria_engine_options sizes;
    cria_engine_options_init(&sizes, sizeof sizes);
    sizes.cache_type_k = sizes.cache_type_v = text_at(j, "cache_type") ? text_at(j, "cache_type") : "f32";
    sizes.n_threads = count_or(j, "n_threads", 1);
    sizes.n_ubatch = count_or(j, "n_ubatch", sizes.n_ubatch);
    sizes.n_ctx = 4096;
    sizes.spec_type = "none";
    return cria_engine_create(j->model, &sizes, &j->engine, err);
}

static cria_status make_prompt(job *j, cria_error *err) {
    cria_str rest = cria_str_of(text_at(j, "prompt")), marker = cria_str_of(j->model->info.image_marker);
    const json_t *pictures = json_object_get(j->request, "pictures");
    require(json_array_size(pictures) <= MAX_IMAGES, "too many pictures");
    for (; j->n_images < json_array_size(pictures); j->n_images++) {
        cria_buffer file = {0};
        cria_status status =
            cria_file_read(json_string_value(json_array_get(pictures, j->n_images)), SIZE_MAX, &file, err);
        if (status == CRIA_OK)
            status = cria_image_create(j->model, cria_buffer_view(&file), &j->images[j->n_images], err);
        cria_buffer_deinit(&file);
        CRIA_TRY(status);
        size_t at = cria_str_find(rest, marker);
        if (at == SIZE_MAX) continue;
        cria_buffer_append(&j->text, cria_str_slice(rest, 0, at));
        cria_buffer_append(&j->text, j->images[j->n_images]->info.text);
        rest = cria_str_slice(rest, at + marker.len, rest.len);
    }
    cria_buffer_append(&j->text, rest);
    if (j->text.failed) return cria_no_memory(err);
    CRIA_TRY(cria_tokenize(j->model, cria_buffer_view(&j->text), CRIA_PARSE_SPECIAL, &j->tokens, err));
    for (size_t i = 0; i < j->tokens.len; i++) CRIA_TRY(append_to(j, "tokens", json_integer(j->tokens.data[i]), err));
    return CRIA_OK;
}

static void write_tile(const cria_patch_grid *grid, FILE *out) {
    const cria_tower_settings *settings = &grid->tower->settings;
    size_t width = 3 * (size_t)settings->patch_len * settings->patch_len;
    float *row = malloc(width * sizeof *row);
    for (uint32_t i = 0; i < cria_area(grid->cells) * settings->cell_len * settings->cell_len; i++) {
        cria_write_pixels(grid, (cria_range){i, i + 1}, row);
        fwrite(row, sizeof *row, width, out);
    }
    free(row);
}

static void write_pixels(const cria_image *image, FILE *out) {
    const cria_tower *tower = &image->vision->tower;
    cria_extent size = image->layout.tile;
    cria_picture resized = {0}, overview;
    require(image->is_resized || cria_image_resize(image, &resized, NULL) == CRIA_OK, "cannot resize");
    cria_patch_grid grid = {tower, image->is_resized ? &image->picture : &resized,
                            .cells = cria_tile_cells(&tower->settings, &image->layout)};
    for (grid.origin.y = 0; grid.origin.y < image->layout.resized.height; grid.origin.y += size.height)
        for (grid.origin.x = 0; grid.origin.x < image->layout.resized.width; grid.origin.x += size.width)
            write_tile(&grid, out);
    require(cria_picture_resize(grid.picture, size.width, size.height, tower->settings.filter, &overview, NULL) ==
                CRIA_OK,
            "cannot resize");
    if (image->layout.n_overviews) write_tile(&(cria_patch_grid){tower, &overview, .cells = grid.cells}, out);
    cria_picture_deinit(&overview);
    cria_picture_deinit(&resized);
}

static FILE *open_output(const job *j, const char *key) {
    FILE *file = fopen(text_at(j, key), "wb");
    require(file, "cannot write a result");
    return file;
}

static cria_status report_images(job *j, cria_error *err) {
    for (size_t i = 0; i < j->n_images; i++) {
        cria_image_layout layout = j->images[i]->layout;
        CRIA_TRY(append_to(
            j, "layouts",
            json_pack("[[ii][ii]]", layout.resized.width, layout.resized.height, layout.tile.width, layout.tile.height),
            err));
    }
    if (!text_at(j, "pixels")) return CRIA_OK;
    FILE *out = open_output(j, "pixels");
    for (size_t i = 0; i < j->n_images; i++) write_pixels(j->images[i], out);
    fclose(out);
    return CRIA_OK;
}

static cria_status evaluate(job *j, cria_error *err) {
    cria_sampling sampling;
    cria_sampling_init(&sampling, sizeof sampling, NULL);
    sampling.temperature = 0;
    cria_request_options options;
    cria_request_options_init(&options, sizeof options, j->model);
    options.prompt = j->tokens;
    options.images = (cria_image_span){j->images, j->n_images};
    options.sampling = &sampling;
    options.max_tokens = count_or(j, "n_generated", 0);
    options.logits_from = count_or(j, "logits_from", 0);
    if ((int32_t)options.logits_from < 0) options.logits_from += j->tokens.len;
    CRIA_TRY(cria_request_submit(j->engine, &options, &j->running, err));
    const cria_event *event;
    for (cria_status status; (status = cria_request_poll(j->running, -1, &event, err)) != CRIA_DONE;) {
        CRIA_TRY(status);
        if (event->kind == CRIA_EVENT_TOKEN) CRIA_TRY(append_to(j, "generated", json_integer(event->token), err));
    }
    FILE *out = open_output(j, "logits");
    cria_f32_span row;
    for (uint32_t at = options.logits_from; cria_request_logits(j->running, at, &row, NULL) == CRIA_OK; at++)
        fwrite(row.data, sizeof *row.data, row.len, out);
    fclose(out);
    return CRIA_OK;
}

static cria_status handle(const json_t *request, json_t *answer, cria_error *err) {
    job j = {request, .answer = answer};
    cria_status status = open_model(&j, err);
    if (status == CRIA_OK) status = make_prompt(&j, err);
    if (status == CRIA_OK) status = report_images(&j, err);
    if (status == CRIA_OK && text_at(&j, "logits")) status = evaluate(&j, err);
    for (size_t i = 0; i < j.n_images; i++) cria_image_destroy(j.images[i]);
    cria_request_destroy(j.running);
    cria_free(j.tokens.data);
    cria_buffer_deinit(&j.text);
    cria_engine_destroy(j.engine);
    cria_model_destroy(j.model);
    return status;
}

int main(void) {
    test_serve(handle);
    return 0;
}

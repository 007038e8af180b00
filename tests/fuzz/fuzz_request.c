/* The server's request bodies, without sockets. The parts are a path and a body. */
#include "fuzz/fuzz.h"

#include "cli/commands.h"
#include "cli/commands/serve/offers.h"
#include "server/generate.h"
#include "server/routes.h"

typedef struct {
    cli_line line;
    cli_serve_settings settings;
    cli_offers offers;
    server server;
} fixture;

static void start(fixture *f, char *model) {
    cli_line *line = &f->line;
    char *arguments[] = {"-m", model,  "-t",     "1", "-c",          "4096", "-np",
                         "2",  "-kvu", "--seed", "1", "--spec-type", "none"};
    server *s = &f->server;
    *s = (server)SERVER_INITIALIZER;
    f->offers = (cli_offers){.line = line, .settings = &f->settings};
    const served_model *kept; /* It is never released, so that no input unloads it. */
    cria_error err;
    if (cli_line_init(line, &cli_serve_command, CRIA_COUNT(arguments), arguments, &err) != CRIA_OK ||
        cli_serve_settings_init(&f->settings, line, &err) != CRIA_OK ||
        models_create(cli_offers_as_source(&f->offers), f->settings.server.models, &s->models, &err) != CRIA_OK ||
        models_acquire(s->models, (model_wish){0}, (model_patience){0}, &kept, &err) != CRIA_OK)
        fuzz_fail("%s", err.message);
    s->settings = f->settings.server;
    s->connections.limit = SIZE_MAX;
    s->is_ready = true;
}

/* One whose model suits the route. */
static server *server_for(const char *path) {
    static char *const models[] = {"generator", "embedder", "reranker"};
    static fixture fixtures[CRIA_COUNT(models)];
    size_t index = strstr(path, "embed") ? 1 : strstr(path, "rank") ? 2 : 0;
    if (!fixtures[index].server.is_ready) start(&fixtures[index], models[index]);
    return &fixtures[index].server;
}

static void require_json_events(cria_str stream) {
    const cria_str label = CRIA_STR("data: ");
    for (size_t len; stream.len; stream = cria_str_slice(stream, len + 1, stream.len)) {
        len = cria_str_find(stream, cria_str_of("\n"));
        REQUIRE(len != SIZE_MAX);
        cria_str line = {stream.data, len};
        if (cria_str_starts_with(line, label) && !cria_str_is(line, "data: [DONE]"))
            REQUIRE(fuzz_is_json(cria_str_slice(line, label.len, len)));
    }
}

static void require_json_lines(cria_str stream) {
    for (size_t len; stream.len; stream = cria_str_slice(stream, len + 1, stream.len)) {
        len = cria_str_find(stream, cria_str_of("\n"));
        REQUIRE(len != SIZE_MAX && fuzz_is_json((cria_str){stream.data, len}));
    }
}

static void check_response(exchange *x) {
    if (x->error.status == CRIA_OK && x->generation && x->generation->is_stream) {
        while (!x->generation->has_ended) generation_stream(x->generation);
        (x->content_type ? require_json_lines : require_json_events)(cria_buffer_view(&x->out));
    } else if (x->error.status == CRIA_OK) {
        REQUIRE(fuzz_is_json(cria_buffer_view(&x->out)));
    } else {
        cria_buffer_deinit(&x->out);
        exchange_settle_error(x);
        send_json(x, exchange_describe_error(x));
        REQUIRE(fuzz_is_json(cria_buffer_view(&x->out)));
    }
    fuzz_succeeded(x->error.status, &x->error);
    REQUIRE(x->error.status != CRIA_ERR_NO_MEMORY); /* It is also what a text that Jansson refuses would give. */
}

void fuzz_one(const cria_str parts[FUZZ_MAX_PARTS]) {
    char *path = cria_strdup(parts[0]);
    REQUIRE(path);
    exchange x;
    exchange_init(&x, server_for(path), NULL);
    const route *found = route_find(&x, "POST", path);
    if (found && exchange_read_body(&x, parts[1]) == CRIA_OK) route_run(found, &x);
    check_response(&x);
    generation_destroy(x.generation);
    exchange_deinit(&x);
    REQUIRE(x.server->n_jobs == 0 && !x.server->generations);
    cria_free(path);
}

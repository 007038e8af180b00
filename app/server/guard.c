#include "server/guard.h"

#include <arpa/inet.h>
#include <microhttpd.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <strings.h>

static bool is_listed(const cria_str_span *list, cria_str name) {
    for (size_t i = 0; i < list->len; i++)
        if (cria_str_is(list->data[i], "*") ||
            (list->data[i].len == name.len && strncasecmp(list->data[i].data, name.data, name.len) == 0))
            return true;
    return false;
}

static cria_str without_port(const char *host) {
    return (cria_str){host, *host == '[' ? strcspn(host, "]") + (strchr(host, ']') != NULL) : strcspn(host, ":")};
}

static bool names_this_machine(cria_str host) {
    char name[256];
    if (snprintf(name, sizeof name, "%.*s", (int)host.len, host.data) >= (int)sizeof name) return false;
    struct in_addr address;
    const char *last_label = strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
    return strcasecmp(last_label, "localhost") == 0 || strcmp(name, "[::1]") == 0 ||
           (inet_pton(AF_INET, name, &address) == 1 && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

static bool is_local_origin(const char *origin) {
    const char *authority = strstr(origin, "://");
    return authority && names_this_machine(without_port(authority + strlen("://")));
}

const char *guard_allowed_origin(const exchange *x) {
    const char *origin = exchange_header(x, "Origin");
    const cria_str_span *allowed = &x->server->settings.origins;
    if (!origin || is_listed(allowed, cria_str_of(origin))) return origin;
    return is_local_origin(origin) && is_listed(allowed, cria_str_of("localhost")) ? origin : NULL;
}

/* Behind a proxy the host may have been rewritten, but a browser also says so in a header that no page can set. */
static bool is_own_origin(const exchange *x, const char *origin, const char *host) {
    const char *authority = strstr(origin, "://"), *site = exchange_header(x, "Sec-Fetch-Site");
    return (authority && host && strcasecmp(authority + strlen("://"), host) == 0) ||
           (site && strcmp(site, "same-origin") == 0);
}

cria_status guard_check_caller(exchange *x) {
    const char *host = exchange_header(x, "Host"), *origin = exchange_header(x, "Origin");
    if (host && x->server->is_on_loopback && !names_this_machine(without_port(host)) &&
        !is_listed(&x->server->settings.hosts, without_port(host)))
        return exchange_refuse(x, MHD_HTTP_FORBIDDEN,
                               "the host name \"%.200s\" is not this machine's; --allowed-hosts lets it in", host);
    if (origin && !is_own_origin(x, origin, host) && !guard_allowed_origin(x))
        return exchange_refuse(x, MHD_HTTP_FORBIDDEN,
                               "pages from \"%.200s\" may not call this server; --cors-origins lets them", origin);
    return CRIA_OK;
}

/* Comparing digests takes the same time whatever the keys' lengths, and wherever they differ. */
static bool is_known_key(const cria_str_span *keys, const char *offered, digest *theirs) {
    if (!offered) return false;
    if (strncasecmp(offered, "Bearer ", strlen("Bearer ")) == 0) offered += strlen("Bearer ");
    if (!SHA256((const uint8_t *)offered, strlen(offered), theirs->bytes)) return false;
    bool is_known = false;
    digest ours;
    for (size_t i = 0; i < keys->len; i++)
        is_known |= SHA256((const uint8_t *)keys->data[i].data, keys->data[i].len, ours.bytes) &&
                    CRYPTO_memcmp(theirs, &ours, sizeof ours) == 0;
    return is_known;
}

cria_status guard_check_key(exchange *x) {
    const cria_str_span *keys = &x->server->settings.keys;
    if (keys->len == 0 || is_known_key(keys, exchange_header(x, "Authorization"), &x->audience.key) ||
        is_known_key(keys, exchange_header(x, "X-Api-Key"), &x->audience.key))
        return CRIA_OK;
    return exchange_refuse(x, MHD_HTTP_UNAUTHORIZED, "Invalid API Key; send one as \"Authorization: Bearer KEY\"");
}

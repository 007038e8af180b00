#include "hub/http.h"

#include "base/file.h"
#include "base/log.h"
#include "base/span.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

enum { MAX_REDIRECTS = 10, MAX_FRUITLESS_ATTEMPTS = 4, FIRST_WAIT_MS = 250, MAX_TOKEN_BYTES = 4096 };
enum { PATIENCE_S = 60, SHORT_PATIENCE_S = 10 };
enum { MAX_WAIT_S = 600 }; /* The hub counts requests in windows of five minutes. */

static bool has_prefix(const char *text, const char *prefix) {
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

static cria_str trimmed(cria_str text) {
    while (text.len && isspace((unsigned char)text.data[text.len - 1])) text.len--;
    while (text.len && isspace((unsigned char)*text.data)) text = cria_str_slice(text, 1, text.len);
    return text;
}

/* Scheme, user, host and port. */
static cria_str origin_of(const char *url) {
    const char *slashes = strstr(url, "//"), *host = slashes ? slashes + 2 : url;
    return (cria_str){url, (size_t)(host - url) + strcspn(host, "/?#")};
}

/* For messages, where neither a password nor the signed rest of a storage URL belongs. */
static cria_str host_of(const char *url) {
    cria_str origin = origin_of(url);
    const char *at = memrchr(origin.data, '@', origin.len);
    return at ? cria_str_slice(origin, (size_t)(at + 1 - origin.data), origin.len) : origin;
}

static cria_status set_token(cria_http *http, cria_str token, const char *source, cria_error *err) {
    token = trimmed(token);
    for (size_t i = 0; i < token.len; i++)
        if (!isgraph((unsigned char)token.data[i]))
            return cria_fail(err, CRIA_ERR_INVALID, "%.300s must hold one access token and nothing else", source);
    if (token.len) cria_buffer_printf(&http->authorization, "Authorization: Bearer %.*s", (int)token.len, token.data);
    return http->authorization.failed ? cria_no_memory(err) : CRIA_OK;
}

static cria_status read_token(cria_http *http, const char *path, cria_error *err) {
    cria_str given = cria_str_of(getenv("HF_TOKEN"));
    if (given.len || !cria_path_exists(path)) return set_token(http, given, "HF_TOKEN", err);
    cria_buffer saved = {0};
    cria_status status = cria_file_read_text(path, MAX_TOKEN_BYTES, &saved, err);
    if (status == CRIA_OK) status = set_token(http, cria_buffer_view(&saved), path, err);
    cria_buffer_deinit(&saved);
    return status;
}

cria_status cria_http_init(cria_http *http, const char *token_path, cria_error *err) {
    *http = (cria_http){.curl = curl_easy_init()};
    cria_str endpoint = trimmed(cria_str_of(getenv("HF_ENDPOINT")));
    while (cria_str_ends_with(endpoint, cria_str_of("/"))) endpoint.len--;
    cria_buffer_append(&http->endpoint, endpoint.len ? endpoint : cria_str_of("https://huggingface.co"));
    if (!http->curl || http->endpoint.failed) return cria_no_memory(err);
    if (!has_prefix(http->endpoint.data, "https://") && !has_prefix(http->endpoint.data, "http://"))
        return cria_fail(err, CRIA_ERR_INVALID, "HF_ENDPOINT must begin with https:// or http://");
    curl_easy_setopt(http->curl, CURLOPT_USERAGENT, "cria/" CRIA_VERSION);
    curl_easy_setopt(http->curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(http->curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(http->curl, CURLOPT_BUFFERSIZE, (long)CURL_MAX_READ_SIZE);
    curl_easy_setopt(http->curl, CURLOPT_CONNECTTIMEOUT, 10L);
    curl_easy_setopt(http->curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    const char *certificates = getenv("SSL_CERT_FILE");
    if (certificates && *certificates) curl_easy_setopt(http->curl, CURLOPT_CAINFO, certificates);
    return read_token(http, token_path, err);
}

void cria_http_deinit(cria_http *http) {
    curl_easy_cleanup(http->curl);
    cria_buffer_deinit(&http->endpoint);
    cria_buffer_deinit(&http->authorization);
    *http = (cria_http){0};
}

typedef struct {
    cria_http *http;
    cria_http_request request;
    cria_buffer url;     /* After the redirects so far. */
    uint64_t offset;     /* Of the next byte to arrive. */
    long code;           /* Of the answer that is arriving. */
    size_t body_bytes;   /* Of that answer so far. */
    uint64_t reset_s;    /* When that answer says that a spent rate limit is renewed. */
    cria_status stopped; /* By the receiver. */
    bool worth_retrying;
    cria_error *err;
} transfer;

static bool is_success(long code) {
    return code == 200 || code == 206;
}

/* Link: <URL>; rel="next", among others. */
static void note_next_page(cria_str header, cria_buffer *next_url) {
    size_t end = cria_str_find(header, cria_str_of(">; rel=\"next\""));
    const char *begin = end == SIZE_MAX ? NULL : memrchr(header.data, '<', end);
    if (!begin) return;
    cria_buffer_truncate(next_url, 0);
    cria_buffer_append(next_url, cria_str_slice(header, (size_t)(begin + 1 - header.data), end));
}

/* RateLimit: "api";r=0;t=55 gives, for each policy, the requests that remain and the seconds until there are more. */
static void note_rate_limit(cria_str header, uint64_t *reset_s) {
    char text[512], *rest;
    snprintf(text, sizeof text, "%.*s", (int)cria_min(header.len, sizeof text), header.data);
    for (char *policy = strtok_r(text, ",", &rest); policy; policy = strtok_r(NULL, ",", &rest)) {
        uint64_t n_remaining = 0, seconds = 0;
        for (const char *at = policy; (at = strchr(at, ';'));) {
            at += 1 + strspn(at + 1, " ");
            if (has_prefix(at, "r=")) n_remaining = strtoull(at + 2, NULL, 10);
            if (has_prefix(at, "t=")) seconds = strtoull(at + 2, NULL, 10);
        }
        if (n_remaining == 0) *reset_s = cria_max(*reset_s, seconds);
    }
}

static size_t on_header(char *data, size_t size, size_t count, void *user) {
    transfer *t = user;
    cria_str line = {data, size * count};
    curl_easy_getinfo(t->http->curl, CURLINFO_RESPONSE_CODE, &t->code);
    if (t->request.next_url && is_success(t->code) && line.len > strlen("Link:") && has_prefix(data, "Link:"))
        note_next_page(line, t->request.next_url);
    if (line.len > strlen("RateLimit:") && has_prefix(data, "RateLimit:")) note_rate_limit(line, &t->reset_s);
    return line.len;
}

static size_t on_body(char *data, size_t size, size_t count, void *user) {
    enum { MAX_IGNORED_BYTES = 1 << 20 };
    transfer *t = user;
    cria_str bytes = {data, size * count};
    bool is_first = t->body_bytes == 0;
    t->body_bytes += bytes.len;
    if (!is_success(t->code)) return t->body_bytes > MAX_IGNORED_BYTES ? 0 : bytes.len;
    if (t->code == 200 && is_first) t->offset = 0; /* The whole file is coming, whatever range was asked for. */
    t->stopped = t->request.receive(t->request.user, t->offset, bytes, t->err);
    t->offset += bytes.len;
    return t->stopped == CRIA_OK ? bytes.len : 0;
}

static cria_status report_silence(transfer *t) {
    if (t->stopped == CRIA_OK) t->stopped = t->request.receive(t->request.user, t->offset, cria_str_of(""), t->err);
    return t->stopped;
}

static int on_tick(void *user, CRIA_UNUSED curl_off_t to_receive, CRIA_UNUSED curl_off_t received,
                   CRIA_UNUSED curl_off_t to_send, CRIA_UNUSED curl_off_t sent) {
    return report_silence(user) != CRIA_OK;
}

static bool is_at_hub(const transfer *t) {
    return cria_str_equal(origin_of(t->url.data), origin_of(t->http->endpoint.data));
}

static bool sends_token(const transfer *t) {
    return t->http->authorization.len && !t->http->token_is_refused && is_at_hub(t);
}

static bool goes_by_ranges(const transfer *t) {
    return (t->request.is_longer || t->request.size_bytes > t->request.range_bytes) &&
           t->offset < t->request.size_bytes;
}

static CURLcode perform(transfer *t) {
    CURL *curl = t->http->curl;
    char range[48];
    int len = snprintf(range, sizeof range, "%" PRIu64 "-", t->offset);
    if (goes_by_ranges(t))
        snprintf(range + len, sizeof range - (size_t)len, "%" PRIu64,
                 cria_min(t->offset + t->request.range_bytes, t->request.size_bytes) - 1);
    struct curl_slist authorization = {.data = t->http->authorization.data};
    curl_easy_setopt(curl, CURLOPT_URL, t->url.data);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, sends_token(t) ? &authorization : NULL);
    curl_easy_setopt(curl, CURLOPT_RANGE, t->offset || goes_by_ranges(t) ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, t);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, t);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, t);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)(t->http->is_impatient ? SHORT_PATIENCE_S : PATIENCE_S));
    t->code = 0;
    t->body_bytes = 0;
    t->reset_s = 0;
    return curl_easy_perform(curl);
}

static cria_status connection_failure(transfer *t, CURLcode result) {
    bool untrusted = result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
    bool unreachable = result == CURLE_COULDNT_RESOLVE_HOST || result == CURLE_COULDNT_CONNECT;
    /* A network that was there for the first bytes may come back. */
    t->worth_retrying = !untrusted && (!unreachable || t->offset > 0);
    return cria_fail(t->err, CRIA_ERR_IO, "cannot get %.200s from %.*s: %s; %s", t->request.subject,
                     CRIA_STR_ARG(host_of(t->url.data)), curl_easy_strerror(result),
                     untrusted ? "name your certificates in SSL_CERT_FILE" : "check the network and run it again");
}

static uint64_t asked_wait_s(const transfer *t) {
    curl_off_t retry_after_s = 0;
    curl_easy_getinfo(t->http->curl, CURLINFO_RETRY_AFTER, &retry_after_s);
    return cria_max(t->reset_s, retry_after_s > 0 ? (uint64_t)retry_after_s : 0);
}

static cria_status refusal(transfer *t) {
    t->worth_retrying = t->code == 429 || t->code >= 500;
    if (t->worth_retrying && asked_wait_s(t) > MAX_WAIT_S) {
        t->worth_retrying = false;
        return cria_fail(t->err, CRIA_ERR_IO,
                         "cannot get %.200s: %.*s answered HTTP %ld; try again in %" PRIu64 " minutes",
                         t->request.subject, CRIA_STR_ARG(host_of(t->url.data)), t->code, asked_wait_s(t) / 60 + 1);
    }
    /* The hub answers alike for what does not exist and for what is private. */
    bool denied = t->code == 401 || t->code == 403, absent = denied || t->code == 404;
    const char *fix = "try again later";
    if (absent) fix = "check the name";
    if (denied && t->http->authorization.len)
        fix = "check the name, that your token is valid, and that you have accepted the model's terms";
    else if (denied)
        fix = "check the name, and set HF_TOKEN if the model is private or gated";
    return cria_fail(t->err, absent ? CRIA_ERR_NOT_FOUND : CRIA_ERR_IO, "cannot get %.200s: %.*s answered HTTP %ld; %s",
                     t->request.subject, CRIA_STR_ARG(host_of(t->url.data)), t->code, fix);
}

/* Whoever spoke over TLS must go on doing so. */
static cria_status go_to(transfer *t, const char *url) {
    bool may_be_plain = has_prefix(t->url.len ? t->url.data : t->http->endpoint.data, "http://");
    if (!has_prefix(url, "https://") && !(may_be_plain && has_prefix(url, "http://")))
        return cria_fail(t->err, CRIA_ERR_IO, "cannot get %.200s: the hub points to %.*s, which is not HTTPS",
                         t->request.subject, CRIA_STR_ARG(host_of(url)));
    cria_buffer_truncate(&t->url, 0);
    cria_buffer_append(&t->url, cria_str_of(url));
    return t->url.failed ? cria_no_memory(t->err) : CRIA_OK;
}

/* Starts from the first URL every time, because the ones that it redirects to expire. */
static cria_status attempt(transfer *t) {
    t->worth_retrying = false;
    cria_buffer_truncate(&t->url, 0);
    const char *url = t->request.url;
    for (int n_redirects = 0; n_redirects <= MAX_REDIRECTS; n_redirects++) {
        CRIA_TRY(go_to(t, url));
        CURLcode result = perform(t);
        CRIA_TRY(t->stopped);
        if (result != CURLE_OK) return connection_failure(t, result);
        if (is_success(t->code)) return CRIA_OK;
        curl_easy_getinfo(t->http->curl, CURLINFO_REDIRECT_URL, &url);
        if (!url) return refusal(t);
    }
    return cria_fail(t->err, CRIA_ERR_IO, "cannot get %.200s: more than %d redirects; check HF_ENDPOINT",
                     t->request.subject, MAX_REDIRECTS);
}

/* The hub refuses a token that has expired or was revoked even where it needs none. */
static cria_status attempt_with_or_without_token(transfer *t) {
    cria_status status = attempt(t);
    if (status == CRIA_OK || t->code != 401 || !sends_token(t)) return status;
    t->http->token_is_refused = true;
    status = attempt(t);
    if (status == CRIA_OK || t->worth_retrying)
        cria_log(CRIA_LOG_WARNING,
                 "the hub refuses your access token, so cria goes on without it; set HF_TOKEN or log in again");
    return status;
}

/* Waits twice as long each time, or as long as the server asks. */
static cria_status back_off(transfer *t, int n_failures) {
    enum { TICK_MS = 50 };
    uint64_t asked_s = is_success(t->code) ? 0 : cria_min(asked_wait_s(t), MAX_WAIT_S);
    if (asked_s)
        cria_log(CRIA_LOG_WARNING, "%.*s %s; waiting %" PRIu64 " s, as it asks", CRIA_STR_ARG(host_of(t->url.data)),
                 t->code == 429 ? "has had too many requests" : "is busy", asked_s);
    size_t wait_ms = cria_max(n_failures ? FIRST_WAIT_MS << (n_failures - 1) : 0, 1000 * asked_s);
    for (size_t waited_ms = 0; waited_ms < wait_ms && report_silence(t) == CRIA_OK; waited_ms += TICK_MS)
        usleep(1000 * TICK_MS);
    return t->stopped;
}

/* The next range, or else all that is left. */
static cria_status get_with_retries(transfer *t) {
    uint64_t furthest = t->offset;
    int most_fruitless = t->http->is_impatient ? 1 : MAX_FRUITLESS_ATTEMPTS;
    cria_status status;
    for (int n_fruitless = 0; (status = attempt_with_or_without_token(t)) != CRIA_OK && t->worth_retrying;) {
        n_fruitless = t->offset > furthest ? 0 : n_fruitless + 1;
        furthest = cria_max(furthest, t->offset);
        if (n_fruitless == most_fruitless || (status = back_off(t, n_fruitless)) != CRIA_OK) break;
    }
    return status;
}

cria_status cria_http_get(cria_http *http, cria_http_request request, cria_error *err) {
    transfer t = {http, request, .offset = request.offset, .err = err};
    if (request.next_url) cria_buffer_truncate(request.next_url, 0);
    cria_status status = get_with_retries(&t);
    while (status == CRIA_OK && t.code == 206 && t.body_bytes > 0 && goes_by_ranges(&t)) status = get_with_retries(&t);
    cria_buffer_deinit(&t.url);
    return status;
}

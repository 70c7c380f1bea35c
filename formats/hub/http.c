/* Requests through libcurl, which is loaded on first use: linking it would slow the start of every program. */
#include "formats/hub/http.h"

#include "core/library.h"
#include "core/sync.h"
#include "core/world.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { USUAL_TIMEOUT_SECONDS = 30, MAX_REDIRECTS = 10 };

/* clang-format off */
#define CURL_FUNCTIONS(X) \
    X(curl_global_init) X(curl_easy_init) X(curl_easy_setopt) X(curl_easy_perform) X(curl_easy_getinfo) \
    X(curl_easy_cleanup)
/* clang-format on */

static struct {
    CURL_FUNCTIONS(SKF__POINTER_TO)
    skf__reason why;
    bool ready;
} curl;

typedef struct {
    const skf__http_request *request;
    skf__http_answer *answer;
    bool is_linked; /* the hub has described a file that another server stores, and whose headers then do not count */
    char failure[CURL_ERROR_SIZE];
} exchange;

static void load_curl(void)
{
    const skf__library library = {"libcurl.so.4",
                                  "libcurl",
                                  "libcurl4",
                                  {"libcurl.so.4", "libcurl-gnutls.so.4"},
                                  .symbols = SKF__SYMBOLS(CURL_FUNCTIONS)};
    curl.why = (skf__reason){"libcurl did not start"};
    curl.ready =
        skf__load_library(&library, &curl, &curl.why) && curl.curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
}

static int64_t number_after(const char *text, const char *mark)
{
    const char *at = strstr(text, mark);
    at = at ? at + strlen(mark) : "";
    return *at >= '0' && *at <= '9' ? strtoll(at, NULL, 10) : -1;
}

static void set_version(skf__http_answer *answer, const char *tag)
{
    snprintf(answer->version, sizeof answer->version, "%s", strncmp(tag, "W/", 2) == 0 ? tag + 2 : tag);
}

static void take_header(exchange *state, const char *name, const char *value)
{
    skf__http_answer *answer = state->answer;
    const bool is_file = !state->is_linked && (answer->status == 200 || answer->status == 206);
    if (strcasecmp(name, "X-Repo-Commit") == 0 && !*answer->commit && skf__is_commit(value)) {
        memcpy(answer->commit, value, strlen(value) + 1);
    } else if (strcasecmp(name, "X-Error-Code") == 0) {
        snprintf(answer->error_code, sizeof answer->error_code, "%s", value);
    } else if (strcasecmp(name, "X-Linked-Etag") == 0) {
        set_version(answer, value);
        state->is_linked = true;
    } else if (strcasecmp(name, "ETag") == 0 && is_file) {
        set_version(answer, value);
    } else if (strcasecmp(name, "X-Linked-Size") == 0 ||
               (strcasecmp(name, "Content-Length") == 0 && answer->status == 200 && answer->size < 0)) {
        answer->size = number_after(value, "");
    } else if (strcasecmp(name, "Content-Range") == 0 && answer->status == 206) {
        answer->start = number_after(value, "bytes ");
        answer->size = number_after(value, "/");
    } else if (strcasecmp(name, "RateLimit") == 0 && answer->status == 429 && number_after(value, "r=") == 0) {
        answer->wait_seconds = number_after(value, "t=");
    }
}

static size_t receive_header(char *data, size_t size, size_t count, void *user)
{
    exchange *state = user;
    char line[SKF__HEADER_BYTES];
    if (size * count >= sizeof line)
        return size * count;
    memcpy(line, data, size * count);
    line[size * count] = '\0';
    line[strcspn(line, "\r\n")] = '\0';
    char *colon = strchr(line, ':');
    if (strncmp(line, "HTTP/", 5) == 0) {
        state->answer->status = (int32_t)number_after(line, " ");
    } else if (colon) {
        *colon = '\0';
        take_header(state, line, colon + 1 + strspn(colon + 1, " \t"));
    }
    return size * count;
}

static size_t receive_body(char *data, size_t size, size_t count, void *user)
{
    const exchange *state = user;
    const skf__http_request *request = state->request;
    const bool is_file = state->answer->status == 200 || state->answer->status == 206;
    return !is_file || request->receive(state->answer, data, size * count, request->user) ? size * count : 0;
}

static void set_from_environment(CURL *handle, CURLoption option, const char *variable)
{
    const char *value = getenv(variable);
    if (value && *value)
        curl.curl_easy_setopt(handle, option, value);
}

static void configure(CURL *handle, exchange *state)
{
    const skf__http_request *request = state->request;
    const int32_t given =
        skf__environment_number(request->receive ? "HF_HUB_DOWNLOAD_TIMEOUT" : "HF_HUB_ETAG_TIMEOUT", 0);
    const long timeout = given ? given : USUAL_TIMEOUT_SECONDS;
    curl.curl_easy_setopt(handle, CURLOPT_USERAGENT, "skiff/" SKF_VERSION);
    curl.curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, state->failure);
    curl.curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, receive_header);
    curl.curl_easy_setopt(handle, CURLOPT_HEADERDATA, state);
    curl.curl_easy_setopt(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl.curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, receive_body);
    curl.curl_easy_setopt(handle, CURLOPT_WRITEDATA, state);
    curl.curl_easy_setopt(handle, CURLOPT_NOBODY, request->receive ? 0L : 1L);
    curl.curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl.curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, timeout);
    curl.curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl.curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, timeout);
    set_from_environment(handle, CURLOPT_CAINFO, "SSL_CERT_FILE");
    set_from_environment(handle, CURLOPT_CAINFO, "CURL_CA_BUNDLE");
    char range[32];
    snprintf(range, sizeof range, "%lld-", (long long)request->start);
    curl.curl_easy_setopt(handle, CURLOPT_RANGE, request->start > 0 ? range : NULL);
}

static bool is_transient(CURLcode code)
{
    static const CURLcode codes[] = {CURLE_COULDNT_RESOLVE_PROXY,
                                     CURLE_COULDNT_RESOLVE_HOST,
                                     CURLE_COULDNT_CONNECT,
                                     CURLE_OPERATION_TIMEDOUT,
                                     CURLE_SSL_CONNECT_ERROR,
                                     CURLE_GOT_NOTHING,
                                     CURLE_SEND_ERROR,
                                     CURLE_RECV_ERROR,
                                     CURLE_PARTIAL_FILE,
                                     CURLE_HTTP2,
                                     CURLE_HTTP2_STREAM};
    for (size_t i = 0; i < SKF__COUNT(codes); i++)
        if (codes[i] == code)
            return true;
    return false;
}

static bool is_web_address(const char *url)
{
    return strncasecmp(url, "https://", 8) == 0 || strncasecmp(url, "http://", 7) == 0;
}

/* Whether `url` starts with the scheme, host and port of the web address `other`, and then has a path. */
static bool has_origin_of(const char *url, const char *other)
{
    const char *host = strstr(other, "://") + 3;
    const size_t length = (size_t)(host - other) + strcspn(host, "/");
    return strncasecmp(url, other, length) == 0 && url[length] == '/';
}

/* Returns where a redirect leads, which lasts until the handle's next request, or NULL. */
static const char *ask_once(CURL *handle, exchange *state, const char *url, const char *token)
{
    skf__http_answer *answer = state->answer;
    if (!is_web_address(url)) {
        snprintf(answer->failure, sizeof answer->failure, "the %s is not an http or https address",
                 url == state->request->url ? "endpoint" : "redirect");
        return NULL;
    }
    curl.curl_easy_setopt(handle, CURLOPT_URL, url);
    curl.curl_easy_setopt(handle, CURLOPT_HTTPAUTH, token ? CURLAUTH_BEARER : CURLAUTH_BASIC);
    curl.curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, token);
    answer->status = 0;
    const CURLcode code = curl.curl_easy_perform(handle);
    if (code != CURLE_OK) {
        snprintf(answer->failure, sizeof answer->failure, "%.200s (libcurl error %d)", state->failure, (int)code);
        answer->may_recover = is_transient(code);
        return NULL;
    }
    curl_off_t wait = 0;
    curl.curl_easy_getinfo(handle, CURLINFO_RETRY_AFTER, &wait);
    if (wait > 0 && wait > answer->wait_seconds)
        answer->wait_seconds = wait;
    char *next = NULL;
    curl.curl_easy_getinfo(handle, CURLINFO_REDIRECT_URL, &next);
    if (next && state->is_linked && !state->request->receive) {
        answer->status = 200; /* the hub has said all that there is to say */
        return NULL;
    }
    return next;
}

bool skf__http_ask(const skf__http_request *request, skf__http_answer *answer, const char *who)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, load_curl);
    if (!curl.ready)
        return skf__fail(SKF_EUNSUPPORTED, who, "%s, or fetch %s yourself", curl.why.text, request->url);
    CURL *handle = curl.curl_easy_init();
    if (!handle)
        return skf__fail(SKF_ENOMEM, who, "libcurl is out of memory");
    *answer = (skf__http_answer){.size = -1, .start = -1, .wait_seconds = -1};
    exchange state = {.request = request, .answer = answer};
    configure(handle, &state);
    const char *next = ask_once(handle, &state, request->url, request->token);
    for (int redirects = 0; next && redirects < MAX_REDIRECTS; redirects++) {
        answer->has_left_hub |= !has_origin_of(next, request->url);
        next = ask_once(handle, &state, next, answer->has_left_hub ? NULL : request->token);
    }
    if (next)
        snprintf(answer->failure, sizeof answer->failure, "there are more than %d redirects", MAX_REDIRECTS);
    curl.curl_easy_cleanup(handle);
    return true;
}

/* Downloads through libcurl, which is loaded on first use: linking it would slow the start of every program. */
#include "formats/hub/download.h"

#include "core/files/atomic_file.h"
#include "core/library.h"
#include "core/sync.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <stdlib.h>

enum { CONNECT_SECONDS = 30, STALL_SECONDS = 120, MAX_REDIRECTS = 10 };

#define CURL_FUNCTIONS(X) \
    X(curl_global_init)   \
    X(curl_easy_init) X(curl_easy_setopt) X(curl_easy_perform) X(curl_easy_getinfo) X(curl_easy_cleanup)

static struct {
    CURL_FUNCTIONS(SKF__POINTER_TO)
    skf__reason why;
    bool ready;
} curl;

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

static size_t receive(char *data, size_t size, size_t count, void *file)
{
    return skf__atomic_write(file, data, size * count) ? size * count : 0;
}

static void set_from_environment(CURL *request, CURLoption option, const char *variable)
{
    const char *value = getenv(variable);
    if (value && *value)
        curl.curl_easy_setopt(request, option, value);
}

static bool transfer(CURL *request, const char *url, const char *token, skf__atomic_file *file, bool *absent,
                     const char *who)
{
    char reason[CURL_ERROR_SIZE] = "";
    curl.curl_easy_setopt(request, CURLOPT_URL, url);
    curl.curl_easy_setopt(request, CURLOPT_USERAGENT, "skiff/" SKF_VERSION);
    curl.curl_easy_setopt(request, CURLOPT_ERRORBUFFER, reason);
    curl.curl_easy_setopt(request, CURLOPT_WRITEFUNCTION, receive);
    curl.curl_easy_setopt(request, CURLOPT_WRITEDATA, file);
    curl.curl_easy_setopt(request, CURLOPT_NOSIGNAL, 1L);
    curl.curl_easy_setopt(request, CURLOPT_FAILONERROR, 1L);
    curl.curl_easy_setopt(request, CURLOPT_FOLLOWLOCATION, 1L);
    curl.curl_easy_setopt(request, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl.curl_easy_setopt(request, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl.curl_easy_setopt(request, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl.curl_easy_setopt(request, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    set_from_environment(request, CURLOPT_CAINFO, "SSL_CERT_FILE");
    set_from_environment(request, CURLOPT_CAINFO, "CURL_CA_BUNDLE");
    if (token) {
        curl.curl_easy_setopt(request, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl.curl_easy_setopt(request, CURLOPT_XOAUTH2_BEARER, token);
    }
    const CURLcode code = curl.curl_easy_perform(request);
    curl.curl_easy_setopt(request, CURLOPT_ERRORBUFFER, NULL);
    if (code == CURLE_OK)
        return true;
    long status = 0;
    curl.curl_easy_getinfo(request, CURLINFO_RESPONSE_CODE, &status);
    if (absent && status == 404)
        return *absent = true;
    const char *hint = status == 401 || status == 403 ? "; check the name, and set HF_TOKEN for a private model"
                       : status == 404                ? "; check the name, and that the model has this file"
                                                      : "";
    return skf__fail(SKF_EIO, who, "cannot download %s: %s (libcurl error %d)%s", url, reason, (int)code, hint);
}

bool skf__download(const char *url, const char *token, const char *path, bool *absent, const char *who)
{
    static skf__once_flag once = SKF__ONCE_INIT;
    skf__once(&once, load_curl);
    if (!curl.ready)
        return skf__fail(SKF_EUNSUPPORTED, who, "%s, or fetch %s yourself", curl.why.text, url);
    skf__atomic_file file;
    if (!skf__atomic_open(&file, path, who))
        return false;
    CURL *request = curl.curl_easy_init();
    const bool ok = request ? transfer(request, url, token, &file, absent, who)
                            : skf__fail(SKF_ENOMEM, who, "libcurl is out of memory");
    curl.curl_easy_cleanup(request);
    const bool is_absent = absent && *absent;
    return skf__atomic_close(&file, ok && !is_absent) || is_absent;
}

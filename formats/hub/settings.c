/* The hub's variables, and the token that `hf auth login` saves. */
#include "formats/hub/settings.h"

#include "core/files/folders.h"
#include "core/files/text_file.h"
#include "formats/input_file.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define SPACES " \t\r\n"

static const char *setting(const char *variable)
{
    const char *value = getenv(variable);
    return value && *value ? value : NULL;
}

/* The first of the two variables that is set, or else the second. */
static const char *either(const char *first, const char *second)
{
    return setting(first) ? first : second;
}

bool skf__hub_switch(const char *variable)
{
    static const char *const words[] = {"1", "ON", "YES", "TRUE"};
    const char *value = setting(variable);
    for (size_t i = 0; value && i < SKF__COUNT(words); i++)
        if (strcasecmp(value, words[i]) == 0)
            return true;
    return false;
}

const char *skf__hub_offline_reason(void)
{
    const char *variable = either("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
    return skf__hub_switch(variable) ? variable : NULL;
}

bool skf__hub_endpoint(char *url, const char *who)
{
    const char *given = setting("HF_ENDPOINT"), *endpoint = given ? given : "https://huggingface.co";
    size_t length = strlen(endpoint);
    while (length > 0 && endpoint[length - 1] == '/')
        length--;
    return skf__format_path(url, who, "%.*s", (int)length, endpoint);
}

/* No shell expands the tilde of a variable that a service or a container sets. */
static bool expand(char *path, const char *start, const char *rest, const char *who)
{
    const char *user = setting("HOME");
    if (start[0] != '~' || (start[1] != '/' && start[1] != '\0'))
        return skf__format_path(path, who, "%s%s", start, rest);
    return user ? skf__format_path(path, who, "%s%s%s", user, start + 1, rest)
                : skf__fail(SKF_EIO, who, "there is no folder to download into; set HF_HOME");
}

bool skf__hub_home(char *path, const char *who)
{
    const char *own = setting("HF_HOME"), *caches = setting("XDG_CACHE_HOME");
    return own ? expand(path, own, "", who) : expand(path, caches ? caches : "~/.cache", "/huggingface", who);
}

static bool given_or_in_home(char *path, const char *variable, const char *name, const char *who)
{
    const char *given = setting(variable);
    char home[PATH_MAX];
    return given ? expand(path, given, "", who)
                 : skf__hub_home(home, who) && skf__format_path(path, who, "%s/%s", home, name);
}

bool skf__hub_python_cache(char *path, const char *who)
{
    return given_or_in_home(path, either("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub", who);
}

static void trim(char *text)
{
    const char *start = skf__after_byte_order_mark(text);
    start += strspn(start, SPACES);
    size_t length = strlen(start);
    while (length > 0 && strchr(SPACES, start[length - 1]))
        length--;
    memmove(text, start, length);
    text[length] = '\0';
}

bool skf__read_note(const char *path, char *text, size_t size, const char *who)
{
    *text = '\0';
    if (access(path, F_OK) != 0 && (errno == ENOENT || errno == ENOTDIR))
        return true;
    SKF__INPUT skf__input_file file;
    if (!skf__input_open(&file, path, who))
        return false;
    if ((size_t)file.size >= size)
        return skf__fail(SKF_EFORMAT, who, "%s is damaged: it has more than %zu bytes", path, size - 1);
    if (!skf__input_read(&file, 0, text, (size_t)file.size))
        return false;
    text[file.size] = '\0';
    trim(text);
    return true;
}

bool skf__hub_token(char token[SKF__TOKEN_BYTES], const char *who)
{
    *token = '\0';
    if (skf__hub_switch("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return true;
    const char *origin = either("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"), *given = setting(origin);
    const bool fits = !given || snprintf(token, SKF__TOKEN_BYTES, "%s", given) < SKF__TOKEN_BYTES;
    trim(token);
    char path[PATH_MAX];
    if (!*token) {
        origin = path;
        if (!given_or_in_home(path, "HF_TOKEN_PATH", "token", who) ||
            !skf__read_note(path, token, SKF__TOKEN_BYTES, who))
            return false;
    }
    const char *end = token;
    while (*end > ' ' && *end <= '~')
        end++;
    return (fits && !*end) ||
           skf__fail(SKF_EINVAL, who, "%s does not hold a token, which is one word of ASCII; run `hf auth login`",
                     origin);
}

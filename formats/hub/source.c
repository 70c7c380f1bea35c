/* Finding a published file: in a folder, in a cache, or on a Hugging Face hub. */
#include "formats/hub/source.h"

#include "core/files/folders.h"
#include "formats/hub/download.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
enum { PART_BYTES = 128 };

typedef struct {
    char owner[PART_BYTES], model[PART_BYTES], revision[PART_BYTES];
} hub_name;

static const char *setting(const char *variable)
{
    const char *value = getenv(variable);
    return value && *value ? value : NULL;
}

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

/* A part goes into paths and URLs as it is, so it has no slash and does not start with a dot. */
static bool take_part(const char **text, char *part)
{
    const size_t length = strspn(*text, NAME_CHARACTERS);
    if (length == 0 || length >= PART_BYTES || **text == '.')
        return false;
    snprintf(part, PART_BYTES, "%.*s", (int)length, *text);
    *text += length;
    return true;
}

static bool parse_name(const char *text, hub_name *name)
{
    *name = (hub_name){.revision = "main"};
    if (!take_part(&text, name->owner) || *text++ != '/' || !take_part(&text, name->model))
        return false;
    const char *suffix = strrchr(name->model, '.');
    if (suffix && strcmp(suffix, ".safetensors") == 0) /* a mistyped path, which no server should hear of */
        return false;
    return !*text || (*text++ == '@' && take_part(&text, name->revision) && !*text);
}

static bool find_home(char *home, const char *who)
{
    const char *own = setting("HF_HOME"), *caches = setting("XDG_CACHE_HOME"), *user = setting("HOME");
    if (own)
        return skf__format_path(home, who, "%s", own);
    if (caches || user)
        return skf__format_path(home, who, "%s%s/huggingface", caches ? caches : user, caches ? "" : "/.cache");
    return skf__fail(SKF_EIO, who, "there is no folder to download into; set HF_HOME");
}

/* Whether Python's huggingface_hub has the file already. Its cache maps a revision to a commit's snapshot. */
static bool in_hub_cache(const char *home, const hub_name *name, const char *file, char *path, const char *who)
{
    const char *cache = setting("HF_HUB_CACHE");
    char folder[PATH_MAX], commit[PART_BYTES], line[PART_BYTES] = "";
    if (!skf__format_path(folder, who, "%s%s/models--%s--%s", cache ? cache : home, cache ? "" : "/hub", name->owner,
                          name->model) ||
        !skf__format_path(path, who, "%s/refs/%s", folder, name->revision))
        return false;
    FILE *reference = fopen(path, "re");
    const char *text = reference && fgets(line, sizeof line, reference) ? line : name->revision;
    if (reference)
        fclose(reference);
    return take_part(&text, commit) && skf__format_path(path, who, "%s/snapshots/%s/%s", folder, commit, file) &&
           exists(path);
}

static bool download(const hub_name *name, const char *file, const char *folder, char *path, bool *absent,
                     const char *who)
{
    const char *endpoint = setting("HF_ENDPOINT"), *offline = setting("HF_HUB_OFFLINE");
    if (offline && !strchr("0fFnN", *offline))
        return absent && exists(folder) ? (*absent = true)
                                        : skf__fail(SKF_EIO, who, "%s is not there, and HF_HUB_OFFLINE is set", path);
    endpoint = endpoint ? endpoint : "https://huggingface.co";
    const size_t length = strlen(endpoint);
    char url[PATH_MAX];
    if (!skf__format_path(url, who, "%s%s%s/%s/resolve/%s/%s", endpoint, endpoint[length - 1] == '/' ? "" : "/",
                          name->owner, name->model, name->revision, file) ||
        !skf__make_folders(folder, who) || !skf__download(url, setting("HF_TOKEN"), path, absent, who))
        return false;
    if ((absent && *absent) || !strstr(file, ".safetensors") || strstr(file, ".json"))
        return true;
    /* A proxy's login page must not stay in the cache. */
    skf__safetensors *weights = skf__safetensors_open(path, who);
    if (!weights && skf_error() == SKF_EFORMAT)
        unlink(path);
    skf__safetensors_close(weights);
    return skf_error() == SKF_OK;
}

static bool find(const char *source, const char *file, char *path, bool *absent, const char *who)
{
    struct stat status;
    if (!skf__given(source, who, "the source") || skf_error() != SKF_OK)
        return false;
    if (stat(source, &status) == 0) {
        if (!S_ISDIR(status.st_mode))
            return skf__fail(SKF_EIO, who, "%s is a file, and not the folder with %s", source, file);
        if (!skf__format_path(path, who, "%s/%s", source, file))
            return false;
        if (absent)
            *absent = !exists(path);
        return absent || exists(path) || skf__fail(SKF_EIO, who, "%s has no %s", source, file);
    }
    hub_name name;
    if (!parse_name(source, &name))
        return skf__fail(SKF_EIO, who, "%s is not a file, a folder, or a name such as timm/resnet18.a1_in1k", source);
    char home[PATH_MAX], folder[PATH_MAX];
    if (!find_home(home, who))
        return false;
    if (in_hub_cache(home, &name, file, path, who))
        return true;
    return skf_error() == SKF_OK &&
           skf__format_path(folder, who, "%s/skiff/%s/%s/%s", home, name.owner, name.model, name.revision) &&
           skf__format_path(path, who, "%s/%s", folder, file) &&
           (exists(path) || download(&name, file, folder, path, absent, who));
}

bool skf__source_file(const char *source, const char *name, char *path, const char *who)
{
    return find(source, name, path, NULL, who);
}

bool skf__source_optional_file(const char *source, const char *name, char *path, const char *who)
{
    bool absent = false;
    const bool ok = find(source, name, path, &absent, who);
    if (absent)
        *path = '\0';
    return ok;
}

/* Finding a published file: in a folder, in Python's cache or skiff's, or on a Hugging Face hub. */
#include "formats/hub/source.h"

#include "core/files/atomic_file.h"
#include "core/files/folders.h"
#include "formats/hub/download.h"
#include "formats/hub/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
enum { PART_BYTES = 128 };

typedef struct {
    char owner[PART_BYTES], model[PART_BYTES], revision[PART_BYTES];
} hub_name;

typedef struct {
    hub_name model;
    const char *file, *who;
    bool is_optional;
    char folder[PATH_MAX];   /* skiff's, for this revision */
    char commit[PART_BYTES]; /* that all of the model's files come from, or "" before the first */
    bool is_settled;         /* `path` is the answer, and is empty for a file that is absent */
    char *path;
} search;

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
    /* A mistyped path, which no server should hear of. */
    if (suffix && (strcmp(suffix, ".safetensors") == 0 || strcmp(suffix, ".json") == 0))
        return false;
    return !*text || (*text++ == '@' && take_part(&text, name->revision) && !*text);
}

static bool read_commit(search *s, const char *folder, const char *name)
{
    char path[PATH_MAX], text[PART_BYTES];
    if (!skf__format_path(path, s->who, "%s/%s", folder, name) || !skf__read_note(path, text, sizeof text, s->who))
        return false;
    const char *rest = text;
    take_part(&rest, s->commit);
    return true;
}

static bool settle(search *s, bool is_absent)
{
    if (is_absent)
        *s->path = '\0';
    s->is_settled = true;
    return true;
}

/* Python's cache maps a revision to a commit, and keeps each commit's files and a note of those that it lacks. */
static bool search_caches(search *s)
{
    const char *who = s->who;
    char cache[PATH_MAX], python[PATH_MAX], references[PATH_MAX], note[PATH_MAX];
    *s->commit = '\0';
    if (!skf__hub_python_cache(cache, who) ||
        !skf__format_path(python, who, "%s/models--%s--%s", cache, s->model.owner, s->model.model) ||
        !skf__format_path(references, who, "%s/refs", python) || !read_commit(s, s->folder, ".commit") ||
        (!*s->commit && !read_commit(s, references, s->model.revision)))
        return false;
    const char *snapshot = *s->commit ? s->commit : s->model.revision;
    if (skf__format_path(s->path, who, "%s/snapshots/%s/%s", python, snapshot, s->file) && exists(s->path))
        return settle(s, false);
    if (skf__format_path(s->path, who, "%s/%s", s->folder, s->file) && exists(s->path))
        return settle(s, false);
    if (s->is_optional &&
        ((skf__format_path(note, who, "%s/.no_exist/%s/%s", python, snapshot, s->file) && exists(note)) ||
         (skf__format_path(note, who, "%s/.%s.absent", s->folder, s->file) && exists(note))))
        return settle(s, true);
    return skf_error() == SKF_OK;
}

static bool fetch(search *s)
{
    char model[2 * PART_BYTES], note[PATH_MAX];
    snprintf(model, sizeof model, "%s/%s", s->model.owner, s->model.model);
    skf__download_job job = {model, s->model.revision, s->file, s->folder, s->who, .is_optional = s->is_optional};
    if (skf__is_commit(s->commit))
        memcpy(job.commit, s->commit, strlen(s->commit) + 1);
    if (!skf__download(&job))
        return false;
    /* Without a commit, a 404 may as well mean that the model is not there yet. */
    if (*job.commit && (!skf__format_path(note, s->who, "%s/.commit", s->folder) ||
                        !(exists(note) || skf__write_file(note, job.commit, strlen(job.commit), s->who)) ||
                        (job.is_absent && !(skf__format_path(note, s->who, "%s/.%s.absent", s->folder, s->file) &&
                                            skf__write_file(note, "", 0, s->who)))))
        return false;
    return settle(s, job.is_absent);
}

/* Of several processes that want one model, one downloads and the others then find its files. */
static bool fetch_in_turn(search *s)
{
    char path[PATH_MAX];
    if (!skf__make_folders(s->folder, s->who) || !skf__format_path(path, s->who, "%s/.lock", s->folder))
        return false;
    const int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return skf__fail(SKF_EIO, s->who, "cannot write %s: %m", path);
    int result = flock(lock, LOCK_EX | LOCK_NB);
    if (result != 0 && errno == EWOULDBLOCK)
        skf__warn(s->who, "waiting for another download into %s", s->folder);
    while (result != 0 && (errno == EWOULDBLOCK || errno == EINTR))
        result = flock(lock, LOCK_EX);
    /* Some cluster file systems have no locks. Two writers there make a file of the wrong size, which is refused. */
    const bool ok = search_caches(s) && (s->is_settled || fetch(s));
    close(lock);
    return ok;
}

static bool search_hub(search *s)
{
    char home[PATH_MAX];
    if (!skf__hub_home(home, s->who) ||
        !skf__format_path(s->folder, s->who, "%s/skiff/%s/%s/%s", home, s->model.owner, s->model.model,
                          s->model.revision) ||
        !search_caches(s))
        return false;
    const char *offline = skf__hub_offline_reason();
    if (s->is_settled || !offline)
        return s->is_settled || fetch_in_turn(s);
    return s->is_optional ? settle(s, true)
                          : skf__fail(SKF_EIO, s->who, "%s is not there, and %s is set", s->path, offline);
}

static bool find(const char *source, const char *file, bool is_optional, char *path, const char *who)
{
    if (!skf__given(source, who, "the source") || skf_error() != SKF_OK)
        return false;
    search s = {.file = file, .who = who, .is_optional = is_optional, .path = path};
    struct stat status;
    if (stat(source, &status) != 0)
        return parse_name(source, &s.model)
                   ? search_hub(&s)
                   : skf__fail(SKF_EIO, who, "%s is not a file, a folder, or a name on the hub such as owner/model",
                               source);
    if (!S_ISDIR(status.st_mode))
        return skf__fail(SKF_EIO, who, "%s is a file, and not the folder with %s", source, file);
    if (!skf__format_path(path, who, "%s/%s", source, file))
        return false;
    /* A link that leads nowhere is left for its reader to report. */
    if (lstat(path, &status) == 0 || errno != ENOENT)
        return true;
    return is_optional ? settle(&s, true) : skf__fail(SKF_EIO, who, "%s has no %s", source, file);
}

bool skf__source_file(const char *source, const char *name, char *path, const char *who)
{
    return find(source, name, false, path, who);
}

bool skf__source_optional_file(const char *source, const char *name, char *path, const char *who)
{
    return find(source, name, true, path, who);
}

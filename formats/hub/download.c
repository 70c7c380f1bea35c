/* A download asks for the file's version, appends to the part that it has of that version, and retries. */
#include "formats/hub/download.h"

#include "core/files/atomic_file.h"
#include "core/files/folders.h"
#include "core/files/text_file.h"
#include "core/text.h"
#include "formats/hub/meter.h"
#include "formats/hub/settings.h"
#include "formats/safetensors.h"

#include <fcntl.h>
#include <unistd.h>

/* The first two are those of the hub's own client. */
enum { RETRIES = 5, LONGEST_BACK_OFF = 8, LONGEST_WAIT = 600 };

unsigned (*skf__download_sleep)(unsigned seconds) = sleep;

typedef enum { FINISHED, FAILED, TRY_AGAIN } outcome;

typedef struct {
    skf__download_job *job;
    char url[PATH_MAX], token[SKF__TOKEN_BYTES];
    char part[PATH_MAX], label[PATH_MAX]; /* the bytes so far, and the file that holds their version */
    int descriptor;                       /* of the part */
    int64_t length;                       /* of the part */
    skf__http_answer described, answer;   /* to the request for headers, and to the latest request */
    bool has_body, is_inconsistent;       /* the latest answer */
    skf__meter meter;
} transfer;

static bool cannot_write(const transfer *t)
{
    return skf__fail(SKF_EIO, t->job->who, "cannot write %s: %m", t->part);
}

static bool set_url(transfer *t)
{
    const skf__download_job *job = t->job;
    char endpoint[PATH_MAX], name[3 * NAME_MAX + 1] = "";
    for (const char *at = job->name; *at; at++) {
        const bool is_plain =
            strchr("._-", *at) || (*at >= '0' && *at <= '9') || ((*at | 32) >= 'a' && (*at | 32) <= 'z');
        skf__append_text(name, sizeof name, is_plain ? "%c" : "%%%02X", (unsigned char)*at);
    }
    return skf__hub_endpoint(endpoint, job->who) &&
           skf__format_path(t->url, job->who, "%s/%s/resolve/%s/%s", endpoint, job->model,
                            *job->commit ? job->commit : job->revision, name);
}

static const char *advice(const transfer *t)
{
    const skf__http_answer *answer = &t->answer;
    const bool is_denied = answer->status == 401 || answer->status == 403;
    if (answer->status == 0)
        return "; HF_HUB_OFFLINE=1 makes do with what is cached";
    if (is_denied && answer->has_left_hub && *t->token)
        return "; the hub redirected to another server, which does not get the token";
    if (strcmp(answer->error_code, "GatedRepo") == 0)
        return "; the model is gated, so accept its terms on the hub and run `hf auth login`";
    if (strcmp(answer->error_code, "RevisionNotFound") == 0)
        return "; the model has no such revision";
    if (is_denied)
        return *t->token ? "; check the name of the folder or the model, and that your token may read it"
                         : "; check the name of the folder or the model, and for a private one run `hf auth login` or "
                           "set HF_TOKEN";
    return answer->status == 404 ? "; check the name of the folder or the model, and that it has this file" : "";
}

/* The server's own words are left out, since they may quote the request. */
static const char *cause(transfer *t)
{
    if (!*t->answer.failure)
        snprintf(t->answer.failure, sizeof t->answer.failure, "the server answers %d", t->answer.status);
    return t->answer.failure;
}

static outcome give_up(transfer *t)
{
    skf__raise(SKF_EIO, t->job->who, "cannot download %s: %s%s", t->url, cause(t), advice(t));
    return FAILED;
}

static outcome judge(transfer *t)
{
    const skf__http_answer *answer = &t->answer;
    if (skf_error() != SKF_OK)
        return FAILED;
    if (*answer->failure)
        return answer->may_recover ? TRY_AGAIN : give_up(t);
    if (answer->status == 200 || answer->status == 206)
        return FINISHED;
    return answer->status == 408 || answer->status == 429 || answer->status >= 500 ? TRY_AGAIN : give_up(t);
}

static bool empty_part(transfer *t)
{
    t->length = 0;
    return ftruncate(t->descriptor, 0) == 0 || cannot_write(t);
}

/* Keeps what the part holds only if that is the start of the version that the hub has described. */
static bool open_part(transfer *t)
{
    const char *who = t->job->who, *version = *t->described.version ? t->described.version : t->job->commit;
    char stored[SKF__HEADER_BYTES];
    if (t->descriptor < 0)
        t->descriptor = open(t->part, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (t->descriptor < 0 || (t->length = lseek(t->descriptor, 0, SEEK_END)) < 0)
        return cannot_write(t);
    if (!skf__read_note(t->label, stored, sizeof stored, who))
        return false;
    if (*version && strcmp(stored, version) == 0 && t->length <= t->described.size)
        return true;
    return empty_part(t) && skf__write_file(t->label, version, strlen(version), who);
}

/* The file may change between two requests, unless they name a commit. */
static bool is_described_version(const transfer *t, const skf__http_answer *answer)
{
    const skf__http_answer *described = &t->described;
    if (described->size >= 0 && answer->size >= 0 && described->size != answer->size)
        return false;
    if (*t->job->commit)
        return true;
    return *answer->version && *described->version ? strcmp(answer->version, described->version) == 0
                                                   : answer->status == 200;
}

static bool receive(const skf__http_answer *answer, const void *data, size_t bytes, void *user)
{
    transfer *t = user;
    if (!t->has_body) {
        t->has_body = true;
        t->is_inconsistent = !is_described_version(t, answer) || (answer->status == 206 && answer->start != t->length);
        /* A server may ignore the range, and send everything. */
        if (t->is_inconsistent || (answer->status == 200 && !empty_part(t)))
            return false;
    }
    if (!skf__write_all(t->descriptor, data, bytes, t->part, t->job->who))
        return false;
    t->length += (int64_t)bytes;
    skf__meter_update(&t->meter, t->length, answer->size);
    return true;
}

static outcome fetch_rest(transfer *t)
{
    t->has_body = t->is_inconsistent = false;
    const skf__http_request request = {t->url, *t->token ? t->token : NULL, t->length, receive, t};
    const bool asked = skf__http_ask(&request, &t->answer, t->job->who);
    skf__meter_stop(&t->meter);
    if (!asked)
        return FAILED;
    if (t->is_inconsistent || t->answer.status == 416) {
        snprintf(t->answer.failure, sizeof t->answer.failure, "the file changed during the download");
        return empty_part(t) ? TRY_AGAIN : FAILED;
    }
    const outcome result = judge(t);
    const int64_t size = t->described.size >= 0 ? t->described.size : t->answer.size;
    if (result != FINISHED || size < 0 || t->length == size)
        return result;
    snprintf(t->answer.failure, sizeof t->answer.failure, "%lld of %lld bytes came", (long long)t->length,
             (long long)size);
    return TRY_AGAIN;
}

static outcome attempt(transfer *t)
{
    skf__download_job *job = t->job;
    const skf__http_answer *answer = &t->answer;
    if (!set_url(t) ||
        !skf__http_ask(&(skf__http_request){t->url, .token = *t->token ? t->token : NULL}, &t->answer, job->who))
        return FAILED;
    if (!*job->commit)
        memcpy(job->commit, answer->commit, sizeof job->commit);
    job->is_absent = job->is_optional && answer->status == 404 &&
                     (!*answer->error_code || strcmp(answer->error_code, "EntryNotFound") == 0);
    const outcome result = job->is_absent ? FINISHED : judge(t);
    if (job->is_absent || result != FINISHED)
        return result;
    t->described = *answer;
    if (!set_url(t) || !open_part(t))
        return FAILED;
    return t->length == t->described.size ? FINISHED : fetch_rest(t);
}

/* An attempt that gets further than all before it earns the retries anew. */
static bool persist(transfer *t)
{
    int64_t furthest = 0;
    for (int failures = 0;; failures++) {
        const outcome result = attempt(t);
        if (result != TRY_AGAIN)
            return result == FINISHED;
        if (t->length > furthest && t->length < t->described.size) {
            furthest = t->length;
            failures = 0;
        }
        const int64_t asked = t->answer.wait_seconds;
        if (failures == RETRIES)
            return give_up(t) == FINISHED;
        if (asked > LONGEST_WAIT)
            return skf__fail(SKF_EIO, t->job->who, "cannot download %s: %s, and asks to wait %lld seconds", t->url,
                             cause(t), (long long)asked);
        /* The server's count of seconds may be rounded down. */
        unsigned seconds = (unsigned)(asked >= 0 ? asked + 1 : skf__min(1 << failures, LONGEST_BACK_OFF));
        skf__warn(t->job->who, "%s: %s; trying again in %u s (%d of %d)", t->url, cause(t), seconds, failures + 1,
                  RETRIES);
        while (seconds > 0)
            seconds = skf__download_sleep(seconds);
    }
}

/* A proxy's login page must not stay in the cache. */
static bool check_contents(const transfer *t)
{
    const char *who = t->job->who, *suffix = strrchr(t->job->name, '.');
    if (suffix && strcmp(suffix, ".safetensors") == 0) {
        skf__safetensors *file = skf__safetensors_open(t->part, who);
        skf__safetensors_close(file);
        return skf_error() == SKF_OK;
    }
    const bool is_torch = suffix && strcmp(suffix, ".bin") == 0 && strstr(t->job->name, "pytorch_model");
    if (!is_torch && (!suffix || strcmp(suffix, ".json") != 0))
        return true;
    char start[256] = "";
    SKF__INPUT skf__input_file file;
    if (!skf__input_open(&file, t->part, who) ||
        !skf__input_read(&file, 0, start, (size_t)skf__min(file.size, sizeof start - 1)))
        return false;
    if (is_torch)
        return memcmp(start, "PK", 2) == 0 || *start == '\x80' || skf__input_refuse(&file, "a PyTorch file");
    const char *text = skf__after_byte_order_mark(start);
    text += strspn(text, " \t\r\n");
    return *text == '{' || *text == '[' || skf__input_refuse(&file, "JSON");
}

static bool publish(const transfer *t, const char *path)
{
    const bool ok =
        check_contents(t) && ((skf__sync_file(t->descriptor) && rename(t->part, path) == 0) || cannot_write(t));
    /* After a failed sync, the part may not hold what was written. */
    unlink(t->part);
    unlink(t->label);
    return ok;
}

bool skf__download(skf__download_job *job)
{
    transfer t = {.job = job, .descriptor = -1, .meter.name = job->name};
    char path[PATH_MAX];
    const bool ok = skf__format_path(path, job->who, "%s/%s", job->folder, job->name) &&
                    skf__format_path(t.part, job->who, "%s/.%s.part", job->folder, job->name) &&
                    skf__format_path(t.label, job->who, "%s/.%s.version", job->folder, job->name) &&
                    skf__hub_token(t.token, job->who) && persist(&t) && (job->is_absent || publish(&t, path));
    if (t.descriptor >= 0)
        close(t.descriptor);
    return ok;
}

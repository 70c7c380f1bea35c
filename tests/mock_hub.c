/* Answers as a Hugging Face hub does, with faults on demand. */
#include "tests/mock_hub.h"

#include "formats/hub/download.h"
#include "tests/sample_files.h"

#include <arpa/inet.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static mock_hub hub;
static int listener, port;
static const char *published, *notices;

static size_t read_published(const char *commit, const char *name, char *data, size_t room)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/%s", published, commit, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return SIZE_MAX;
    const size_t bytes = fread(data, 1, room, file);
    fclose(file);
    return bytes;
}

static void say(FILE *out, const char *request, bool is_head, const char *revision, const char *name, bool is_store)
{
    static char data[2 << 20];
    const bool is_fetch = !is_head && (is_store || !hub.redirects);
    const size_t turn = is_fetch ? (size_t)hub.fetches++ : SIZE_MAX;
    const hub_fault fault = turn < sizeof hub.faults / sizeof *hub.faults ? hub.faults[turn] : (hub_fault){0};
    if (fault.moves_on)
        hub.main = SECOND_COMMIT;
    const char *commit = strcmp(revision, "main") == 0 ? hub.main : revision;
    const size_t size = read_published(commit, name, data, sizeof data);
    const char *range = strstr(request, "Range: bytes=");
    const size_t start = range && !fault.ignores_range ? strtoul(range + 13, NULL, 10) - fault.misplaces_range : 0;
    const bool redirects = hub.redirects && !is_store;
    const char *answer = hub.answer_to_all ? hub.answer_to_all : fault.answer;
    fprintf(out, "HTTP/1.0 %s\r\n",
            answer             ? answer
            : size == SIZE_MAX ? "404 Not Found\r\nX-Error-Code: EntryNotFound"
            : redirects        ? "302 Found"
            : start            ? "206 Partial Content"
                               : "200 OK");
    if (!hub.hides_commit && !is_store && !answer)
        fprintf(out, "X-Repo-Commit: %s\r\n", commit);
    if (answer || size == SIZE_MAX) {
        fprintf(out, "\r\n%s", is_head ? "" : request);
    } else if (redirects) {
        fprintf(
            out,
            "X-Linked-Etag: \"%.4s\"\r\nX-Linked-Size: %zu\r\nLocation: http://localhost:%d/store/%s/%s\r\n\r\nmoved",
            commit, size, port, commit, name);
    } else {
        if (!hub.hides_version)
            fprintf(out, "ETag: \"%s%.4s\"\r\n", is_store ? "stored-" : "", commit);
        if (start)
            fprintf(out, "Content-Range: bytes %zu-%zu/%zu\r\n", start, size - 1, size);
        fprintf(out, "Content-Length: %zu\r\n\r\n", size - start);
        const size_t bytes = is_head ? 0 : fault.cut_after ? fault.cut_after : size - start;
        hub.bytes_sent += bytes;
        fwrite(data + start, 1, bytes, out);
    }
}

static void answer(int client)
{
    char request[2048] = "", method[8], revision[128], name[128];
    for (size_t length = 0; !strstr(request, "\r\n\r\n"); length = strlen(request))
        if (recv(client, request + length, sizeof request - 1 - length, 0) <= 0)
            return;
    hub.requests++;
    const char *authorization = strstr(request, "Authorization: ");
    const bool is_store = sscanf(request, "%7s /store/%127[^/]/%127s", method, revision, name) == 3;
    if (!is_store && sscanf(request, "%7s /me/net/resolve/%127[^/]/%127s", method, revision, name) != 3)
        return;
    hub.store_saw_token |= is_store && authorization;
    if (!is_store)
        snprintf(hub.authorization, sizeof hub.authorization, "%.*s",
                 authorization ? (int)strcspn(authorization + 15, "\r") : 0, authorization ? authorization + 15 : "");
    /* The whole answer is made first, so the counts are final before the client hears anything. */
    char *text;
    size_t bytes;
    FILE *out = open_memstream(&text, &bytes);
    say(out, request, strcmp(method, "HEAD") == 0, revision, name, is_store);
    fclose(out);
    send(client, text, bytes, MSG_NOSIGNAL);
    free(text);
}

static void *serve(void *unused)
{
    /* Not close(), which tests/faults makes fail. */
    for (int client; (client = accept(listener, NULL, NULL)) >= 0; syscall(SYS_close, client))
        answer(client);
    return unused;
}

static unsigned note_wait(unsigned seconds)
{
    const size_t length = strlen(hub.waits);
    snprintf(hub.waits + length, sizeof hub.waits - length, "%u ", seconds);
    return 0;
}

mock_hub *start_hub(void)
{
    hub.main = FIRST_COMMIT;
    published = temp_path("published");
    notices = temp_path("notices");
    ck_assert(freopen(notices, "w", stderr));
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    listener = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert(bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 8) == 0);
    getsockname(listener, (struct sockaddr *)&address, &size);
    char endpoint[64];
    snprintf(endpoint, sizeof endpoint, "http://127.0.0.1:%d/", port = ntohs(address.sin_port));
    static const char *const variables[] = {"HF_HUB_CACHE",
                                            "HUGGINGFACE_HUB_CACHE",
                                            "HF_HUB_OFFLINE",
                                            "TRANSFORMERS_OFFLINE",
                                            "HF_TOKEN",
                                            "HUGGING_FACE_HUB_TOKEN",
                                            "HF_TOKEN_PATH",
                                            "HF_HUB_DISABLE_IMPLICIT_TOKEN",
                                            "HF_HUB_DISABLE_PROGRESS_BARS"};
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++)
        unsetenv(variables[i]);
    setenv("HF_ENDPOINT", endpoint, 1);
    setenv("HF_HOME", temp_path("home"), 1);
    setenv("no_proxy", "*", 1);
    skf__download_sleep = note_wait;
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, serve, NULL), 0);
    pthread_detach(thread);
    return &hub;
}

void publish_bytes(const char *commit, const char *name, const void *data, size_t bytes)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "published/%s/%s", commit, name);
    sample_bytes(path, data, bytes);
}

const char *hub_notices(void)
{
    size_t bytes;
    fflush(stderr);
    return (const char *)file_contents(notices, &bytes);
}

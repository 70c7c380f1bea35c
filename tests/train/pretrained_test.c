/* Published weights, from folders, caches and a small hub on the loopback interface. */
#include "core/files/folders.h"
#include "tests/train/training.h"

#include <arpa/inet.h>
#include <glob.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    int listener;
    char *weights;
    size_t bytes;
    pthread_t thread;
} hub;

static void answer(const hub *server, int client)
{
    char request[2048] = "";
    for (size_t length = 0; !strstr(request, "\r\n\r\n"); length = strlen(request))
        if (read(client, request + length, sizeof request - 1 - length) <= 0)
            return;
    const bool cut = strstr(request, "GET /me/cut/");
    if (strstr(request, "GET /me/net/resolve/v2/model.safetensors ") && strstr(request, "Bearer open-sesame")) {
        dprintf(client, "HTTP/1.0 302 Found\r\nLocation: /blob\r\n\r\n");
    } else if (strstr(request, "GET /blob ") || cut) {
        dprintf(client, "HTTP/1.0 200 OK\r\nContent-Length: %zu\r\n\r\n", server->bytes);
        send(client, server->weights, server->bytes - cut, MSG_NOSIGNAL);
    } else if (strstr(request, "GET /me/page/")) {
        dprintf(client, "HTTP/1.0 200 OK\r\n\r\n<html>Please log in</html>");
    } else {
        dprintf(client, "HTTP/1.0 404 Not Found\r\n\r\n");
    }
}

static void *serve(void *context)
{
    const hub *server = context;
    for (int client; (client = accept(server->listener, NULL, NULL)) >= 0; close(client))
        answer(server, client);
    return NULL;
}

static void publish(const char *folder, float value)
{
    skf_module *m = holder(VECTOR(value));
    char path[PATH_MAX];
    ck_assert(skf__make_folders(temp_path(folder), "test"));
    snprintf(path, sizeof path, "%s/model.safetensors", temp_path(folder));
    ck_assert_int_eq(skf_save(path, m), SKF_OK);
    skf_module_free(m);
}

/* Every test has a hub and a cache of its own, so none can reach the real ones. */
static void start_hub(hub *server)
{
    publish("published", 7);
    server->weights = read_file(temp_path("published/model.safetensors"), &server->bytes);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    server->listener = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert(bind(server->listener, (struct sockaddr *)&address, size) == 0 && listen(server->listener, 4) == 0);
    getsockname(server->listener, (struct sockaddr *)&address, &size);
    char endpoint[64];
    snprintf(endpoint, sizeof endpoint, "http://127.0.0.1:%d", ntohs(address.sin_port));
    setenv("HF_ENDPOINT", endpoint, 1);
    setenv("HF_HOME", temp_path("home"), 1);
    setenv("HF_TOKEN", "open-sesame", 1);
    setenv("no_proxy", "*", 1);
    unsetenv("HF_HUB_CACHE");
    unsetenv("HF_HUB_OFFLINE");
    ck_assert_int_eq(pthread_create(&server->thread, NULL, serve, server), 0);
}

static void stop_hub(hub *server)
{
    shutdown(server->listener, SHUT_RDWR);
    pthread_join(server->thread, NULL);
    close(server->listener);
    free(server->weights);
}

TEST(a_name_is_downloaded_once)
{
    hub server;
    start_hub(&server);
    skf_module *m = holder(VECTOR(0));
    skf_load_pretrained("me/net@v2", m);
    ASSERT_VALUES(weight(m), 7);
    setenv("HF_HUB_OFFLINE", "1", 1);
    skf_fill_(skf_detach(weight(m)), 0);
    skf_load_pretrained("me/net@v2", m);
    ASSERT_VALUES(weight(m), 7);
    skf_load_pretrained("me/net", m);
    ASSERT_ERROR(SKF_EIO, "HF_HUB_OFFLINE");
    skf_module_free(m);
    stop_hub(&server);
}

TEST(a_failed_download_leaves_nothing_in_the_cache)
{
    hub server;
    start_hub(&server);
    skf_module *m = holder(VECTOR(0));
    skf_load_pretrained("me/absent", m);
    ASSERT_ERROR(SKF_EIO, "404");
    skf_load_pretrained("me/cut", m);
    ASSERT_ERROR(SKF_EIO, "cannot download");
    skf_load_pretrained("me/page", m);
    ASSERT_ERROR(SKF_EFORMAT, "model.safetensors");
    glob_t found;
    ck_assert_int_eq(glob(temp_path("home/skiff/me/*/main/*"), 0, NULL, &found), GLOB_NOMATCH);
    const char *const bad[] = {"", "net", "../net", "me/..", "me/net/more", "me/net@", "me/net?x", "me/w.safetensors"};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        skf_load_pretrained(bad[i], m);
        ASSERT_ERROR(SKF_EIO, "is not a file, a folder, or a name");
    }
    ASSERT_VALUES(weight(m), 0);
    skf_module_free(m);
    stop_hub(&server);
}

TEST(folders_files_and_pythons_cache_need_no_download)
{
    hub server;
    start_hub(&server);
    skf_module *m = holder(VECTOR(0));
    publish("home/hub/models--me--cached/snapshots/abc123", 3);
    ck_assert(skf__make_folders(temp_path("home/hub/models--me--cached/refs"), "test"));
    write_file(temp_path("home/hub/models--me--cached/refs/main"), "abc123", 6);
    const char *const sources[] = {temp_path("published"), "me/cached", temp_path("published/model.safetensors")};
    for (int i = 0; i < 3; i++) {
        skf_load_pretrained(sources[i], m);
        ASSERT_VALUES(weight(m), i == 1 ? 3 : 7);
    }
    skf_module_free(m);
    stop_hub(&server);
}

/* Downloads from a hub that fails, changes and redirects. */
#include "formats/hub/source.h"
#include "tests/mock_hub.h"
#include "tests/sample_files.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define OLD "the first version of a file, in fifty bytes or so."
#define NEW "THE SECOND VERSION OF A FILE, OF THE VERY SAME SIZE"
#define CACHE "home/skiff/me/net/main/"
#define PYTHON "home/hub/models--me--net/"
enum { SIZE = sizeof OLD - 1 };

static void put(const char *name, const char *text)
{
    sample_bytes(name, text, strlen(text));
}

static mock_hub *hub_with_notes(void)
{
    publish_bytes(FIRST_COMMIT, "notes.txt", OLD, SIZE);
    publish_bytes(SECOND_COMMIT, "notes.txt", NEW, SIZE);
    return start_hub();
}

/* The file's text, or "" after an error. */
static const char *get(const char *name)
{
    char path[PATH_MAX];
    size_t bytes;
    return skf__source_file("me/net", name, path, "test") ? (const char *)file_contents(path, &bytes) : "";
}

static bool is_absent(const char *name)
{
    char path[PATH_MAX];
    ck_assert_msg(skf__source_optional_file("me/net", name, path, "test"), "%s", skf_error_message());
    return !*path;
}

static void assert_notes(const char *expected)
{
    const char *text = get("notes.txt");
    ASSERT_OK();
    ck_assert_uint_eq(strlen(text), SIZE);
    ck_assert_mem_eq(text, expected, SIZE);
}

TEST(passing_faults_are_retried_with_growing_waits)
{
    mock_hub *hub = hub_with_notes();
    const char *const answers[] = {"408 Timeout", "429 Slow", "500 Oops", "503 Busy", "529 Overloaded"};
    for (int i = 0; i < 5; i++)
        hub->faults[i].answer = answers[i];
    assert_notes(OLD);
    ck_assert_str_eq(hub->waits, "1 2 4 8 8 ");
    ck_assert(strstr(hub_notices(), "the server answers 503; trying again in 8 s"));
}

TEST(a_server_that_stays_down_gets_six_attempts)
{
    mock_hub *hub = hub_with_notes();
    hub->answer_to_all = "502 Bad Gateway";
    char path[PATH_MAX];
    ck_assert(!skf__source_optional_file("me/net", "notes.txt", path, "test"));
    ASSERT_ERROR(SKF_EIO, "notes.txt: the server answers 502");
    ck_assert_int_eq(hub->requests, 6);
}

TEST(the_server_chooses_the_wait_within_reason)
{
    mock_hub *hub = hub_with_notes();
    hub->faults[0].answer = "503 Busy\r\nRetry-After: 30";
    hub->faults[1].answer = "429 Slow\r\nRateLimit: \"resolvers\";r=0;t=55";
    hub->faults[2].answer = "429 Slow\r\nRetry-After: Wed, 21 Oct 2015 07:28:00 GMT";
    hub->faults[3].answer = "429 Slow\r\nRetry-After: 86400";
    get("notes.txt");
    ASSERT_ERROR(SKF_EIO, "asks to wait 86400 seconds");
    ck_assert_str_eq(hub->waits, "31 56 4 ");
}

TEST(refusals_are_final_and_say_what_to_do)
{
    mock_hub *hub = hub_with_notes();
    const char *const cases[][2] = {{"401 No", "run `hf auth login` or set HF_TOKEN"},
                                    {"403 No\r\nX-Error-Code: GatedRepo", "accept its terms"},
                                    {"404 No\r\nX-Error-Code: RevisionNotFound", "no such revision"},
                                    {"404 No\r\nX-Error-Code: RepoNotFound", "check the name"},
                                    {"302 Go\r\nLocation: file:///nothing", "not an http or https address"},
                                    {"302 Go\r\nLocation: /me/net/resolve/main/notes.txt", "more than 10 redirects"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char path[PATH_MAX];
        hub->answer_to_all = cases[i][0];
        skf__source_optional_file("me/net", "notes.txt", path, "test");
        ASSERT_ERROR(SKF_EIO, cases[i][1]);
    }
    ck_assert_str_eq(hub->waits, "");
}

TEST_LOOP(a_broken_download_goes_on_where_it_stopped, 4)
{
    mock_hub *hub = hub_with_notes();
    hub->redirects = index & 1;
    hub->hides_commit = index & 2;
    for (int i = 0; i < 9; i++)
        hub->faults[i].cut_after = 5;
    assert_notes(OLD);
    ck_assert_uint_eq(hub->bytes_sent, SIZE);
    ck_assert_str_eq(hub->waits, "1 1 1 1 1 1 1 1 1 ");
}

TEST_LOOP(a_later_call_resumes_only_the_same_version, 2)
{
    mock_hub *hub = hub_with_notes();
    hub->faults[0].cut_after = 20;
    hub->faults[1].answer = "403 No";
    get("notes.txt");
    ASSERT_ERROR(SKF_EIO, "403");
    ck_assert_int_ne(access(temp_path(CACHE "notes.txt"), F_OK), 0);
    hub->main = index ? SECOND_COMMIT : FIRST_COMMIT;
    assert_notes(index ? NEW : OLD);
    ck_assert_uint_eq(hub->bytes_sent, index ? 20 + SIZE : SIZE);
    ck_assert_int_ne(access(temp_path(CACHE ".notes.txt.part"), F_OK), 0);
}

/* The change comes between the request for the version and the one for the rest of the bytes. */
TEST_LOOP(a_file_that_changes_meanwhile_is_never_mixed, 3)
{
    mock_hub *hub = hub_with_notes();
    hub->hides_commit = index > 0;
    hub->hides_version = index > 1;
    hub->faults[0].cut_after = 20;
    hub->faults[1].moves_on = true;
    assert_notes(index ? NEW : OLD);
}

TEST_LOOP(a_server_may_get_ranges_wrong, 3)
{
    mock_hub *hub = hub_with_notes();
    hub->faults[0].cut_after = 20;
    hub->faults[1] =
        (hub_fault){index == 2 ? "416 No" : NULL, .ignores_range = index == 0, .misplaces_range = index == 1};
    assert_notes(OLD);
}

TEST(all_files_of_a_model_come_from_one_commit)
{
    mock_hub *hub = hub_with_notes();
    publish_bytes(FIRST_COMMIT, "config.json", "{}", 2);
    ck_assert_str_eq(get("config.json"), "{}");
    hub->main = SECOND_COMMIT;
    assert_notes(OLD);
}

TEST(pythons_cache_gives_its_files_its_gaps_and_its_commit)
{
    mock_hub *hub = hub_with_notes();
    hub->main = SECOND_COMMIT;
    put(PYTHON "refs/main", FIRST_COMMIT);
    put(PYTHON "snapshots/" FIRST_COMMIT "/config.json", "[]");
    put(PYTHON ".no_exist/" FIRST_COMMIT "/extra.json", "");
    ck_assert_str_eq(get("config.json"), "[]");
    ck_assert(is_absent("extra.json"));
    ck_assert_int_eq(hub->requests, 0);
    assert_notes(OLD);
}

TEST(an_absent_file_is_asked_for_once)
{
    const mock_hub *hub = hub_with_notes();
    ck_assert(is_absent("extra.json") && is_absent("extra.json"));
    ck_assert_int_eq(hub->requests, 1);
    get("extra.json");
    ASSERT_ERROR(SKF_EIO, "404");
}

TEST(only_a_true_word_means_offline)
{
    const mock_hub *hub = hub_with_notes();
    const char *const words[] = {"1", "on", "Yes", "TRUE", "OFF", "0", "false", "no", ""};
    for (int i = 0; i < 9; i++) {
        setenv("HF_HUB_OFFLINE", words[i], 1);
        get("extra.json");
        ASSERT_ERROR(SKF_EIO, i < 4 ? "HF_HUB_OFFLINE is set" : "404");
        ck_assert_int_eq(hub->requests, i < 4 ? 0 : i - 3);
    }
}

TEST(the_token_comes_from_the_environment_or_the_login)
{
    const mock_hub *hub = hub_with_notes();
    const char *const steps[][3] = {{"HF_TOKEN", "", "Bearer saved"},
                                    {"HF_TOKEN_PATH", temp_path("elsewhere"), "Bearer moved"},
                                    {"HF_TOKEN", " given\n", "Bearer given"},
                                    {"HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", ""}};
    put("home/token", "saved\r\n");
    put("elsewhere", "moved");
    for (int i = 0; i < 4; i++) {
        setenv(steps[i][0], steps[i][1], 1);
        get("extra.json");
        ASSERT_ERROR(SKF_EIO, "404");
        ck_assert_str_eq(hub->authorization, steps[i][2]);
    }
}

TEST(the_token_follows_a_redirect_within_the_hub)
{
    mock_hub *hub = hub_with_notes();
    hub->faults[0].answer = "307 Moved\r\nLocation: /me/net/resolve/main/notes.txt";
    put("home/token", "sesame");
    assert_notes(OLD);
    ck_assert_int_eq(hub->fetches, 2);
    ck_assert_str_eq(hub->authorization, "Bearer sesame");
}

TEST(the_token_reaches_no_other_host_and_enters_no_message)
{
    mock_hub *hub = hub_with_notes();
    hub->redirects = true;
    hub->faults[0].answer = "500 sesame\r\nX-Error-Message: sesame\r\nX-Error-Code: sesame";
    hub->faults[1].answer = "401 sesame";
    put("home/token", "sesame");
    get("notes.txt");
    ck_assert(!strstr(skf_error_message(), "sesame"));
    ASSERT_ERROR(SKF_EIO, "does not get the token");
    assert_notes(OLD);
    ck_assert_str_eq(hub->authorization, "Bearer sesame");
    ck_assert(!hub->store_saw_token && !strstr(hub_notices(), "sesame"));
    setenv("HF_TOKEN", "open\nsesame", 1);
    get("extra.json");
    ck_assert(!strstr(skf_error_message(), "sesame"));
    ASSERT_ERROR(SKF_EINVAL, "HF_TOKEN does not hold a token");
}

TEST_LOOP(a_login_page_does_not_stay_in_the_cache, 2)
{
    const mock_hub *hub = start_hub();
    const char *name = index ? "config.json" : "model.safetensors";
    publish_bytes(FIRST_COMMIT, name, "<html>Please log in</html>", 26);
    for (int i = 1; i <= 2; i++) {
        get(name);
        ASSERT_ERROR(SKF_EFORMAT, "a web page");
        ck_assert_int_eq(hub->fetches, i);
    }
}

TEST(large_files_show_their_progress)
{
    hub_with_notes();
    static char zeros[1500000];
    char path[PATH_MAX];
    publish_bytes(FIRST_COMMIT, "large", zeros, sizeof zeros);
    publish_bytes(FIRST_COMMIT, "quiet", zeros, sizeof zeros);
    assert_notes(OLD);
    ck_assert(skf__source_file("me/net", "large", path, "test"));
    setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1", 1);
    ck_assert(skf__source_file("me/net", "quiet", path, "test"));
    const char *notices = hub_notices();
    ck_assert(strstr(notices, "downloading large 1.5/1.5 MB") && !strstr(notices, "quiet") &&
              !strstr(notices, "notes"));
}

static void *fetch_notes(void *path)
{
    return skf__source_file("me/net", "notes.txt", path, "test") ? path : NULL;
}

TEST(callers_that_want_one_file_share_one_download)
{
    const mock_hub *hub = hub_with_notes();
    pthread_t threads[4];
    static char paths[4][PATH_MAX];
    for (int i = 0; i < 4; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, fetch_notes, paths[i]), 0);
    for (int i = 0; i < 4; i++) {
        void *result;
        ck_assert(pthread_join(threads[i], &result) == 0 && result);
    }
    assert_notes(OLD);
    ck_assert_int_eq(hub->fetches, 1);
}

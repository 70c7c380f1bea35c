/* Published weights, whole or in shards, from folders, caches and a hub. */
#include "core/files/folders.h"
#include "tests/mock_hub.h"
#include "tests/sample_files.h"
#include "tests/train/training.h"

#include <stdlib.h>

#define PUBLISHED "published/" FIRST_COMMIT
#define INDEX "model.safetensors.index.json"

static skf_module *pair(const char *first, const char *second, float value)
{
    skf_module *m = skf_module_new(NULL, 0);
    skf_module_add_parameter(m, first, VECTOR(value));
    if (second)
        skf_module_add_parameter(m, second, VECTOR(value + 1));
    return m;
}

static void publish(const char *folder, const char *name, skf_module *owned)
{
    char path[PATH_MAX];
    ck_assert(skf__make_folders(temp_path(folder), "test"));
    snprintf(path, sizeof path, "%s/%s", temp_path(folder), name);
    ck_assert_int_eq(skf_save(path, owned), SKF_OK);
    skf_module_free(owned);
}

static void publish_index(const char *text)
{
    publish_bytes(FIRST_COMMIT, INDEX, text, strlen(text));
}

TEST(a_name_is_downloaded_once)
{
    start_hub();
    publish("published/v2", "model.safetensors", holder(VECTOR(7)));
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
}

TEST(a_mistyped_path_reaches_no_server)
{
    const mock_hub *hub = start_hub();
    skf_module *m = holder(VECTOR(0));
    const char *const bad[] = {"", "net", "../net", "me/..", "me/net/more", "me/net@", "me/net?x", "me/w.safetensors"};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        skf_load_pretrained(bad[i], m);
        ASSERT_ERROR(SKF_EIO, "is not a file, a folder, or a name");
    }
    ck_assert_int_eq(hub->requests, 0);
    skf_load_pretrained("me/net", m);
    ASSERT_ERROR(SKF_EIO, "model.safetensors: the server answers 404");
    ASSERT_VALUES(weight(m), 0);
    skf_module_free(m);
}

TEST(folders_files_and_caches_need_no_download)
{
    const mock_hub *hub = start_hub();
    skf_module *m = holder(VECTOR(0));
    publish("folder", "model.safetensors", holder(VECTOR(0.5)));
    publish("folder", "other.safetensors", holder(VECTOR(1.5)));
    publish("home/hub/models--me--cached/snapshots/abc123", "model.safetensors", holder(VECTOR(2.5)));
    publish("home/skiff/me/net/main", "model.safetensors", holder(VECTOR(3.5)));
    sample_bytes("home/hub/models--me--cached/refs/main", "abc123", 6);
    const char *const sources[] = {temp_path("folder"), temp_path("folder/other.safetensors"), "me/cached", "me/net"};
    for (int i = 0; i < 4; i++) {
        skf_load_pretrained(sources[i], m);
        ASSERT_VALUES(weight(m), i + 0.5);
    }
    ck_assert_int_eq(hub->requests, 0);
    skf_module_free(m);
}

TEST_LOOP(shards_load_as_one_file, 3)
{
    start_hub();
    publish(PUBLISHED, "one.safetensors", pair("c", "a", 1));
    publish(PUBLISHED, "two.safetensors", pair("b", NULL, 5));
    publish_index(
        "{\"weight_map\": {\"a\": \"one.safetensors\", \"b\": \"two.safetensors\", \"c\": \"one.safetensors\"}}");
    skf_module *m = pair("a", "b", 0);
    skf_module_add_parameter(m, "c", VECTOR(0));
    skf_load_pretrained(index == 0 ? "me/net" : temp_path(index == 1 ? PUBLISHED : PUBLISHED "/" INDEX), m);
    ASSERT_VALUES(skf_module_tensor(m, "a"), 2);
    ASSERT_VALUES(skf_module_tensor(m, "b"), 5);
    ASSERT_VALUES(skf_module_tensor(m, "c"), 1);
    skf_module_free(m);
}

TEST(an_index_is_checked_against_its_shards_and_stays_in_its_folder)
{
    publish(PUBLISHED, "one", pair("a", NULL, 1));
    publish(PUBLISHED, "both", pair("a", "b", 1));
    publish("published", "outside", pair("a", "b", 1));
    const char *const cases[][2] = {
        {"{\"weight_map\": {\"a\": \"../outside\"}}", "not the name of a file in its folder"},
        {"{\"weight_map\": {\"a\": \"/outside\"}}", "not the name of a file in its folder"},
        {"{\"weight_map\": {\"a\": \"..\"}}", "not the name of a file in its folder"},
        {"{\"weight_map\": {\"a\": 1}}", "names no shard for \"a\""},
        {"{\"weight_map\": {\"b\": \"one\"}}", "puts \"b\" in one, which does not have it"},
        {"{\"weight_map\": {\"a\": \"one\", \"b\": \"both\"}}", "two shards"},
        {"{\"weight_map\": {\"a\": \"one\"}}", "missing \"b\""},
        {"[]", "has no \"weight_map\""},
        {"{\"weight_map\": {\"a\": \"lost\"}}", "has no lost"}};
    skf_module *m = pair("a", "b", 0);
    for (int i = 0; i < 9; i++) {
        publish_index(cases[i][0]);
        skf_load_pretrained(temp_path(PUBLISHED), m);
        ASSERT_ERROR(i < 8 ? SKF_EFORMAT : SKF_EIO, cases[i][1]);
    }
    ASSERT_VALUES(skf_module_tensor(m, "a"), 0);
    skf_module_free(m);
}

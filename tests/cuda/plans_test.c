/* Plan keys, and the cache of plans on disk. */
#include "device/cuda/runtime/plans.h"
#include "tests/test.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

TEST(every_field_of_a_convolution_is_in_its_key)
{
    skf__conv_args args = {.bias = ""};
    int64_t alignments[4] = {0}, limit = 0;
    const skf__cache_key plain = skf__conv_key(&args, alignments, limit);
    void *fields[] = {&args.pass,     &args.dtype,       &args.channels_last, &args.flags,       &args.batch,
                      &args.groups,   &args.in_channels, &args.out_channels,  &args.window.rank, &alignments[0],
                      &alignments[1], &alignments[2],    &alignments[3],      &args.epilogue,    &limit};
    const size_t named = sizeof fields / sizeof *fields;
    for (size_t i = 0; i < named + sizeof args.window.axis / (sizeof(int64_t)); i++) {
        char *field = i < named ? fields[i] : (char *)args.window.axis + (i - named) * sizeof(int64_t);
        *field = 1;
        const skf__cache_key changed = skf__conv_key(&args, alignments, limit);
        ck_assert_msg(memcmp(&changed, &plain, sizeof plain) != 0, "field %zu", i);
        *field = 0;
    }
}

#define KEY(number) (&(skf__cache_key){{SKF__KEY_CONV, number}})

TEST(the_file_is_named_for_the_gpu_and_the_library)
{
    char path[80];
    unsetenv("SKIFF_CACHE_DIR");
    setenv("XDG_CACHE_HOME", "/cache", 1);
    ck_assert(skf__plan_file_path(path, sizeof path, "Some GPU/../1", 132, 91900));
    ck_assert_str_eq(path, "/cache/skiff/Some-GPU----1-132sm-cudnn91900.plans");
    ck_assert(!skf__plan_file_path(path, 20, "Some GPU", 132, 91900));
    setenv("SKIFF_CACHE_DIR", "", 1);
    ck_assert(!skf__plan_file_path(path, sizeof path, "Some GPU", 132, 91900));
}

TEST(a_saved_choice_comes_back_unless_any_byte_of_it_is_damaged)
{
    const char *path = temp_path("new/folder/plans");
    const skf__engine_choice saved = {5, 1, {{2, 3}}};
    skf__engine_choice found;
    ck_assert(!skf__plan_file_find(path, KEY(1), &found));
    skf__plan_file_add(path, KEY(1), &saved);
    const int file = open(path, O_RDWR);
    uint8_t byte = 0;
    for (off_t at = 0; pread(file, &byte, 1, at) == 1; at++) {
        ck_assert_int_eq(pwrite(file, &(uint8_t){(uint8_t)(byte ^ 1U << at % 8)}, 1, at), 1);
        ck_assert(!skf__plan_file_find(path, KEY(1), &found));
        ck_assert_int_eq(pwrite(file, &byte, 1, at), 1);
    }
    close(file);
    ck_assert(skf__plan_file_find(path, KEY(1), &found) && memcmp(&found, &saved, sizeof saved) == 0);
    ck_assert(!skf__plan_file_find(path, KEY(2), &found));
}

TEST(a_full_file_starts_afresh)
{
    const char *path = temp_path("plans");
    skf__engine_choice choice = {0};
    for (int i = 0; i < SKF__MAX_SAVED_PLANS; i++)
        skf__plan_file_add(path, KEY(i), &choice);
    ck_assert(skf__plan_file_find(path, KEY(SKF__MAX_SAVED_PLANS - 1), &choice));
    skf__plan_file_add(path, KEY(-1), &choice);
    ck_assert(skf__plan_file_find(path, KEY(-1), &choice) && !skf__plan_file_find(path, KEY(0), &choice));
}

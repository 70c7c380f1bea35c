/* The cache of compiled programs on disk. */
#include "device/cuda/program/saved.h"
#include "tests/test.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static char code[] = "some machine code";
static const skf__image image = {code, sizeof code};

static bool is_saved(const char *folder, const char *compiler, const char *source)
{
    skf__image found = {0};
    const bool has = skf__find_saved_program(folder, compiler, source, &found);
    ck_assert(!has || (found.bytes == image.bytes && memcmp(found.data, code, sizeof code) == 0));
    free(found.data);
    return has;
}

static int open_only_file(const char *folder)
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    glob_t files;
    ck_assert(glob(pattern, 0, NULL, &files) == 0 && files.gl_pathc == 1);
    const int file = open(files.gl_pathv[0], O_RDWR);
    globfree(&files);
    return file;
}

TEST(an_image_comes_back_for_its_own_source_and_compiler_unless_it_is_damaged)
{
    const char *folder = temp_path("new/programs");
    skf__save_program(folder, "13.0", "source", &image);
    ck_assert(is_saved(folder, "13.0", "source"));
    ck_assert(!is_saved(folder, "13.1", "source") && !is_saved(folder, "13.0", "sources"));
    const int file = open_only_file(folder);
    uint8_t byte = 0;
    off_t at = 0;
    for (; pread(file, &byte, 1, at) == 1; at++) {
        ck_assert_int_eq(pwrite(file, &(uint8_t){(uint8_t)(byte ^ 1U << at % 8)}, 1, at), 1);
        ck_assert(!is_saved(folder, "13.0", "source"));
        ck_assert_int_eq(pwrite(file, &byte, 1, at), 1);
    }
    while (at-- > 0)
        ck_assert(ftruncate(file, at) == 0 && !is_saved(folder, "13.0", "source"));
    close(file);
    skf__save_program(folder, "13.0", "source", &image);
    ck_assert(is_saved(folder, "13.0", "source"));
}

TEST(a_reader_never_meets_a_file_that_another_process_is_writing)
{
    const char *folder = temp_path("programs");
    const pid_t child = fork();
    for (int i = 0; i < 100; i++) {
        skf__save_program(folder, "", "source", &image);
        ck_assert(is_saved(folder, "", "source"));
    }
    if (child == 0)
        _exit(0);
    int status = 1;
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
    close(open_only_file(folder));
}

TEST(a_full_folder_starts_afresh_and_keeps_other_files)
{
    const char *folder = temp_path("programs");
    skf__save_program(folder, "", "old", &image);
    char path[PATH_MAX];
    for (int i = 1; i <= SKF__MOST_SAVED_PROGRAMS; i++) {
        snprintf(path, sizeof path, i < SKF__MOST_SAVED_PROGRAMS ? "%s/program-%d" : "%s/notes-%d", folder, i);
        close(creat(path, 0600));
    }
    skf__save_program(folder, "", "new", &image);
    ck_assert(is_saved(folder, "", "new") && !is_saved(folder, "", "old") && access(path, F_OK) == 0);
}

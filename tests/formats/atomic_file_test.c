/* A file is replaced whole or not at all. */
#include "core/files/atomic_file.h"
#include "tests/sample_files.h"

#include <dirent.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void assert_only_file(const char *text)
{
    size_t bytes;
    ck_assert_str_eq((char *)file_contents(temp_path("folder/file"), &bytes), text);
    DIR *folder = opendir(temp_path("folder"));
    int entries = 0;
    while (readdir(folder))
        entries++;
    closedir(folder);
    ck_assert_int_eq(entries, 3);
}

TEST(a_killed_write_leaves_the_old_file)
{
    const char *path = sample_bytes("folder/file", "old", 3);
    const pid_t child = fork();
    if (child == 0) {
        skf__atomic_file file;
        if (skf__atomic_open(&file, path, "save") && skf__atomic_write(&file, "half", 4))
            raise(SIGKILL);
        _exit(1);
    }
    int status;
    waitpid(child, &status, 0);
    ck_assert(WIFSIGNALED(status));
    size_t bytes;
    ck_assert_str_eq((char *)file_contents(path, &bytes), "old");
}

TEST(nothing_is_written_while_an_error_is_pending)
{
    const char *path = sample_bytes("folder/file", "old", 3);
    const skf_tensor t = skf_ones(SKF_DIMS(2, 2));
    skf_size(t, 7);
    ck_assert_int_ne(skf_npy_write(path, t), SKF_OK);
    ck_assert_int_ne(skf_png_write(path, t), SKF_OK);
    skf_error_clear();
    assert_only_file("old");
}

TEST(a_link_and_the_files_mode_survive)
{
    const char *path = sample_bytes("folder/file", "old", 3);
    ck_assert(chmod(path, 0600) == 0 && symlink(path, temp_path("link")) == 0);
    ck_assert(skf__write_file(temp_path("link"), "new", 3, "save"));
    assert_only_file("new");
    struct stat status;
    ck_assert(stat(path, &status) == 0 && (status.st_mode & 0777) == 0600);
}

TEST(a_bad_destination_is_named)
{
    sample_bytes("folder/file", "old", 3);
    ck_assert(!skf__write_file(temp_path("missing/file"), "", 0, "save"));
    ASSERT_ERROR(SKF_EIO, "missing/file: No such file");
    ck_assert(!skf__write_file(temp_path("folder"), "", 0, "save"));
    ASSERT_ERROR(SKF_EIO, "Is a directory");
    ck_assert(!skf__write_file("", "", 0, "save"));
    ASSERT_ERROR(SKF_EINVAL, "empty");
}

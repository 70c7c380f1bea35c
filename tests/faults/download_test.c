/* A download, with each call on a file failing in turn: the file is whole or absent, and the next call gets it. */
#include "formats/hub/source.h"
#include "tests/faults/disk.h"
#include "tests/mock_hub.h"
#include "tests/sample_files.h"

#include <stdio.h>
#include <stdlib.h>

#define TEXT "{\"hidden_size\": 8}"

TEST_LOOP(a_failing_disk_spoils_no_download, 3)
{
    const disk_fault fault = (disk_fault[]){DISK_FLAKY, DISK_FULL, DISK_INTERRUPTED}[index];
    publish_bytes(FIRST_COMMIT, "config.json", TEXT, strlen(TEXT));
    start_hub();
    int failures = 0;
    for (int allowed = 0, struck = true; struck; allowed++) {
        char home[16], path[PATH_MAX];
        snprintf(home, sizeof home, "%d", allowed);
        setenv("HF_HOME", temp_path(home), 1);
        disk_fail_after(fault, allowed);
        const bool ok = skf__source_file("me/net", "config.json", path, "test");
        struck = disk_failed();
        ck_assert_int_eq(skf_error(), ok ? SKF_OK : SKF_EIO);
        failures += !ok;
        skf_error_clear();
        size_t bytes;
        ck_assert_msg(skf__source_file("me/net", "config.json", path, "test"), "%s", skf_error_message());
        ck_assert_str_eq((const char *)file_contents(path, &bytes), TEXT);
    }
    ck_assert(fault == DISK_INTERRUPTED ? failures == 0 : failures >= 4);
}

/* Logs that are appended to hold whole records, whatever fails. */
#include "tests/faults/sweep.h"
#include "tests/sample_files.h"

#include <glob.h>
#include <string.h>
#include <unistd.h>

#define KEPT_ROWS "step,tag,value,time\n1,\"loss\",3,0.000\n"
#define OLD_ROWS KEPT_ROWS "2,\"loss\",2,0.000\n"
enum { FRAME_BYTES = 16, OPENING_RECORDS = 3 };

static skf_metrics *metrics;
static const char *folder;
static skf_tensor image;
static int calls_done;

static void put_old_log(int unused)
{
    (void)unused;
    sample_bytes("run/scalars.csv", OLD_ROWS, strlen(OLD_ROWS));
    folder = temp_path("run");
    image = sample_picture(4, 4);
}

static void resume_and_log(int unused)
{
    (void)unused;
    metrics = skf_metrics_new(folder, .resume_step = 2);
    calls_done = metrics != NULL;
    calls_done += skf_metrics_scalar(metrics, "loss", 2, 0.5) == SKF_OK;
    calls_done += skf_metrics_image(metrics, "picture", 2, image) == SKF_OK;
}

/* Counts the records of the one event file, if there is one, and removes it. */
static int take_records(void)
{
    glob_t found;
    if (glob(temp_path("run/events*"), 0, NULL, &found) != 0)
        return 0;
    size_t bytes, at = 0;
    const uint8_t *data = file_contents(found.gl_pathv[0], &bytes);
    int records = 0;
    for (uint64_t length; at < bytes; at += FRAME_BYTES + length, records++)
        memcpy(&length, data + at, sizeof length);
    ck_assert(at == bytes && unlink(found.gl_pathv[0]) == 0);
    globfree(&found);
    return records;
}

static void check_log(int unused, bool failed)
{
    (void)unused;
    ck_assert_int_eq(calls_done < 3, failed);
    if (metrics)
        ck_assert_int_eq(skf_metrics_scalar(metrics, "later", 3, 1), SKF_OK);
    skf_metrics_free(metrics);
    /* A point that failed may have reached the event file, which comes first. */
    const int records = take_records(), least = metrics ? OPENING_RECORDS + calls_done : 0;
    ck_assert(records == least || (calls_done == 1 && records == least + 1));
    ck_assert_int_eq(count_entries(folder), 1);

    size_t bytes;
    const char *text = (const char *)file_contents(temp_path("run/scalars.csv"), &bytes);
    if (!metrics) {
        ck_assert(strcmp(text, OLD_ROWS) == 0 || strcmp(text, KEPT_ROWS) == 0);
        return;
    }
    ck_assert(strncmp(text, KEPT_ROWS, strlen(KEPT_ROWS)) == 0);
    const char *row = text + strlen(KEPT_ROWS);
    if (calls_done >= 2) {
        ck_assert(strncmp(row, "2,\"loss\",0.5,", 13) == 0);
        row = strchr(row, '\n') + 1;
    }
    ck_assert(strncmp(row, "3,\"later\",1,", 12) == 0 && strchr(row, '\n') == text + bytes - 1);
}

TEST_LOOP(a_log_keeps_whole_records_and_goes_on_after_a_fault, DISK_FAULTS)
{
    const scenario logging = {put_old_log, resume_and_log, check_log};
    const int64_t failures = index == DISK_SOUND ? sweep_allocations(&logging, 0) : sweep_disk(&logging, 0, index);
    ck_assert(index == DISK_INTERRUPTED ? failures == 0 : failures > 8);
}

/* Event files and scalars.csv. */
#include "tests/train/training.h"

#include <glob.h>
#include <stdlib.h>

/* Checks the rows after the header, without their times. */
static void assert_rows(const char *const *rows, size_t count)
{
    ASSERT_OK();
    char *text = read_file(temp_path("runs/a/scalars.csv"), NULL);
    ck_assert_str_eq(strtok(text, "\n"), "step,tag,value,time");
    for (size_t i = 0; i < count; i++) {
        char *row = strtok(NULL, "\n");
        ck_assert_ptr_nonnull(row);
        *strrchr(row, ',') = '\0';
        ck_assert_str_eq(row, rows[i]);
    }
    ck_assert_ptr_null(strtok(NULL, "\n"));
    free(text);
}

TEST(tags_stay_text_in_the_csv_file)
{
    skf_metrics *log = skf_metrics_new(temp_path("runs/a"));
    skf_metrics_scalar(log, "a,\"b\" é", 1, 0.5);
    skf_metrics_scalar(log, "=1+1", 2, -INFINITY);
    skf_metrics_image(log, "picture", 2, skf_ones(SKF_DIMS(2, 2)));
    const char *const bad[] = {"two\nlines", "\xC3", "\xED\xA0\x80", "\xC0\xAF", "", NULL};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        skf_metrics_scalar(log, bad[i], 3, 0);
        ck_assert_int_eq(skf_metrics_scalar(log, "while an error is pending", 3, 0), SKF_EINVAL);
        ASSERT_ERROR(SKF_EINVAL, "the tag");
    }
    assert_rows((const char *[]){"1,\"a,\"\"b\"\" é\",0.5", "2,\"'=1+1\",-inf"}, 2);
    skf_metrics_free(log);
}

TEST(resuming_drops_later_rows_and_half_a_row)
{
    skf_metrics_free(skf_metrics_new(temp_path("runs/a")));
    const char killed[] = "step,tag,value,time\n1,\"x\",1,0\n2,\"x\",2,0\n3,\"x\",3,0\n1,\"y";
    write_file(temp_path("runs/a/scalars.csv"), killed, strlen(killed));
    skf_metrics *log = skf_metrics_new(temp_path("runs/a"), .resume_step = 2);
    skf_metrics_scalar(log, "x", 2, 4);
    skf_metrics_free(log);
    skf_metrics_free(skf_metrics_new(temp_path("runs/a")));
    assert_rows((const char *[]){"1,\"x\",1", "2,\"x\",4"}, 2);
    write_file(temp_path("runs/a/scalars.csv"), "somebody,else\n", 14);
    ck_assert_ptr_null(skf_metrics_new(temp_path("runs/a")));
    ASSERT_ERROR(SKF_EFORMAT, "other columns");
    ck_assert_ptr_null(skf_metrics_new(temp_path("runs/a/scalars.csv/below")));
    ASSERT_ERROR(SKF_EIO, "cannot make the folder");
}

TEST_LOOP(a_log_that_an_editor_has_saved_keeps_its_rows, 4)
{
    static const char *const files[][2] = {
        {"\xef\xbb\xbfstep,tag,value,time\r\n1,x,1,0\r\n7,x,2,0\r\n", "\xef\xbb\xbfstep,tag,value,time\r\n1,x,1,0\r\n"},
        {"step,tag,value,time\n1,\"x\",1,9.125", "step,tag,value,time\n1,\"x\",1,9.125\n"},
        {"step,tag,value,time\n1,\"x\",1.125", "step,tag,value,time\n"},
        {"step,tag,value,time", "step,tag,value,time\n"}};
    write_file(temp_path("scalars.csv"), files[index][0], strlen(files[index][0]));
    skf_metrics_free(skf_metrics_new(temp_path(""), .resume_step = 2));
    char *text = read_file(temp_path("scalars.csv"), NULL);
    ck_assert_str_eq(text, files[index][1]);
    free(text);
}

TEST(events_are_framed_records)
{
    skf_metrics *log = skf_metrics_new(temp_path("run"), .no_csv = true);
    skf_metrics_scalar(log, "loss", 300, 1.5);
    skf_metrics_image(log, "grid", 302, skf_ones(SKF_DIMS(4, 3, 2, 2)));
    skf_metrics_free(log);
    glob_t found;
    ck_assert(glob(temp_path("run/*"), 0, NULL, &found) == 0 && found.gl_pathc == 1);
    size_t bytes, at = 0, records = 0;
    char *data = read_file(found.gl_pathv[0], &bytes);
    for (uint64_t length; at < bytes; at += 16 + length, records++)
        memcpy(&length, data + at, sizeof length);
    ck_assert(at == bytes && records == 3);
    /* Field 2 is the step as a varint, and field 5 holds a value with a tag and a float. */
    const char scalar[] = "\x10\xAC\x02\x2A\x0D\x0A\x0B\x0A\x04loss\x15\x00\x00\xC0\x3F";
    ck_assert(memmem(data, bytes, scalar, sizeof scalar - 1) && memmem(data, bytes, "\x89PNG", 4));
    free(data);
    globfree(&found);
}

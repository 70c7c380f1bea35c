/* The progress bar, in a file and on a terminal. */
#include "tests/train/training.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

static void count_four_steps(skf_progress *progress)
{
    for (int i = 1; i <= 4; i++)
        skf_progress_step(progress, skf_full(SKF_DIMS(1, 1), i, .dtype = i % 2 ? SKF_BF16 : SKF_F32));
    skf_progress_free(progress);
    ASSERT_OK();
}

TEST_LOOP(a_file_gets_plain_lines_when_they_are_due, 2)
{
    FILE *stream = fopen(temp_path("out"), "w");
    count_four_steps(skf_progress_new(10, .label = "epoch 1%s", .done = 6, .batch_size = 8, .stream = stream,
                                      .interval = index ? 1e6 : SKF_ZERO));
    fclose(stream);
    char *text = read_file(temp_path("out"), NULL);
    const char *last = strstr(text, "epoch 1%s 10/10  loss 2.5000  ");
    ck_assert_msg(last && strstr(last, " samples/s  in ") && !strpbrk(text, "\r\033"), "%s", text);
    ck_assert(index ? last == text : strstr(text, "8/10  loss 2.0000  ") && strstr(text, " left\n"));
    free(text);
}

TEST(a_terminal_gets_a_bar_that_fits_it)
{
    const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    if (terminal < 0 || grantpt(terminal) != 0 || unlockpt(terminal) != 0)
        SKIP("no pseudo-terminal");
    ioctl(terminal, TIOCSWINSZ, &(struct winsize){.ws_row = 24, .ws_col = 70});
    FILE *stream = fdopen(open(ptsname(terminal), O_WRONLY | O_NOCTTY), "w");
    count_four_steps(skf_progress_new(4, .stream = stream, .interval = SKF_ZERO));
    char text[2048] = "";
    while (!strchr(text, '\n'))
        ck_assert_int_gt(read(terminal, text + strlen(text), sizeof text - 1 - strlen(text)), 0);
    ck_assert_msg(strstr(text, "#.") && strstr(text, ".] 2/4  loss 2.0000") && strstr(text, "#] 4/4"), "%s", text);
    for (const char *line = strtok(text, "\r\n"); line; line = strtok(NULL, "\r\n"))
        ck_assert_int_lt(strcspn(line, "\033"), 70);
    fclose(stream);
    close(terminal);
}

TEST(the_loss_and_the_total_are_optional_and_bad_ones_are_named)
{
    FILE *stream = fopen(temp_path("out"), "w");
    skf_progress *progress = skf_progress_new(0, .stream = stream);
    skf_progress_step(progress, SKF_NONE);
    skf_progress_step(progress, VECTOR(1, 2));
    ASSERT_ERROR(SKF_ESHAPE, "[2] must have one element");
    skf_progress_free(progress);
    fclose(stream);
    char *text = read_file(temp_path("out"), NULL);
    ck_assert_msg(strncmp(text, "1  ", 3) == 0 && strstr(text, "steps/s") && !strstr(text, "loss"), "%s", text);
    free(text);
    skf_progress_step(skf_progress_new(-1), SKF_NONE);
    ASSERT_ERROR(SKF_EINVAL, "steps is -1");
}

/* The profiler's trace and table. */
#include "tests/debug/text.h"

#include "core/observe/profile.h"
#include "device/backend.h"
#include "device/queue.h"

#include <jansson.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static json_t *read_trace(const char *path)
{
    json_error_t error;
    json_t *trace = json_load_file(path, 0, &error);
    ck_assert_msg(trace, "line %d: %s", error.line, error.text);
    return trace;
}

static json_t *end_profile(void)
{
    skf_profile_end(.trace = temp_path("trace.json"), .table = temp_path("table"));
    ASSERT_OK();
    return read_trace(temp_path("trace.json"));
}

static double number(const json_t *event, const char *key)
{
    return json_number_value(json_object_get(event, key));
}

/* Counts the events with this name in one process, and gives the last. */
static int find(const json_t *trace, int process, const char *name, const json_t **last)
{
    int count = 0;
    const json_t *events = json_object_get(trace, "traceEvents");
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        if (number(event, "pid") == process && strcmp(json_string_value(json_object_get(event, "name")), name) == 0) {
            count++;
            *last = event;
        }
    }
    return count;
}

static const json_t *event_named(const json_t *trace, const char *name)
{
    const json_t *event = NULL;
    ck_assert_msg(find(trace, 1, name, &event) > 0, "no event \"%s\"", name);
    return event;
}

static void assert_inside(const json_t *trace, const char *inner, const char *outer)
{
    const json_t *a = event_named(trace, inner), *b = event_named(trace, outer);
    ck_assert(number(a, "ts") >= number(b, "ts"));
    ck_assert(number(a, "ts") + number(a, "dur") <= number(b, "ts") + number(b, "dur") + 1e-4);
}

TEST(a_trace_nests_spans_modules_ops_and_backward_nodes)
{
    skf_module *m = new_root_module("root");
    const skf_tensor x = skf_ones(SKF_DIMS(2, 3, 4, 4), .requires_grad = true);
    skf_profile_begin();
    const skf_span step = skf_span_begin("step");
    skf_autocast();
    skf_backward(skf_sum(skf_forward(m, skf_avg_pool2d(x, .kernel = 2))));
    skf_span_end(step);
    json_t *trace = end_profile();
    assert_inside(trace, "sqrt", "1.root");
    assert_inside(trace, "1.root", "sequential");
    assert_inside(trace, "sqrt backward", "backward");
    assert_inside(trace, "backward", "step");
    assert_inside(trace, "amp", "sum");
    assert_inside(trace, "layout", "step");
    assert_inside(trace, "kernel", "backward");
    ck_assert(number(json_object_get(event_named(trace, "memory cpu"), "args"), "live bytes") >= 384);
    ck_assert_str_eq(json_string_value(json_object_get(json_object_get(event_named(trace, "sqrt"), "args"), "detail")),
                     "(f32[2, 12]) -> f32[2, 12] in 1.root; kernels: map");
    ASSERT_CONTAINS(text_of(temp_path("table")), "  1  op           sqrt\n");
    ASSERT_CONTAINS(text_of(temp_path("table")), "  1  backward     sqrt\n");
    json_decref(trace);
    skf_module_free(m);
}

TEST(any_name_stays_valid_json)
{
    skf_profile_begin();
    skf_span_end(skf_span_begin("\"a\"\\\n\xff\xc3\xa9\xed\xa0\x80\xe2\x82"));
    json_t *trace = end_profile();
    event_named(trace, "\"a\"\\??\xc3\xa9?????");
    json_decref(trace);
}

TEST(a_full_trace_drops_events_but_the_table_counts_them)
{
    skf_profile_begin(.max_events = 10);
    for (int i = 0; i < 25; i++)
        skf_span_end(skf_span_begin("tick"));
    json_t *trace = end_profile();
    const json_t *last;
    ck_assert_int_eq(find(trace, 1, "tick", &last), 10);
    ASSERT_CONTAINS(text_of(temp_path("table")), " 25  user         tick\n");
    ASSERT_CONTAINS(text_of(temp_path("table")), "lacks the last 15 spans");
    json_decref(trace);
}

static void *work(void *unused)
{
    skf__name_thread("worker");
    skf_exp(skf_ones(SKF_DIMS(2)));
    return unused;
}

TEST(each_thread_has_a_named_track)
{
    pthread_t thread;
    skf_profile_begin();
    pthread_create(&thread, NULL, work, NULL);
    skf_neg(skf_ones(SKF_DIMS(2)));
    pthread_join(thread, NULL);
    json_t *trace = end_profile();
    ck_assert(number(event_named(trace, "exp"), "tid") != number(event_named(trace, "neg"), "tid"));
    ASSERT_CONTAINS(text_of(temp_path("trace.json")), "{\"name\":\"worker\"}");
    json_decref(trace);
}

/* A queue whose clock moves one millisecond from mark to mark. */
static int marks_made, marks_alive;

static void *fake_mark(skf__device *device)
{
    (void)device;
    int *mark = malloc(sizeof *mark);
    *mark = marks_made++;
    marks_alive++;
    return mark;
}

static double fake_seconds(skf__device *device, void *from, void *to)
{
    (void)device;
    return 1e-3 * (*(int *)to - *(int *)from);
}

static void fake_free(skf__device *device, void *mark)
{
    (void)device;
    marks_alive--;
    free(mark);
}

TEST(a_queue_is_timed_by_a_bounded_number_of_marks)
{
    enum { SPANS = 6000 };
    const skf__queue queue = {.mark = fake_mark, .seconds_between = fake_seconds, .free_mark = fake_free};
    const skf__backend backend = {.queue = &queue};
    skf__device device = {.backend = &backend, .name = "cuda:0"};
    skf_profile_begin();
    for (int i = 0; i < SPANS; i++) {
        SKF__SPAN("op", "queued", &device);
    }
    ck_assert_int_lt(marks_alive, 9000);
    json_t *trace = end_profile();
    const json_t *last = NULL;
    ck_assert_int_eq(find(trace, 2, "queued", &last), SPANS);
    ck_assert(number(last, "dur") == 1000 && number(last, "ts") >= 2000 * (SPANS - 1));
    ASSERT_CONTAINS(text_of(temp_path("table")), "6000.000      6000  op           queued");
    ck_assert_int_eq(marks_alive, 0);
    json_decref(trace);
}

TEST(misuse_and_failed_writes_are_errors_that_end_the_profile)
{
    skf_profile_end();
    ASSERT_ERROR(SKF_EINVAL, "no profile is running");
    skf_profile_begin();
    const skf_span left_open = skf_span_begin("early");
    skf_profile_begin();
    ASSERT_ERROR(SKF_EINVAL, "already running");
    skf_profile_end(.trace = "/dev/full");
    ASSERT_ERROR(SKF_EIO, "/dev/full: No space left");
    skf_profile_begin();
    skf_span_end(left_open);
    json_decref(end_profile());
    ck_assert_ptr_null(strstr(text_of(temp_path("table")), "early"));
}

TEST(a_program_that_the_environment_watches)
{
    ASSERT_VALUES(skf_exp(skf_zeros(SKF_DIMS(2))), 1, 1);
}

TEST(the_environment_turns_on_the_profile_and_the_log)
{
    const char *trace_path = temp_path("trace.json"), *output = temp_path("output");
    const pid_t child = fork();
    if (child == 0) {
        setenv("SKIFF_PROFILE", trace_path, 1);
        setenv("SKIFF_LOG", "2", 1);
        setenv("CK_FORK", "no", 1);
        setenv("CK_RUN_CASE", "a_program_that_the_environment_watches", 1);
        if (freopen(output, "w", stderr) && freopen("/dev/null", "w", stdout))
            execl("/proc/self/exe", "debug", (char *)NULL);
        _exit(1);
    }
    int status;
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
    json_t *trace = read_trace(trace_path);
    event_named(trace, "exp");
    json_decref(trace);
    ASSERT_CONTAINS(text_of(output), "skiff: exp(f32[2]) -> f32[2]; kernels: map\n");
    ASSERT_CONTAINS(text_of(output), "  1  op           exp\n");
}

/* The reader's own time is what is left of its span after the product's, so no timing decides this. */
TEST(the_table_charges_deferred_work_to_its_op_and_splits_by_shape)
{
    const skf_tensor a = skf_ones(SKF_DIMS(64, 64)), b = skf_ones(SKF_DIMS(32, 64));
    skf_profile_begin(.by_shape = true);
    skf_argmax(skf_linear(b, a, SKF_NONE), 1);
    skf_argmax(skf_linear(a, a, SKF_NONE), 1);
    ck_assert_double_eq_tol(skf_item(skf_sum(skf_exp(skf_neg(a)))), 4096 * exp(-1), 1e-3);
    json_t *trace = end_profile();
    const char *table = text_of(temp_path("table"));
    ASSERT_CONTAINS(table, "  1  op           linear(f32[32, 64], f32[64, 64])\n");
    ASSERT_CONTAINS(table, "  1  program      neg exp sum(f32[64, 64], 1 in, 1 out)\n");
    const char *row = strstr(table, "  1  op           argmax(f32[64, 64])\n");
    ck_assert_ptr_nonnull(row);
    while (row[-1] != '\n')
        row--;
    assert_inside(trace, "linear", "argmax");
    const double own = number(event_named(trace, "argmax"), "dur") - number(event_named(trace, "linear"), "dur");
    ck_assert_double_eq_tol(strtod(row, NULL), own / 1000, 2e-3);
    json_decref(trace);
}

/* A loop that piles up tensors gets one warning, and a program that uses scopes gets none. */
#include "tests/test.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MEBIBYTE_OF_FLOATS = 1 << 18 };

/* What `program` prints on a new thread, which starts outside any scope. */
static const char *stderr_of(void *(*program)(void *))
{
    static char text[4096];
    const int terminal = dup(STDERR_FILENO);
    FILE *file = fopen(temp_path("stderr"), "w+");
    ck_assert_ptr_nonnull(file);
    dup2(fileno(file), STDERR_FILENO);
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, program, NULL), 0);
    pthread_join(thread, NULL);
    dup2(terminal, STDERR_FILENO);
    close(terminal);
    ck_assert_int_eq(fseek(file, 0, SEEK_SET), 0);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

static void *many_small(void *unused)
{
    const skf_tensor x = skf_ones(SKF_DIMS(1));
    for (int i = 0; i < 80000; i++)
        skf_neg(x);
    return unused;
}

static void *many_small_in_one_scope(void *unused)
{
    SKF_SCOPED;
    for (int i = 0; i < 4; i++)
        many_small(NULL);
    return unused;
}

/* These use an op that is not deferred, and so takes memory. */
static void *few_large(void *unused)
{
    const skf_tensor x = skf_ones(SKF_DIMS(16 * MEBIBYTE_OF_FLOATS));
    for (int i = 0; i < 20; i++)
        skf_softmax(x, 0);
    return unused;
}

static void *graphs_without_backward(void *unused)
{
    const skf_tensor x = skf_ones(SKF_DIMS(4 * MEBIBYTE_OF_FLOATS), .requires_grad = true);
    for (int i = 0; i < 100; i++) {
        SKF_SCOPED;
        skf_escape(skf_sum(skf_softmax(x, 0)));
    }
    return unused;
}

TEST_LOOP(a_loop_without_a_scope_is_reported_once, 4)
{
    void *(*const programs[])(void *) = {many_small, many_small_in_one_scope, few_large, graphs_without_backward};
    const char *text = stderr_of(programs[index]);
    ck_assert_ptr_eq(strstr(text, index < 2 ? "skiff: neg: " : "skiff: softmax: "), text);
    ck_assert_ptr_nonnull(strstr(text, index == 1 ? "in one scope" : "outside any scope"));
    ck_assert_ptr_nonnull(strstr(text, "SKF_SCOPED"));
    ck_assert_str_eq(strchr(text, '\n'), "\n");
}

static void *scoped_or_dropped(void *unused)
{
    const skf_tensor x = skf_ones(SKF_DIMS(1));
    for (int i = 0; i < 80000; i++) {
        skf_drop(skf_neg(x));
        SKF_SCOPED;
        skf_neg(x);
    }
    return unused;
}

static void *one_long_graph(void *unused)
{
    skf_tensor h = skf_ones(SKF_DIMS(1), .requires_grad = true);
    for (int i = 0; i < 80000; i++)
        h = skf_sub(h, skf_scalar(1));
    skf_backward(h);
    return unused;
}

static void *kept_tensors(void *unused)
{
    skf_tensor kept[20];
    for (int i = 0; i < 20; i++) {
        SKF_SCOPED;
        kept[i] = skf_keep(skf_ones(SKF_DIMS(16 * MEBIBYTE_OF_FLOATS)));
    }
    for (int i = 0; i < 20; i++)
        skf_drop(kept[i]);
    return unused;
}

static void *one_large_step(void *unused)
{
    SKF_SCOPED;
    return few_large(unused);
}

TEST_LOOP(memory_that_a_program_means_to_hold_is_not_reported, 4)
{
    void *(*const programs[])(void *) = {scoped_or_dropped, one_long_graph, kept_tensors, one_large_step};
    ck_assert_str_eq(stderr_of(programs[index]), "");
}

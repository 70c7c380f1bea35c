/* What the distributed tests share: a small training run, and starting this program again under mpirun. */
#ifndef SKF_TESTS_DIST_JOB_H
#define SKF_TESTS_DIST_JOB_H

#include "tests/test.h"

enum { WHOLE_BATCH = 8, SAMPLES = 48 };

/* The same on every rank, whatever the random stream: f32 [SAMPLES, 2, 6, 6]. */
skf_tensor all_images(void);
skf_tensor all_labels(void);
/* This rank's share of the rows of t. */
skf_tensor my_share(skf_tensor t);
/* A convnet whose first weights depend on `seed` alone. */
skf_module *new_net(bool batch_norm, int seed);
/* A shuffling loader whose batches of WHOLE_BATCH are shared among the ranks, or not. */
skf_loader *new_loader(bool shared);
void train_steps(skf_module *net, skf_optimizer *optimizer, skf_loader *loader, int steps);
void assert_same_state(skf_module *actual, skf_module *expected, double tolerance);

/* The path of a file in this program's folder. Valid until the next call. */
const char *beside_program(const char *name);
/* Why no job can be started here, or NULL. */
const char *launcher_problem(void);
#define REQUIRE_MPI()       \
    if (launcher_problem()) \
    SKIP(launcher_problem())
/* Runs this program on some ranks, with NAME=VALUE settings that end in NULL. Returns mpirun's exit status, and all
 * that was printed. */
int launch(int ranks, const char *const *settings, const char **output);

#endif

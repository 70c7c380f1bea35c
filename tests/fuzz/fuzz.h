/* What a libFuzzer target, tests/fuzz/NAME_fuzz.c, defines. harness.c does the rest. */
#ifndef SKF_TESTS_FUZZ_FUZZ_H
#define SKF_TESTS_FUZZ_FUZZ_H

#include <skiff.h>

/* Writes valid file number `index` to `path`. False when there are no more. */
bool fuzz_seed(int index, const char *path);
/* Reads the file and uses all that it holds, in a scope. An error is fine; a crash, a leak, a hang, a large allocation
 * or SKF_ENOMEM is not. */
void fuzz_read(const char *path);

/* Ones in a shape that depends on `index`, in dtype number `index`, or SKF_NONE past the last dtype. */
skf_tensor fuzz_sample_tensor(int index);
/* Loads the first batches of the dataset, which may be NULL, and frees it. */
void fuzz_load(skf_dataset *dataset);

#endif

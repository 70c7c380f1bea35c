/* The workloads on published language models, built from a config alone. bench/torch_language.py holds their twins. */
#ifndef BENCH_LANGUAGE_H
#define BENCH_LANGUAGE_H

#include "workloads.h"

/* Gives a job whose workload has a `language` its model, batch and optimizer. */
job language_job(job j, const job_settings *settings);
skf_tensor decoding_step(const job *j);
/* Prints the mean loss of a published model on a text file. */
bool report_text_loss(const char *source, const char *path, const job_settings *settings);

#endif

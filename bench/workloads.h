/* The benchmark's workloads: each is a model, a batch on the device, and one training step. */
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include <skiff.h>

typedef enum { NO_LANGUAGE, FULL_TRAINING, LORA_TRAINING, DECODING } language_task;

typedef struct {
    const char *name;
    skf_module *(*model)(void); /* NULL for the chain, the formulas and the tasks of language.h */
    int64_t classes;
    skf_dims cpu_input, cuda_input;
    bool tokens; /* the input is token ids, each with a label, and the optimizer is AdamW */
    /* A formula's step is its result and the gradients of its three inputs, of which the first has the shape above. */
    skf_tensor (*formula)(skf_tensor a, skf_tensor b, skf_tensor c);
    skf_dims b, c;
    language_task language;
} workload;

/* Ends with a row that has no name. */
extern const workload workloads[];

typedef struct {
    bool cuda, bf16;
    int64_t batch; /* 0 for the workload's own */
    double lr;     /* 0 for the workload's own */
    /* Makes the losses the same on every device. Samples have the GPU's shape, and the CPU takes a few of them. The GPU
     * repeats those to fill its batch, which changes no mean and no gradient. Dropout would, so then it is off. */
    bool comparable;
    /* Of the tasks of language.h: */
    int64_t tokens; /* in a sample; 0 for the workload's own */
    skf_weight_format weights;
    bool recompute, large;
} job_settings;

typedef struct {
    const workload *workload;
    bool bf16;
    int64_t batch;
    skf_module *model;
    skf_optimizer *optimizer;
    skf_tensor x, y;
    skf_tensor weight, bias; /* of the chain; a formula's b and c, and y is then the gradient of its result */
    skf_replay *replay;      /* or NULL */
} job;

/* The job's tensors belong to the caller's scope. */
job job_new(const workload *chosen, const job_settings *settings);
/* From now on the job must stay at its address. */
void job_use_replay(job *j);
/* Zero-grad, forward, loss, backward and update. Returns the loss; it and the step's other tensors belong to the
 * caller's scope. */
skf_tensor job_step(const job *j);
void job_free(job *j);

#endif

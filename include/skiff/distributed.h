/** @file
 * Data-parallel training: the same program in several processes, called ranks, that mpirun or srun starts.
 *
 * The first of these calls joins the other ranks. Without a launcher the program is a world of one, and they all work.
 * A *collective* call must be made by every rank, in the same order, and by one thread at a time. If it fails on one
 * rank, or finds an error pending there, then it and all later ones fail on every rank. So does one that has waited
 * for 300 seconds, or as many as SKIFF_TIMEOUT says. */
#ifndef SKIFF_DISTRIBUTED_H
#define SKIFF_DISTRIBUTED_H

#include "module.h"
#include "norm.h"

SKF__BEGIN_DECLS

/** This process's number, from 0. Once the ranks have joined, only rank 0 prints progress and writes metrics. */
int32_t skf_rank(void);
/** The number of ranks. */
int32_t skf_world_size(void);
/** This process's number among those on its machine. The devices "cuda" and "auto" choose their GPU by it. */
int32_t skf_local_rank(void);

/** How skf_all_reduce_() combines values. */
typedef enum { SKF_RANKS_SUM, SKF_RANKS_MEAN, SKF_RANKS_MIN, SKF_RANKS_MAX } skf_rank_reduction;
/** Collective: replaces t with the combination of every rank's, element by element. It is not recorded, so with grad on
 * a tensor that requires grad is SKF_EGRAD. The mean needs floating point. */
skf_status skf_all_reduce_(skf_tensor t, skf_rank_reduction reduction);
/** Collective: replaces t with that of rank `root`. Not recorded either. */
skf_status skf_broadcast_(skf_tensor t, int32_t root);
/** Collective: every rank's t, all of one shape, stacked along a new first axis. Its backward is collective too. */
skf_tensor skf_all_gather(skf_tensor t);
/** Collective: returns once every rank has called it. */
skf_status skf_barrier(void);

/** Options of skf_distribute_with(). */
typedef struct {
    SKF__HEADER;
    int64_t bucket_bytes; /**< of the gradients that travel together; 8 MiB */
    bool bf16;            /**< send gradients as bf16, not as f32; f64 stays f64 */
    bool sync_batch_norm; /**< the batch-norm layers use skf_sync_batch_norm() */
} skf_distribute_options;
/** Collective: makes m one replica of a model, for the rest of its life. It takes rank 0's parameters and buffers, and
 * models that differ are SKF_ESHAPE. From here on:
 * - a backward pass that accumulates into any of its parameters is collective, and averages their gradients;
 * - skf_save() writes it on rank 0 only, and waits for nobody;
 * - every thread's random draws differ from rank to rank, whatever the seed.
 *
 * Call it again after adding or replacing a part of m. */
skf_status skf_distribute_with(skf_module *m, const skf_distribute_options *options);
#define skf_distribute(...) SKF__CALL1(skf_distribute_with, skf_distribute_options, __VA_ARGS__, )
/** A mode: whether backward passes average gradients. On. While it is off they accumulate with no communication, and
 * the next pass that has it on averages the total. */
void skf_set_gradient_sync(bool on);
/** Collective: gives every rank the parameters and buffers of rank 0. Call it before an evaluation, since each rank's
 * plain batch norm tracks statistics of its own. */
skf_status skf_module_broadcast(skf_module *m);

/** skf_batch_norm_with() over the batches of all ranks, which may differ in size. In training it is collective, and so
 * is its backward, which has no second derivative on several ranks. */
skf_tensor skf_sync_batch_norm_with(skf_tensor x, const skf_norm_options *options);
#define skf_sync_batch_norm(...) SKF__CALL1(skf_sync_batch_norm_with, skf_norm_options, __VA_ARGS__, )

SKF__END_DECLS

#endif

/** @file
 * Watching a run: a progress bar, and curves and images for TensorBoard and spreadsheets. */
#ifndef SKIFF_PROGRESS_H
#define SKIFF_PROGRESS_H

#include "tensor.h"

#include <stdio.h>

SKF__BEGIN_DECLS

/** A bar on a terminal and plain lines elsewhere, with the loss, the rate and the time left. */
typedef struct skf_progress skf_progress;

/** Options of skf_progress_new_with(). */
typedef struct {
    SKF__HEADER;
    const char *label;  /**< starts each line */
    int64_t done;       /**< steps that an earlier run has made */
    int64_t batch_size; /**< gives the rate in samples, not in steps */
    double interval;    /**< seconds between lines: 0.1 on a terminal and 10 elsewhere */
    FILE *stream;       /**< stdout */
} skf_progress_options;
/** Starts the clock for `steps` steps; 0 if their number is not known. */
skf_progress *skf_progress_new_with(int64_t steps, const skf_progress_options *options);
#define skf_progress_new(...) SKF__CALL1(skf_progress_new_with, skf_progress_options, __VA_ARGS__, )
/** Counts a step, whose loss has one element or is SKF_NONE. It waits for the device only when a line is due. */
skf_status skf_progress_step(skf_progress *progress, skf_tensor loss);
/** Prints a last line, with the mean loss and the time taken. Accepts NULL. */
void skf_progress_free(skf_progress *progress);

/** A folder that receives a TensorBoard event file and scalars.csv. */
typedef struct skf_metrics skf_metrics;

/** Options of skf_metrics_new_with(). */
typedef struct {
    SKF__HEADER;
    bool no_tensorboard, no_csv; /**< leave out that file */
    int64_t resume_step;         /**< if positive, discards what earlier runs logged at this step and later */
} skf_metrics_options;
/** Makes the folder if need be, starts a new event file, and appends to the CSV file. */
skf_metrics *skf_metrics_new_with(const char *folder, const skf_metrics_options *options);
#define skf_metrics_new(...) SKF__CALL1(skf_metrics_new_with, skf_metrics_options, __VA_ARGS__, )
/** Adds a point to the curve called `tag`. It is in the files when the call returns. */
skf_status skf_metrics_scalar(skf_metrics *metrics, const char *tag, int64_t step, double value);
/** Adds an image [H, W] or [C, H, W], or a grid of images [N, C, H, W], with 1, 3 or 4 channels, in u8 or in floating
 * point from 0 to 1. */
skf_status skf_metrics_image(skf_metrics *metrics, const char *tag, int64_t step, skf_tensor image);
/** Closes the files. Accepts NULL. */
void skf_metrics_free(skf_metrics *metrics);

SKF__END_DECLS

#endif

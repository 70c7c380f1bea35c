/** @file
 * Dynamic loss scaling, which keeps small f16 gradients from vanishing. Only skf_scaler_value() waits for the device.
 *
 *     skf_backward(skf_scaler_scale(scaler, loss));   // once, or once for each accumulated batch
 *     skf_scaler_step(scaler, optimizer);             // once for each optimizer
 *     skf_scaler_update(scaler);
 */
#ifndef SKIFF_SCALER_H
#define SKIFF_SCALER_H

#include "optimizer.h"

SKF__BEGIN_DECLS

/** A loss scale, and the count of good steps that will raise it. */
typedef struct skf_scaler skf_scaler;

/** Options of skf_scaler_new_with(). */
typedef struct {
    SKF__HEADER;
    double scale;     /**< 65536 at first */
    double growth;    /**< 2, the factor after `interval` good steps in a row */
    double backoff;   /**< 0.5, the factor after an overflow */
    int64_t interval; /**< 2000 */
    double floor;     /**< 1, or the first scale if that is less; an overflow there prints a warning */
    bool disabled;    /**< scale nothing and skip nothing, so that one loop serves every dtype */
} skf_scaler_options;
/** A new scaler. */
skf_scaler *skf_scaler_new_with(const skf_scaler_options *options);
#define skf_scaler_new(...) SKF__CALL0(skf_scaler_new_with, skf_scaler_options, __VA_ARGS__)

/** loss times the scale, in f32 or f64. */
skf_tensor skf_scaler_scale(skf_scaler *scaler, skf_tensor loss);
/** Divides o's gradients by the scale in place, at most once per step, for code that reads or changes them before the
 * step. skf_optimizer_set_clip() needs no such call. Gradients in f16 are SKF_EDTYPE, since they would vanish. */
skf_status skf_scaler_unscale(skf_scaler *scaler, skf_optimizer *o);
/** skf_optimizer_step() on unscaled gradients. If any is infinite or NaN, it only advances the schedule. */
skf_status skf_scaler_step(skf_scaler *scaler, skf_optimizer *o);
/** Lowers the scale if a step has overflowed since the last update, and otherwise counts a good step. */
skf_status skf_scaler_update(skf_scaler *scaler);
/** The present scale. */
double skf_scaler_value(const skf_scaler *scaler);
/** Frees it. Accepts NULL. */
void skf_scaler_free(skf_scaler *scaler);

SKF__END_DECLS

#endif

/** @file
 * An exponential moving average of a module's weights, as PyTorch's AveragedModel keeps one. */
#ifndef SKIFF_EMA_H
#define SKIFF_EMA_H

#include "module.h"

SKF__BEGIN_DECLS

/** The averages, in f32 or f64, and references to the tensors that they follow. */
typedef struct skf_ema skf_ema;

/** Options of skf_ema_new_with(). */
typedef struct {
    SKF__HEADER;
    bool buffers; /**< average floating-point buffers too, such as running statistics */
    bool warmup;  /**< update n decays by at most n / (n + 9), so that early weights are soon forgotten */
} skf_ema_options;
/** Averages the parameters that m has now, starting from their values. `decay` is in 0..1. Updating and applying
 * are SKF_EINVAL once m has gained or lost a parameter that is not frozen. */
skf_ema *skf_ema_new_with(skf_module *m, double decay, const skf_ema_options *options);
#define skf_ema_new(...) SKF__CALL2(skf_ema_new_with, skf_ema_options, __VA_ARGS__, )

/** average = decay * average + (1 - decay) * weight. The first update copies the weights. */
skf_status skf_ema_update(skf_ema *ema);
/** Puts the averages in the module, to evaluate or save it, and sets its own weights aside. Until
 * skf_ema_restore(), writing a parameter or saving with an optimizer is SKF_EINVAL. */
skf_status skf_ema_apply(skf_ema *ema);
/** Gives the module back the weights that skf_ema_apply() set aside. */
skf_status skf_ema_restore(skf_ema *ema);
/** Frees it, and leaves the module as it is. Accepts NULL. */
void skf_ema_free(skf_ema *ema);

SKF__END_DECLS

#endif

/* What the constructors of layers and models share. A failure marks the module, and skf__finish() acts on the mark, so
 * constructors check nothing line by line. */
#ifndef SKF_NN_LAYERS_BUILD_H
#define SKF_NN_LAYERS_BUILD_H

#include "nn/module.h"
#include "skiff.h"

typedef skf_tensor (*skf__forward)(skf_module *self, skf_tensor x);

/* A module of a static `kind` whose state starts as a copy of `state`, or as zeros for NULL. */
skf_module *skf__layer(const char *kind, skf__forward forward, const void *state, size_t state_bytes);
/* The same for a function of several tensors. */
skf_module *skf__layer_of_many(const char *kind, skf_forward_function forward, size_t input_count, size_t output_count,
                               const void *state, size_t state_bytes);
/* The kind of what a constructor makes: "conv2d" for "nn_conv2d". */
static inline const char *skf__kind_of(const char *who)
{
    return who + strlen("nn_");
}
/* Returns m, or frees it and returns NULL if any part of it could not be made. */
skf_module *skf__finish(skf_module *m);

/* Checks a name for a new child or member of m. */
bool skf__check_new_name(skf_module *m, const char *name, const char *who);
/* Adds a child named by its position. */
skf_module *skf__append(skf_module *parent, skf_module *child);
/* Runs children first..end-1 in turn, letting go of each result as soon as the next one is made. */
skf_tensor skf__run_children(skf_module *m, size_t first, size_t end, skf_tensor x);
/* The forward of a module that runs all its children in turn. */
skf_tensor skf__sequential_forward(skf_module *self, skf_tensor x);

/* Makes `value`, whose reference it takes over even on failure, a member. NULL fails. Returns the borrowed handle. */
skf_tensor skf__add_member(skf_module *m, const char *name, skf__tensor *value, bool is_buffer, const char *who);
/* A parameter in that memory order, with the values of `initial`, which it drops. */
skf_tensor skf__add_initialized(skf_module *m, const char *name, skf_tensor initial, skf__order order);
/* While it is on, this thread's constructors draw no numbers, and give parameters a shape and an order but no bytes.
 * Each must then be given a value with skf__adopt() before anything reads it. */
void skf__leave_parameters_blank(bool on);
/* Initial values for skf__add_initialized(): in -bound..bound, or around zero. */
skf_tensor skf__initial_uniform(skf_dims shape, double bound);
skf_tensor skf__initial_normal(skf_dims shape, double std);
/* A row-major parameter that is uniform in -bound..bound. */
static inline skf_tensor skf__add_uniform(skf_module *m, const char *name, skf_dims shape, double bound)
{
    if (m && m->incomplete) /* the bias of a weight that was too large would take gigabytes */
        return SKF__POISON;
    return skf__add_initialized(m, name, skf__initial_uniform(shape, bound), skf__row_major());
}

/* An embedding layer with these rows, whose handle it drops. `options` are checked, or NULL. */
skf_module *skf__embedding(skf_tensor initial, const skf_embedding_options *options);
/* A square 2-D convolution with no bias, padded by half its kernel, and initialized as torchvision's models do. */
skf_module *skf__conv_before_norm(int64_t in, int64_t out, int32_t kernel, int32_t stride, int32_t groups);
/* x with one axis cut into `parts`. */
skf_tensor skf__unflatten(skf_tensor x, int axis, skf_dims parts, const char *who);
/* Attention over queries, keys and values [..., T, width], each cut into heads, which the result joins again. */
skf_tensor skf__attend_in_heads(const skf_tensor projected[3], int64_t heads, const skf_attention_options *options);

/* Gives `next` the place of an intermediate that is no longer needed: `y = skf__then(y, f(y))`. */
static inline skf_tensor skf__then(skf_tensor used, skf_tensor next)
{
    skf_drop(used);
    return next;
}

/* Fails unless `count`, called `what` in the message, is in 1..limit. */
bool skf__check_up_to(int64_t count, int64_t limit, const char *who, const char *what);
/* The same with a limit of 2^40, so that small multiples cannot overflow. */
static inline bool skf__check_count(int64_t count, const char *who, const char *what)
{
    return skf__check_up_to(count, INT64_C(1) << 40, who, what) && count > 0;
}
/* Fails unless both are counts and `heads` divides `width`. */
bool skf__check_heads(int64_t width, int64_t heads, const char *who);
/* SKF_EINVAL unless p is in 0..1. */
bool skf__check_probability(double p, const char *who, const char *what);
/* SKF_EINVAL unless m is a module that runs `forward`; `what` names such a module. */
bool skf__check_layer(const skf_module *m, skf_forward_function forward, const char *who, const char *what);

#endif

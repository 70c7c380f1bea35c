/* The descriptor of an op, and one call of it as the dispatcher's stages see it. */
#ifndef SKF_CORE_OP_H
#define SKF_CORE_OP_H

#include "core/tensor.h"

typedef enum {
    SKF__AMP_PROMOTE, /* follows its inputs under O1 */
    SKF__AMP_ALLOW,
    SKF__AMP_BLOCK,
    SKF__AMP_NORM, /* like PROMOTE, but only input 0 is ever cast */
    SKF__AMP_NONE, /* never cast: views, casts, copies, comparisons and backward kernels */
} skf__amp_class;

/* Each class gives the order of the outputs whose order `infer` left open. */
typedef enum {
    SKF__LAYOUT_LIGHT,    /* inputs come as they are; outputs take input 0's order if the rank is its, else row-major */
    SKF__LAYOUT_AGNOSTIC, /* inputs come as they are; outputs take the order of the largest one */
    SKF__LAYOUT_HEAVY,    /* `activations` and outputs are dense in one order, see skf__call.channels_last */
    SKF__LAYOUT_VIEW,     /* inputs may still be deferred, and the kernel makes the outputs itself */
} skf__layout_class;

/* Smaller tensors stay in the first-level cache, where a pass costs less than a recipe. */
enum { SKF__FUSION_ELEMENTS = 1024 };

/* Building a program takes about ten microseconds, which the host wins back only on larger tensors. A GPU saves
 * launches at any size. The tests lower this, to reach programs with little work. */
enum { SKF__HOST_PROGRAM_ELEMENTS = 16384 };
extern int32_t skf__host_program_elements;

static inline bool skf__is_worth_a_program(const skf__device *device, int64_t elements)
{
    return elements >= (device->is_host ? skf__host_program_elements : SKF__FUSION_ELEMENTS);
}

/* The part that an op can play in fusion. */
typedef enum {
    SKF__FUSE_NONE,
    SKF__FUSE_PRODUCT, /* one output; its kernel honours skf__call.epilogue and skf__call.flags */
    SKF__FUSE_CHANNEL_NORM,
    SKF__FUSE_POOL_BACKWARD,
    SKF__FUSE_POOL,  /* its attrs start with a skf__pooling */
    SKF__FUSE_CHAIN, /* always waits, and later ops may join it: see skf__op.chain */
    /* These make up programs. Given a deferred output, the kernel describes the op to fusion/stage.h. */
    SKF__FUSE_FORMULA,
    SKF__FUSE_REDUCTION,
    SKF__FUSE_CAT,
} skf__fusion_class;

/* Bits of skf__op.needs. */
enum { SKF__MAX_SAVED_INPUTS = 8, SKF__MAX_SAVED_OUTPUTS = 4 };
#define SKF__IN(i) (1U << (i))
#define SKF__OUT(i) (1U << (SKF__MAX_SAVED_INPUTS + (i)))

typedef struct skf__call skf__call;
typedef struct skf__backward skf__backward;

typedef struct skf__op {
    const char *name;  /* the public call without its prefix */
    size_t attrs_size; /* of the plain struct of its non-tensor arguments */
    skf__amp_class amp;
    skf__layout_class layout;
    skf__fusion_class fusion;
    int32_t formula;      /* of an elementwise op: a skf__formula */
    uint32_t optional;    /* SKF__IN bits of the inputs that may be SKF_NONE */
    uint32_t activations; /* SKF__IN bits of the inputs that SKF__LAYOUT_HEAVY reorders; 0 stands for input 0 */
    uint32_t absorbs;     /* SKF__IN bits of the inputs that reach the kernel still deferred */
    uint32_t uncast;      /* SKF__IN bits of the inputs that autocast leaves as they are */
    uint32_t auxiliary;   /* SKF__OUT bits of the floating-point outputs that carry no gradient */
    bool reads_low;       /* the kernel can read f16 or bf16 and write f32, so autocast widens outputs, not inputs */
    bool takes_scalars;   /* the kernel reads skf_scalar() inputs by value; otherwise they become real tensors */
    bool times_order;     /* SKF__LAYOUT_HEAVY: a convolution, whose better order may have to be timed */
    bool is_custom;       /* made of a caller's functions: ops/dispatch/custom.h */
    uint32_t needs[SKF__MAX_SAVED_INPUTS]; /* what the gradient of each input needs saved */

    /* Checks the inputs, completes the attrs and describes the outputs. It reads no data. */
    bool (*infer)(skf__call *call);
    /* Fills the outputs. It is not called if they are all empty, but inputs can be empty. */
    bool (*kernel)(skf__call *call);
    /* Sets input_grads[i] for each wanted input, with ops. The engine sums each one down to its input's shape and
     * casts it to its dtype. `grad` is that of output 0. NULL for an op that has no gradient. */
    void (*backward)(const skf__backward *pass, skf_tensor grad, skf_tensor *input_grads);
    /* Builds output 0 from other ops, in a scope of its own with autocast off; there is no other output. With no
     * `kernel`, `infer` is optional and only checks. Beside a `kernel`, it runs where the backend declines, in place of
     * that and `backward`, and its result is cast to the dtype that `infer` gave. */
    skf_tensor (*compose)(const skf_tensor *inputs, const void *attrs);
    /* For attrs that own something: called once, when the node that copied them lets go of its saved tensors. */
    void (*release)(void *attrs);
    /* If they share it: called when a node copies them. */
    void (*retain)(void *attrs);
    const struct skf__chain_rules *chain; /* SKF__FUSE_CHAIN: fusion/stage.h */
} skf__op;

typedef struct {
    skf_dims shape;
    skf_dtype dtype; /* SKF_DEFAULT_DTYPE: this output is not produced */
    skf__order order;
    bool ordered; /* `order` is decided */
} skf__spec;

struct skf__call {
    const skf__op *op;
    void *attrs;
    skf__device *device; /* the inputs', or the thread's if there are none; `infer` may move the outputs elsewhere */
    uint32_t flags;      /* the thread's mode flags when the op was called */
    int32_t input_count, output_count;
    skf__tensor **inputs; /* NULL for an absent optional one */
    skf__spec *specs;
    skf__tensor **outputs;
    skf__node *node;              /* once it has been recorded, if any output has a gradient */
    bool recorded;                /* a grad node will be made */
    bool channels_last;           /* SKF__LAYOUT_HEAVY: the order chosen, the other being row-major */
    int32_t epilogue;             /* SKF__FUSE_PRODUCT: a skf__formula to apply to the output; 0 is the identity */
    skf__tensor *before_epilogue; /* receives the plain product too; only for a linear layer in f32 on the host */
};

#endif

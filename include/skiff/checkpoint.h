/** @file
 * Weights and whole training states in safetensors files, PyTorch's state dicts, and published weights. */
#ifndef SKIFF_CHECKPOINT_H
#define SKIFF_CHECKPOINT_H

#include "data.h"
#include "ema.h"
#include "scaler.h"

SKF__BEGIN_DECLS

/** A number of the program's own that a checkpoint holds, such as the epoch or the best accuracy. */
typedef struct {
    const char *name; /**< its key in the file */
    double *value;    /**< read when saving, and written when loading */
} skf_checkpoint_value;

/** What to save or load besides the module. An optimizer brings its schedule, and an optimizer or a loader brings the
 * thread's random state. Loading takes the parts that are asked for, and needs each to be in the file. A setting
 * that differs from the one that the saved run began with stays as the program has it, or is refused by name. */
typedef struct {
    SKF__HEADER;
    skf_optimizer *optimizer;           /**< its state, groups, schedule and clipping */
    skf_loader *loader;                 /**< its seed, epoch and place in the epoch */
    skf_optimizer *const *optimizers;   /**< more of them, after `optimizer` */
    size_t optimizer_count;             /**< of `optimizers` */
    skf_scaler *scaler;                 /**< its scale and count of good steps */
    skf_ema *ema;                       /**< its averages */
    const skf_checkpoint_value *values; /**< numbers of the program's own */
    size_t value_count;                 /**< of `values` */
    /** Comma-separated `old=new` prefixes, of which the first that fits renames a tensor: one of the file when loading,
     * and one of the module when saving. Either side may be empty. */
    const char *rename;
    /** Comma-separated dotted names of tensors or modules to leave alone, in the module and (after renaming) in a file
     * that is loaded. `*` matches any text. */
    const char *skip;
    /** Loading: take the module's tensors that fit, and list the rest in a warning. If none fits it is still an error.
     */
    bool partial;
    /** The names of the classes, in the order of their labels; those of the loader's dataset. Loading is SKF_EFORMAT if
     * the file has other names. */
    const char *const *classes;
    size_t class_count; /**< of `classes` */
    const char *only;   /**< names as in `skip`, outside which all is left alone; each must match */
    bool skip_frozen;   /**< leave frozen parameters and compressed weights alone, such as the base of a LoRA run */
    /** Loading: the dotted key of the dict to take from a nested file, such as "ema"; one such as "state_dict". */
    const char *key;
} skf_checkpoint_options;

/** Writes a safetensors file with PyTorch's state-dict names. The file at `path` is at every moment either the old one
 * or the whole new one. */
skf_status skf_save_with(const char *path, skf_module *m, const skf_checkpoint_options *options);
/** Loads a safetensors file, a state dict from torch.save(), in which nothing is run, or a `.npz` archive. A prefix
 * `module.` or `_orig_mod.` on all its names is dropped, unless the module has it too.
 *
 * It loads all or nothing, converting to the module's dtypes and devices. The error lists the names that are missing or
 * unexpected (SKF_EFORMAT) and mis-shaped (SKF_ESHAPE, if there are no others). A value that its tensor's dtype cannot
 * hold is SKF_EDTYPE. */
skf_status skf_load_with(const char *path, skf_module *m, const skf_checkpoint_options *options);
/** skf_load_with() on published weights. `source` is a file, a folder with model.safetensors or pytorch_model.bin, or
 * else a Hugging Face name, "owner/model" or "owner/model@revision", which is downloaded once into a cache. */
skf_status skf_load_pretrained_with(const char *source, skf_module *m, const skf_checkpoint_options *options);
#define skf_save(...) SKF__CALL2(skf_save_with, skf_checkpoint_options, __VA_ARGS__, )
#define skf_load(...) SKF__CALL2(skf_load_with, skf_checkpoint_options, __VA_ARGS__, )
#define skf_load_pretrained(...) SKF__CALL2(skf_load_pretrained_with, skf_checkpoint_options, __VA_ARGS__, )

SKF__END_DECLS

#endif

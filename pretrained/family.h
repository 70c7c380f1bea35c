/* The families of published models: how each is built, and how its files name its tensors. */
#ifndef SKF_PRETRAINED_FAMILY_H
#define SKF_PRETRAINED_FAMILY_H

#include "formats/json.h"
#include "nn/models/transformer.h"

enum { SKF__TENSOR_NAME_BYTES = 512 };

/* A part of a name as files may have it, and as the module has it. */
typedef struct {
    const char *old, *now;
} skf__spelling;

/* The lists are of globs, as in nn/glob.h, and may be NULL. */
typedef struct {
    const char *type; /* config.json's "model_type" */
    skf_module *(*build)(const skf__config *config);
    const char *architecture; /* the class of transformers that it equals */
    const char *relatives;    /* other classes, whose files it can start from */
    const char *prefix;       /* of the body's names, which a file of the body alone leaves out */
    const char *leftovers;    /* a file's tensors that are of no use */
    const char *optional;     /* modules that start at random if the file lacks them */
    const char *uncompressed; /* modules that are too small or too delicate for it */
    skf__spelling spellings[8];
    bool saves_old_spellings; /* as transformers does, so that its earlier releases can read the file */
} skf__family;

/* Refuses the types, architectures and common settings that are not implemented. NULL after an error. */
const skf__family *skf__family_of(const skf__config *config);
/* The model, with parameters that have no values: see skf__leave_parameters_blank(). NULL after an error. */
skf_module *skf__build_blank(const skf__family *family, const skf__config *config);
/* Writes a name in the module's spelling, or else in the old one. False, with no error, if it is too long. */
bool skf__respell(const skf__family *family, const char *name, bool to_old, char text[SKF__TENSOR_NAME_BYTES]);
/* Gives the config this number of labels. They keep their names only if it is the number that it had. */
bool skf__set_labels(const skf__config *config, int64_t count);
/* Takes over `value`, which is NULL if it could not be made. */
bool skf__set_setting(const skf__config *config, const char *key, json_t *value);

/* What a loaded model keeps, to write its folder. */
typedef struct skf__origin {
    const skf__family *family;
    json_t *config, *generation; /* the second may be NULL */
} skf__origin;

/* NULL for a module that is not from skf_nn_pretrained(). */
const skf__origin *skf__origin_of(const skf_module *m);

#endif

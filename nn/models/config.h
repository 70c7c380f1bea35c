/* Reading the settings of a config.json. A reader that meets a bad one raises an error that names it and returns a
 * harmless value, so a caller reads all that it needs and then looks at skf_error() once. */
#ifndef SKF_NN_MODELS_CONFIG_H
#define SKF_NN_MODELS_CONFIG_H

#include "core/error.h"
#include "skiff/tensor.h"

typedef struct json_t json_t;

typedef struct {
    json_t *json; /* an object */
    const char *path, *who;
} skf__config;

typedef skf_tensor (*skf__activation)(skf_tensor x);

/* NULL for a setting that is absent or null. */
json_t *skf__setting(const skf__config *config, const char *key);
/* Whether the setting is there, even as null. */
bool skf__has_setting(const skf__config *config, const char *key);
/* SKF_EFORMAT: the setting is not what it `must` be. Returns false. */
bool skf__bad_setting(const skf__config *config, const char *key, const char *must);
/* SKF_EUNSUPPORTED, with the setting's value. Returns false. */
bool skf__unsupported_setting(const skf__config *config, const char *key);
/* Refuses a setting unless it is absent, null, empty, or the JSON text `usual`, which may be NULL. */
void skf__expect_setting(const skf__config *config, const char *key, const char *usual);

/* In 1..2^30. */
int64_t skf__count_setting(const skf__config *config, const char *key, int64_t fallback);
/* In 1..4096. */
int64_t skf__layers_setting(const skf__config *config, const char *key, int64_t fallback);
/* A count that divides `whole`, which is the setting called `whole_key`. */
int64_t skf__divisor_setting(const skf__config *config, const char *key, int64_t fallback, int64_t whole,
                             const char *whole_key);
/* In low..high. */
int64_t skf__integer_setting(const skf__config *config, const char *key, int64_t fallback, int64_t low, int64_t high);
double skf__positive_setting(const skf__config *config, const char *key, double fallback);
double skf__probability_setting(const skf__config *config, const char *key, double fallback);
bool skf__flag_setting(const skf__config *config, const char *key, bool fallback);
const char *skf__text_setting(const skf__config *config, const char *key, const char *fallback);
skf__activation skf__activation_setting(const skf__config *config, const char *key, skf__activation fallback);
/* The number of a classifier's labels. */
int64_t skf__labels_setting(const skf__config *config);

#endif

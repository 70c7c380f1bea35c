/* Reading the settings of a config.json. */
#include "nn/models/config.h"

#include "formats/json.h"
#include "skiff/elementwise.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { VALUE_BYTES = 200, MOST_LAYERS = 4096, LARGEST_COUNT = 1 << 30 };

bool skf__has_setting(const skf__config *config, const char *key)
{
    return json_object_get(config->json, key) != NULL;
}

json_t *skf__setting(const skf__config *config, const char *key)
{
    json_t *value = json_object_get(config->json, key);
    return json_is_null(value) ? NULL : value;
}

static int append(const char *part, size_t size, void *text)
{
    const size_t used = strlen(text);
    snprintf((char *)text + used, VALUE_BYTES - used, "%.*s", (int)(size < VALUE_BYTES ? size : VALUE_BYTES), part);
    return 0;
}

/* The start of a setting as JSON. */
static const char *spell(const skf__config *config, const char *key, char text[VALUE_BYTES])
{
    const json_t *value = json_object_get(config->json, key);
    text[0] = '\0';
    if (value)
        json_dump_callback(value, append, text, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(10));
    return value ? text : "missing";
}

bool skf__bad_setting(const skf__config *config, const char *key, const char *must)
{
    char text[VALUE_BYTES];
    return skf__fail(SKF_EFORMAT, config->who, "%s: \"%s\" is %s, but must be %s", config->path, key,
                     spell(config, key, text), must);
}

bool skf__unsupported_setting(const skf__config *config, const char *key)
{
    char text[VALUE_BYTES];
    return skf__fail(SKF_EUNSUPPORTED, config->who, "%s: \"%s\" is %s, which is not implemented", config->path, key,
                     spell(config, key, text));
}

void skf__expect_setting(const skf__config *config, const char *key, const char *usual)
{
    char text[VALUE_BYTES];
    if (skf__setting(config, key) && strcmp(spell(config, key, text), "{}") != 0 &&
        !(usual && strcmp(text, usual) == 0))
        skf__unsupported_setting(config, key);
}

int64_t skf__integer_setting(const skf__config *config, const char *key, int64_t fallback, int64_t low, int64_t high)
{
    const json_t *value = skf__setting(config, key);
    if (!value)
        return fallback;
    if (json_is_integer(value) && json_integer_value(value) >= low && json_integer_value(value) <= high)
        return json_integer_value(value);
    char must[80];
    snprintf(must, sizeof must, "an integer in %" PRId64 "..%" PRId64, low, high);
    skf__bad_setting(config, key, must);
    return low;
}

int64_t skf__count_setting(const skf__config *config, const char *key, int64_t fallback)
{
    return skf__integer_setting(config, key, fallback, 1, LARGEST_COUNT);
}

int64_t skf__layers_setting(const skf__config *config, const char *key, int64_t fallback)
{
    return skf__integer_setting(config, key, fallback, 1, MOST_LAYERS);
}

int64_t skf__divisor_setting(const skf__config *config, const char *key, int64_t fallback, int64_t whole,
                             const char *whole_key)
{
    const int64_t count = skf__count_setting(config, key, fallback);
    if (whole % count == 0)
        return count;
    char must[128];
    snprintf(must, sizeof must, "a divisor of \"%s\", %" PRId64, whole_key, whole);
    skf__bad_setting(config, key, must);
    return 1;
}

double skf__positive_setting(const skf__config *config, const char *key, double fallback)
{
    const json_t *value = skf__setting(config, key);
    if (!value && fallback > 0)
        return fallback;
    return json_number_value(value) > 0 || skf__bad_setting(config, key, "a positive number") ? json_number_value(value)
                                                                                              : 1;
}

double skf__probability_setting(const skf__config *config, const char *key, double fallback)
{
    const json_t *value = skf__setting(config, key);
    const double p = value ? json_number_value(value) : fallback;
    return ((!value || json_is_number(value)) && p >= 0 && p <= 1) || skf__bad_setting(config, key, "in 0..1") ? p : 0;
}

bool skf__flag_setting(const skf__config *config, const char *key, bool fallback)
{
    const json_t *value = skf__setting(config, key);
    return !value ? fallback
                  : (json_is_boolean(value) || skf__bad_setting(config, key, "true or false")) && json_is_true(value);
}

const char *skf__text_setting(const skf__config *config, const char *key, const char *fallback)
{
    const json_t *value = skf__setting(config, key);
    if (!value && fallback)
        return fallback;
    return json_is_string(value) || skf__bad_setting(config, key, "a string") ? json_string_value(value) : "";
}

skf__activation skf__activation_setting(const skf__config *config, const char *key, skf__activation fallback)
{
    static const struct {
        const char *name;
        skf__activation function;
    } known[] = {{"gelu", skf_gelu},           {"gelu_new", skf_gelu_tanh}, {"gelu_pytorch_tanh", skf_gelu_tanh},
                 {"gelu_fast", skf_gelu_tanh}, {"relu", skf_relu},          {"silu", skf_silu},
                 {"swish", skf_silu}};
    if (!skf__setting(config, key))
        return fallback;
    const char *name = skf__text_setting(config, key, NULL);
    for (size_t i = 0; i < SKF__COUNT(known); i++)
        if (strcmp(name, known[i].name) == 0)
            return known[i].function;
    skf__unsupported_setting(config, key);
    return fallback;
}

int64_t skf__labels_setting(const skf__config *config)
{
    const size_t named = json_object_size(skf__setting(config, "id2label"));
    return skf__count_setting(config, "num_labels", named > 0 ? (int64_t)named : 2);
}

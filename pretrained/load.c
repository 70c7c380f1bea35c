/* skf_nn_pretrained(): from a source's config.json and weights to a model. */
#include "core/memory.h"
#include "core/thread.h"
#include "device/device.h"
#include "formats/hub/source.h"
#include "pretrained/weights.h"

static const char who[] = "nn_pretrained";

static bool check_options(const skf_nn_pretrained_options *o)
{
    if (!skf__check_dtype(o->dtype, who))
        return false;
    if (o->dtype && !skf__is_float(o->dtype))
        return skf__fail(SKF_EDTYPE, who, "parameters are floating-point, not %s", skf__dtype_name(o->dtype));
    if ((uint32_t)o->weights > SKF_WEIGHTS_NF4)
        return skf__fail(SKF_EINVAL, who, "%d is not a skf_weight_format", (int)o->weights);
    return !o->weights || !o->dtype || o->dtype == SKF_F32 ||
           skf__fail(SKF_EDTYPE, who, "compressed weights compute in f32, not in %s; leave .dtype out",
                     skf__dtype_name(o->dtype));
}

static json_t *load_object(const char *path)
{
    json_t *json = skf__json_load(path, who);
    if (!json || json_is_object(json))
        return json;
    json_decref(json);
    skf__raise(SKF_EFORMAT, who, "%s does not hold a JSON object", path);
    return NULL;
}

/* What the config says replaces what the decoder has. */
static void read_special_tokens(const skf__config *config, skf__decoder *decoder)
{
    const json_t *stops = skf__setting(config, "eos_token_id");
    const size_t count = json_is_array(stops) ? json_array_size(stops) : stops != NULL;
    if (count > SKF__MOST_STOPS)
        skf__unsupported_setting(config, "eos_token_id");
    for (size_t i = 0; i < count && count <= SKF__MOST_STOPS; i++) {
        const json_t *stop = json_is_array(stops) ? json_array_get(stops, i) : stops;
        if (!json_is_integer(stop))
            skf__bad_setting(config, "eos_token_id", "an integer, or a list of them");
        decoder->stops[i] = json_integer_value(stop);
        decoder->stop_count = count;
    }
    decoder->padding = skf__integer_setting(config, "pad_token_id", decoder->padding, INT32_MIN, INT32_MAX);
}

static bool read_generation(const char *source, const skf__config *config, skf__origin *origin, skf__decoder *decoder)
{
    char path[PATH_MAX];
    decoder->padding = -1;
    read_special_tokens(config, decoder);
    if (skf_error() == SKF_OK && skf__source_optional_file(source, "generation_config.json", path, who) && *path &&
        (origin->generation = load_object(path)))
        read_special_tokens(&(skf__config){origin->generation, path, who}, decoder);
    if (decoder->padding < 0)
        decoder->padding = decoder->stop_count > 0 ? decoder->stops[0] : 0;
    return skf_error() == SKF_OK;
}

static void release_origin(void *state)
{
    skf__origin *origin = ((skf__model_root *)state)->origin;
    json_decref(origin->config);
    json_decref(origin->generation);
    skf__free(origin);
}

const skf__origin *skf__origin_of(const skf_module *m)
{
    return m->destroy == release_origin ? ((const skf__model_root *)m->state)->origin : NULL;
}

static bool recompute_blocks(skf_module *m)
{
    if (strcmp(m->kind, SKF__BLOCK_KIND) == 0)
        return skf_module_set_recompute(m, true) == SKF_OK;
    for (size_t i = 0; i < m->child_count; i++)
        if (!recompute_blocks(m->children[i]))
            return false;
    return true;
}

static bool complete(skf_module *m, const char *source, const skf__family *family, const skf__config *config,
                     const skf_nn_pretrained_options *options)
{
    skf__origin *origin = skf__malloc(sizeof *origin);
    if (!origin)
        return false;
    *origin = (skf__origin){family, json_incref(config->json), NULL};
    ((skf__model_root *)m->state)->origin = origin;
    m->destroy = release_origin;
    if (m->forward_many == skf__decoder_forward && !read_generation(source, config, origin, m->state))
        return false;
    skf__filling filling = {.family = family,
                            .source = source,
                            .who = who,
                            .dtype = options->dtype ? options->dtype : SKF_F32,
                            .device = skf__find_device(NULL, who),
                            .format = options->weights,
                            .deviation = skf__positive_setting(config, "initializer_range", 0.02),
                            .chooses_classes = options->classes != 0};
    skf__safetensors *file = options->untrained || skf_error() != SKF_OK ? NULL : skf__source_weights(source, who);
    filling.file = file;
    const bool ok =
        skf_error() == SKF_OK && skf__fill_model(m, &filling) && (!options->recompute || recompute_blocks(m));
    skf__safetensors_close(file);
    skf_module_train(m, false);
    return ok;
}

skf_module *skf_nn_pretrained_with(const char *source, const skf_nn_pretrained_options *options)
{
    SKF__BLAME(who);
    SKF_SCOPED;
    char path[PATH_MAX];
    options = SKF__READ_OPTIONS(options, who);
    if (!options || !skf__given(source, who, "the source") || !check_options(options) ||
        (options->device && skf_set_device(options->device) != SKF_OK) || skf_error() != SKF_OK ||
        !skf__source_file(source, "config.json", path, who))
        return NULL;
    skf__set_mode(SKF__MODE_AUTOCAST | SKF__MODE_TRACE, false);
    SKF__JSON json_t *json = load_object(path);
    const skf__config config = {json, path, who};
    const skf__family *family = json ? skf__family_of(&config) : NULL;
    if (family && options->classes != 0 && !family->optional)
        skf__raise(SKF_EINVAL, who, "classes is for a classifier, but %s is a %s", source, family->architecture);
    if (!family || skf_error() != SKF_OK || (options->classes != 0 && !skf__set_labels(&config, options->classes)))
        return NULL;
    skf_module *m = skf__build_blank(family, &config);
    if (m && complete(m, source, family, &config, options))
        return m;
    skf_module_free(m);
    return NULL;
}

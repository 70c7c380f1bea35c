/* Stands in for all that reads or writes JSON: checkpoints, adapters and pretrained models. */
#include "core/handle.h"
#include "minimal/left_out.h"
#include "nn/models/config.h"
#include "skiff/checkpoint.h"
#include "skiff/files.h"
#include "skiff/lora.h"
#include "skiff/pretrained.h"

static void refuse(const char *who)
{
    SKF__LEFT_OUT("jansson", who, "saving or loading weights");
}

skf_status skf_save_with(const char *path, skf_module *m, const skf_checkpoint_options *options)
{
    refuse("save");
    return skf_error();
}

skf_status skf_load_with(const char *path, skf_module *m, const skf_checkpoint_options *options)
{
    refuse("load");
    return skf_error();
}

skf_status skf_load_pretrained_with(const char *source, skf_module *m, const skf_checkpoint_options *options)
{
    refuse("load_pretrained");
    return skf_error();
}

skf_tensor skf_load_tensor(const char *path, const char *name)
{
    refuse("load_tensor");
    return SKF__POISON;
}

skf_status skf_lora_save_with(const char *folder, skf_module *m, const skf_lora_save_options *options)
{
    refuse("lora_save");
    return skf_error();
}

skf_status skf_lora_load(const char *source, skf_module *m)
{
    refuse("lora_load");
    return skf_error();
}

skf_module *skf_nn_pretrained_with(const char *source, const skf_nn_pretrained_options *options)
{
    refuse("nn_pretrained");
    return NULL;
}

skf_status skf_save_pretrained(const char *folder, skf_module *m)
{
    refuse("save_pretrained");
    return skf_error();
}

/* The models that need no file share theirs with readers of a config.json, which only the calls above lead to. */
bool skf__has_setting(const skf__config *config, const char *key)
{
    refuse(config->who);
    return false;
}

int64_t skf__count_setting(const skf__config *config, const char *key, int64_t fallback)
{
    refuse(config->who);
    return fallback;
}

int64_t skf__layers_setting(const skf__config *config, const char *key, int64_t fallback)
{
    refuse(config->who);
    return fallback;
}

int64_t skf__divisor_setting(const skf__config *config, const char *key, int64_t fallback, int64_t whole,
                             const char *whole_key)
{
    refuse(config->who);
    return fallback;
}

int64_t skf__integer_setting(const skf__config *config, const char *key, int64_t fallback, int64_t low, int64_t high)
{
    refuse(config->who);
    return fallback;
}

double skf__positive_setting(const skf__config *config, const char *key, double fallback)
{
    refuse(config->who);
    return fallback;
}

double skf__probability_setting(const skf__config *config, const char *key, double fallback)
{
    refuse(config->who);
    return fallback;
}

bool skf__flag_setting(const skf__config *config, const char *key, bool fallback)
{
    refuse(config->who);
    return fallback;
}

skf__activation skf__activation_setting(const skf__config *config, const char *key, skf__activation fallback)
{
    refuse(config->who);
    return fallback;
}

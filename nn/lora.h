/* The adapters of linear layers, for the code that stores them. */
#ifndef SKF_NN_LORA_H
#define SKF_NN_LORA_H

#include "nn/module.h"

#define SKF__LORA_DOWN "lora_A"
#define SKF__LORA_UP "lora_B"

typedef struct {
    int64_t rank;
    double alpha, dropout;
} skf__adapter_settings;

/* NULL for a module that has no adapter. */
const skf__adapter_settings *skf__adapter_of(const skf_module *m);
/* Whether m is one of an adapter's two layers. */
bool skf__is_adapter_part(const skf_module *m);

/* Says whether the linear layer with this name gets an adapter. */
typedef bool (*skf__adapter_choice)(skf_module *layer, const char *name, const void *user);
/* Adds at least one adapter to a model that has none, or changes nothing. Freezes nothing. */
bool skf__add_adapters(skf_module *m, skf__adapter_settings settings, skf__adapter_choice chooses, const void *user,
                       const char *who);
/* These two cannot fail. */
void skf__remove_adapters(skf_module *m);
void skf__freeze_all_but_adapters(skf_module *m);

#endif

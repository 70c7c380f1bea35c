/* The names in a folder of adapters, which are peft's. */
#ifndef SKF_TRAIN_CHECKPOINT_ADAPTER_H
#define SKF_TRAIN_CHECKPOINT_ADAPTER_H

#include "nn/lora.h"

#define SKF__ADAPTER_CONFIG "adapter_config.json"
#define SKF__ADAPTER_WEIGHTS "adapter_model.safetensors"
/* Starts the name of every tensor. */
#define SKF__ADAPTER_PREFIX "base_model.model."

#endif

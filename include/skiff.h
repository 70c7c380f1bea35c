/** @file
 * skiff, an eager-mode autograd tensor framework: include this one header. */
#ifndef SKIFF_H
#define SKIFF_H

#include "skiff/autograd.h"
#include "skiff/base.h"
#include "skiff/checkpoint.h"
#include "skiff/conv.h"
#include "skiff/create.h"
#include "skiff/data.h"
#include "skiff/elementwise.h"
#include "skiff/ema.h"
#include "skiff/files.h"
#include "skiff/index.h"
#include "skiff/init.h"
#include "skiff/layers.h"
#include "skiff/loss.h"
#include "skiff/matmul.h"
#include "skiff/models.h"
#include "skiff/modes.h"
#include "skiff/module.h"
#include "skiff/norm.h"
#include "skiff/onnx_export.h"
#include "skiff/onnx_import.h"
#include "skiff/optimizer.h"
#include "skiff/pool.h"
#include "skiff/progress.h"
#include "skiff/random.h"
#include "skiff/reduce.h"
#include "skiff/scaler.h"
#include "skiff/schedule.h"
#include "skiff/shape.h"
#include "skiff/tensor.h"
#include "skiff/transforms.h"
#include "skiff/views.h"

#endif

/* Calibration for int8. A traced pass finds what to quantize, and further passes measure its ranges. For that while,
 * every module of the tree has a watcher in place of its wrapper. */
#include "core/blame.h"
#include "core/memory.h"
#include "core/thread.h"
#include "nn/evaluation.h"
#include "nn/layers/weight.h"
#include "nn/lora.h"
#include "nn/visit.h"
#include "ops/reduce/axes.h"
#include "quantize/quantizer.h"

#include <math.h>

/* Magnitudes are counted by the top bits of their f32 form, which places each within 1/128 of itself. */
enum { BIN_SHIFT = 16, BINS = 1 << (31 - BIN_SHIFT), MOST_VALUES = 1 << 20 };

typedef struct {
    bool wanted;
    float largest;
    int64_t *counts; /* for a percentile */
} range;

typedef struct watcher {
    skf__module_wrapper base;
    struct calibration *owner;
    skf_module *module;
    skf__module_wrapper *hidden; /* the module's own */
    skf__module_wrapper *next;   /* the one that it will get */
    bool skipped;
    range ranges[SKF__SIDES];
} watcher;

/* What the traced pass knows of a value. */
typedef struct {
    int32_t depth;     /* the most quantized layers on a path to it */
    bool convolved;    /* it comes from a quantized convolution, by way of nothing but a batch norm */
    watcher *returner; /* the outermost module whose output it is */
} value;

/* A module that is running. */
typedef struct frame {
    const struct frame *outer;
    watcher *watcher;
    uint32_t input;
} frame;

typedef struct calibration {
    skf__tracer tracer;
    const char *who;
    skf_int8_options options;
    watcher *watchers;
    size_t count;
    value *values;
    size_t value_count, value_capacity;
    const frame *running;
    bool tracing;
} calibration;

static uint32_t value_of(const calibration *c, const skf__tensor *t)
{
    return t && t->trace < c->value_count ? t->trace : 0;
}

static bool add_value(calibration *c, skf__tensor *t, value facts)
{
    if (c->value_count == MOST_VALUES)
        return skf__fail(SKF_ELIMIT, c->who, "the forward pass has more than %d ops", MOST_VALUES);
    if (!SKF__RESERVE(c->values, c->value_capacity, c->value_count + 1))
        return false;
    if (t)
        t->trace = (uint32_t)c->value_count;
    c->values[c->value_count++] = facts;
    return true;
}

/* With its other operand quantized, TensorRT can fuse a sum into the convolution before it. That operand can be reached
 * where it enters or leaves a module. */
static void find_residual(const calibration *c, uint32_t a, uint32_t b)
{
    const value *values = c->values;
    if (!a || !b || a == b || (!values[a].convolved && !values[b].convolved))
        return;
    const uint32_t residual =
        values[a].convolved && (!values[b].convolved || values[a].depth >= values[b].depth) ? b : a;
    const frame *f = c->running;
    while (f && f->input != residual)
        f = f->outer;
    watcher *w = f ? f->watcher : values[residual].returner;
    if (w && !w->skipped)
        w->ranges[f ? SKF__INPUT : SKF__OUTPUT].wanted = true;
}

static bool on_op(skf__tracer *tracer, const skf__call *call)
{
    calibration *c = (calibration *)tracer;
    const char *name = call->op->name;
    value facts = {0};
    bool traced = false;
    for (int32_t i = 0; i < call->input_count; i++) {
        const uint32_t input = value_of(c, call->inputs[i]);
        traced |= input != 0;
        facts.depth = (int32_t)skf__max(facts.depth, c->values[input].depth);
    }
    if (!traced || call->op->is_custom)
        return true;
    if (strcmp(name, "add") == 0 && skf__same_dims(&call->inputs[0]->shape, &call->inputs[1]->shape))
        find_residual(c, value_of(c, call->inputs[0]), value_of(c, call->inputs[1]));
    facts.convolved = (strcmp(name, "batch_norm") == 0 || strcmp(name, "permute") == 0) &&
                      c->values[value_of(c, call->inputs[0])].convolved;
    for (int32_t i = 0; i < call->output_count; i++)
        if (call->outputs[i] && !add_value(c, call->outputs[i], facts))
            return false;
    return true;
}

static bool ignore_host_read(skf__tracer *tracer, const skf__tensor *t, const char *who)
{
    (void)tracer, (void)t, (void)who;
    return true;
}

static skf_tensor trace_module(watcher *w, skf_module *m, skf_tensor x)
{
    calibration *c = w->owner;
    const frame self = {c->running, w, skf_is_none(x) ? 0 : value_of(c, skf__resolve(x, c->who))};
    c->running = &self;
    const skf_tensor y = m->forward(m, x);
    c->running = self.outer;
    const uint32_t output = skf_is_none(y) ? 0 : value_of(c, skf__resolve(y, c->who));
    const bool multiplies = !w->skipped && m->as_product;
    w->ranges[SKF__INPUT].wanted |= multiplies;
    if (output && output != self.input) {
        c->values[output].returner = w;
        c->values[output].depth += multiplies;
        c->values[output].convolved |= multiplies && m->as_product(m).convolve;
    }
    return y;
}

static void measure(const watcher *w, range *r, skf_tensor handle)
{
    const calibration *c = w->owner;
    const skf__tensor *t = r->wanted ? skf__resolve(handle, c->who) : NULL;
    SKF__OWNED skf__tensor *host = t ? skf__convert(t, SKF_F32, skf__cpu(), skf__order_of(t)) : NULL;
    if (!host || (c->options.percentile < 100 && !r->counts && !(r->counts = skf__calloc(BINS, sizeof *r->counts))))
        return;
    const float *numbers = skf__access(host);
    uint32_t largest = skf__float_bits(r->largest);
    for (int64_t i = 0; i < host->numel; i++) {
        const uint32_t magnitude = skf__float_bits(numbers[i]) & INT32_MAX;
        largest = magnitude > largest ? magnitude : largest;
        if (r->counts)
            r->counts[magnitude >> BIN_SHIFT]++;
    }
    r->largest = skf__bits_float(largest);
    char path[256];
    if (!isfinite(r->largest))
        skf__raise(SKF_ENONFINITE, c->who, "an infinity or a NaN reaches the %s \"%s\"", w->module->kind,
                   skf__module_path(w->module, path, sizeof path));
}

static skf_tensor watch(skf__module_wrapper *wrapper, skf_module *m, skf_tensor x)
{
    watcher *w = (watcher *)wrapper;
    if (w->owner->tracing)
        return trace_module(w, m, x);
    measure(w, &w->ranges[SKF__INPUT], x);
    const skf_tensor y = m->forward(m, x);
    measure(w, &w->ranges[SKF__OUTPUT], y);
    return y;
}

/* Zeros are left out of a percentile: every range holds them exactly, and after a ReLU they are most of the values. */
static double scale_of(const range *r, double percentile)
{
    double reach = r->largest, total = 0, covered = 0;
    for (uint32_t bin = 1; r->counts && bin < BINS; bin++)
        total += (double)r->counts[bin];
    for (uint32_t bin = 1; r->counts && bin < BINS && covered < total * percentile / 100; bin++) {
        covered += (double)r->counts[bin];
        reach = fminf(r->largest, skf__bits_float((bin + 1) << BIN_SHIFT));
    }
    return !r->wanted ? 0 : reach > 0 ? fmax(reach / 127, FLT_MIN) : 1;
}

static bool mark_skipped(calibration *c, skf_module *root)
{
    for (const char *name = c->options.skip; name && *(name += strspn(name, ", "));) {
        const size_t length = strcspn(name, ", ");
        const skf_module *skipped = skf__find_module(root, name, length);
        if (!skipped)
            return skf__fail(SKF_EINVAL, c->who, ".skip names \"%.*s\", which is not in the module",
                             (int)skf__min((int64_t)length, 200), name);
        for (size_t i = 0; i < c->count; i++)
            for (const skf_module *m = c->watchers[i].module; m; m = m->parent)
                c->watchers[i].skipped |= m == skipped;
        name += length;
    }
    return true;
}

/* Runs one batch, and before that traces it if it is the first. The forward function gets a copy, which it may write.
 */
static void run_batch(calibration *c, skf_module *m, skf_tensor x, bool first)
{
    for (int pass = !first; pass < 2 && skf_error() == SKF_OK; pass++) {
        SKF_SCOPED;
        if (skf_error() != SKF_OK)
            return;
        skf__set_mode(SKF__MODE_GRAD, false);
        const skf__tensor *given = skf__resolve(x, c->who);
        const skf_tensor input = skf__handle(given ? skf__snapshot(given) : NULL);
        c->tracing = pass == 0;
        if (c->tracing && add_value(c, NULL, (value){0}) && add_value(c, skf__resolve(input, c->who), (value){0})) {
            skf__change_modes()->tracer = &c->tracer;
            skf__set_mode(SKF__MODE_TRACE, true);
        }
        if (skf_error() == SKF_OK)
            skf_forward(m, input);
    }
}

static void run_loader(calibration *c, skf_module *m, skf_loader *loader)
{
    int64_t done = 0;
    skf_loader_reset(loader);
    for (skf_batch batch; (!c->options.batches || done < c->options.batches) && skf_loader_next(loader, &batch); done++)
        run_batch(c, m, batch.x, done == 0);
    skf_loader_reset(loader);
    if (done == 0)
        skf__raise(SKF_EINVAL, c->who, "the loader has no batch");
}

/* Makes every quantizer before it installs any. */
static void install(calibration *c)
{
    bool any = false;
    for (watcher *w = c->watchers; w < c->watchers + c->count && skf_error() == SKF_OK; w++) {
        const double scales[] = {scale_of(&w->ranges[SKF__INPUT], c->options.percentile),
                                 scale_of(&w->ranges[SKF__OUTPUT], c->options.percentile)};
        if (scales[SKF__INPUT] != 0 || scales[SKF__OUTPUT] != 0)
            w->next = skf__new_quantizer(w->module, scales, c->who);
        any |= w->next != NULL;
    }
    if (!any)
        skf__raise(SKF_EUNSUPPORTED, c->who,
                   "the forward pass ran no convolution or linear layer that could be quantized");
    const bool ready = skf_error() == SKF_OK;
    for (watcher *w = c->watchers; w < c->watchers + c->count; w++) {
        if (ready)
            skf__install_quantizer(w->module, w->next);
        else if (w->next)
            w->next->release(w->next);
    }
}

static void watch_tree(calibration *c, const skf__evaluation *tree, skf_loader *loader, skf_tensor example)
{
    skf_module *root = tree->items[0].module;
    c->watchers = skf__calloc(tree->count, sizeof *c->watchers);
    if (!c->watchers)
        return;
    for (; c->count < tree->count; c->count++) {
        skf_module *m = tree->items[c->count].module;
        c->watchers[c->count] = (watcher){{watch, NULL}, c, m, .hidden = m->wrapper};
        m->wrapper = &c->watchers[c->count].base;
    }
    if (mark_skipped(c, root) && loader)
        run_loader(c, root, loader);
    else
        run_batch(c, root, example, true);
    for (size_t i = 0; i < c->count; i++)
        c->watchers[i].module->wrapper = c->watchers[i].hidden;
    install(c);
    for (size_t i = 0; i < c->count; i++)
        for (int side = 0; side < SKF__SIDES; side++)
            skf__free(c->watchers[i].ranges[side].counts);
    skf__free(c->watchers);
    skf__free(c->values);
}

static bool check_plain(skf_module *m, const char *name, void *user)
{
    const calibration *c = user;
    return (!skf__is_compressed(m) && !skf__adapter_of(m)) ||
           skf__fail(SKF_EUNSUPPORTED, c->who, "\"%s\" %s", *name ? name : m->kind,
                     skf__adapter_of(m) ? "has an adapter; merge it first" : "is compressed, but must be in f32");
}

static skf_status calibrate(skf_module *m, skf_loader *loader, skf_tensor example, const skf_int8_options *options,
                            const char *who)
{
    calibration c = {{on_op, ignore_host_read}, .who = who};
    if (!skf__given(m, who, "the module") || !SKF__COPY_OPTIONS(&c.options, options, who))
        return skf_error();
    c.options.percentile = skf__or_default(c.options.percentile, 100);
    if (!(c.options.percentile > 0 && c.options.percentile <= 100))
        skf__raise(SKF_EINVAL, who, "the percentile must be above 0 and at most 100");
    if (c.options.batches < 0)
        skf__raise(SKF_EINVAL, who, "the number of batches is negative");
    if (skf_error() != SKF_OK || !skf__each_module(m, check_plain, &c, who))
        return skf_error();
    skf__evaluation tree;
    if (skf__begin_evaluation(m, &tree))
        watch_tree(&c, &tree, loader, example);
    skf__end_evaluation(&tree);
    return skf_error();
}

skf_status skf_int8_calibrate_with(skf_module *m, skf_loader *loader, const skf_int8_options *options)
{
    const char *who = "int8_calibrate";
    SKF__BLAME(who);
    return skf__given(loader, who, "the loader") ? calibrate(m, loader, SKF_NONE, options, who) : skf_error();
}

skf_status skf_int8_prepare_with(skf_module *m, skf_tensor example, const skf_int8_options *options)
{
    SKF__BLAME("int8_prepare");
    return calibrate(m, NULL, example, options, "int8_prepare");
}

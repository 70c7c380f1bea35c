/* The dtype that every sample has at each level of autocast, and its values there. */
#include "tests/samples/trial.h"

#include <stdio.h>

/* The lists are spelled out here, and not read from the descriptors, so that a wrong descriptor shows. */
static const char ALLOWED[] =
    " conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d matmul einsum linear "
    "attention compressed_linear ";
static const char BLOCKED[] =
    " exp expm1 log log1p log2 log10 pow square rsqrt sum mean prod cumsum var std vector_norm logsumexp "
    "softmax log_softmax cross_entropy soft_cross_entropy nll_loss mse_loss l1_loss "
    "huber_loss bce_with_logits kl_div ctc_loss solve solve_triangular inverse slogdet cholesky linear_cross_entropy ";
static const char FIRST_INPUT_ALONE[] =
    " batch_norm instance_norm group_norm layer_norm rms_norm prelu rotary fake_quantize grid_sample roi_align ";
static const char NEVER_CAST[] =
    " to copy clone contiguous reorder reshape view flatten permute transpose squeeze unsqueeze "
    "expand narrow slice select split unbind pixel_shuffle pixel_unshuffle ";

static const skf_amp_level levels[] = {SKF_AMP_O0, SKF_AMP_OD, SKF_AMP_O1, SKF_AMP_O2};
static const char *const level_names[] = {"O0", "OD", "O1", "O2"};
typedef enum { ALL_F32, ALL_LOW, FIRST_LOW, ALL_F64, MIXTURE_COUNT } mixture;
static const char *const mixture_names[] = {"f32 inputs", "low inputs", "a low first input", "f64 inputs"};

static bool is_listed(const sample *row, const char *list)
{
    char word[64];
    snprintf(word, sizeof word, " %s ", row->op);
    return strstr(list, word) != NULL;
}

static skf_dtype expected_dtype(const sample *row, const skf_tensor *x, skf_amp_level level, skf_dtype low)
{
    const skf_dtype first = skf_dtype_of(x[0]);
    const bool in_place = row->traits & SAMPLE_WRITES && !is_listed(row, FIRST_INPUT_ALONE);
    if (level == SKF_AMP_O0 || first == SKF_F64 || in_place || is_listed(row, NEVER_CAST))
        return first;
    if (is_listed(row, ALLOWED))
        return low;
    if (is_listed(row, BLOCKED) || level == SKF_AMP_OD)
        return SKF_F32;
    for (int i = 0; level == SKF_AMP_O1 && i < (is_listed(row, FIRST_INPUT_ALONE) ? 1 : sample_input_count(row)); i++)
        if (skf_dtype_of(x[i]) == SKF_F32)
            return SKF_F32;
    return low;
}

static void check_dtype(const sample *row, int level, skf_dtype low, mixture inputs)
{
    SKF_SCOPED;
    skf_tensor x[SAMPLE_INPUTS];
    sample_inputs(row, inputs == ALL_F64 ? SKF_F64 : SKF_F32, x);
    const skf_dtype plain = skf_dtype_of(row->call(x));
    for (int i = 0; i < (inputs == ALL_LOW ? sample_input_count(row) : inputs == FIRST_LOW); i++)
        x[i] = skf_to(x[i], .dtype = sample_dtype(&row->inputs[i], low));
    skf_autocast(.level = levels[level], .dtype = low);
    const skf_dtype actual = skf_dtype_of(row->call(x));
    const bool floating = plain == SKF_F32 || plain == SKF_F64;
    const skf_dtype expected = floating ? expected_dtype(row, x, levels[level], low) : plain;
    if (!report_error(row, level_names[level]) && actual != expected)
        report_sample(row, "%s with %s gives dtype %d, not %d", level_names[level], mixture_names[inputs], actual,
                      expected);
}

static void check_dtypes(const sample *row, int level)
{
    if (row->traits & SAMPLE_PATTERN || sample_input_count(row) == 0)
        return;
    for (mixture inputs = 0; inputs < MIXTURE_COUNT; inputs++) {
        /* Without autocast, products refuse mixed dtypes. */
        if (inputs == FIRST_LOW && levels[level] == SKF_AMP_O0)
            continue;
        check_dtype(row, level, SKF_BF16, inputs);
        check_dtype(row, level, SKF_F16, inputs);
    }
}

TEST_LOOP(each_op_gives_the_dtype_of_its_list, 4)
{
    walk_samples(check_dtypes, index);
}

static void check_values(const sample *row, int level)
{
    const trial expected = run_trial(row, (conditions){.dtype = SKF_F64});
    skf_autocast(.level = levels[level]);
    /* Each level gets the inputs that it has to cast. */
    const skf_dtype dtype = levels[level] == SKF_AMP_OD ? SKF_BF16 : SKF_F32;
    const trial actual = run_trial(row, (conditions){.dtype = dtype, .autotune = true, .fusion = true});
    compare_trials(row, level_names[level], &actual, &expected, SKF_BF16);
}

TEST_LOOP(values_and_gradients_survive_autocast, 3)
{
    walk_samples(check_values, index + 1);
}

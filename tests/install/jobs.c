/* Does one job for each optional library, and prints "JOB: ok", "JOB: wrong" or the job's error. */
#include <math.h>
#include <skiff.h>
#include <stdio.h>

#define BYTES(text) text, sizeof(text) - 1

static const char *file_of(const char *path, const char *bytes, size_t size)
{
    FILE *file = fopen(path, "wb");
    if (file) {
        fwrite(bytes, 1, size, file);
        fclose(file);
    }
    return path;
}

static bool is_near(skf_tensor a, skf_tensor b, double tolerance)
{
    return skf_item(skf_max(skf_abs(skf_sub(a, b)))) <= tolerance;
}

/* Large enough for OpenBLAS, and for several threads. */
static bool algebra(void)
{
    enum { SIZE = 110 };
    const skf_tensor root = skf_randn(SKF_DIMS(SIZE, SIZE), .dtype = SKF_F64),
                     eye = skf_eye(SIZE, SIZE, .dtype = SKF_F64);
    const skf_tensor a = skf_add(skf_matmul(root, skf_transpose(root, 0, 1)), eye), factor = skf_cholesky(a);
    return is_near(skf_matmul(a, skf_inverse(a)), eye, 1e-10) &&
           is_near(skf_matmul(factor, skf_transpose(factor, 0, 1)), a, 1e-10) &&
           is_near(skf_matmul(factor, skf_solve_triangular(factor, root)), root, 1e-10);
}

/* From AVX2 on, this input gradient is one for oneDNN. Away from the edges, 25 taps of 32 filters meet in a cell. */
static bool convolution(void)
{
    const skf_tensor x = skf_ones(SKF_DIMS(1, 28, 28, 3), .requires_grad = true);
    skf_backward(skf_sum(skf_conv2d(x, skf_ones(SKF_DIMS(32, 3, 5, 5)), .data_format = SKF_NHWC)));
    return skf_item(skf_max(skf_grad(x))) == 25 * 32 && skf_item(skf_min(skf_grad(x))) == 32;
}

static double sum_of_samples(skf_dataset *dataset)
{
    skf_loader *loader = skf_loader_new(dataset, .batch_size = 1, .workers = 2);
    double sum = 0;
    for (skf_batch batch; skf_loader_next(loader, &batch);)
        sum += skf_item(skf_sum(batch.x));
    skf_loader_free(loader);
    return sum;
}

/* Three images of one pixel: black, white and white. */
static bool idx(void)
{
    return fabs(sum_of_samples(
                    skf_dataset_idx(file_of("plain.idx", BYTES("\0\0\10\3\0\0\0\3\0\0\0\1\0\0\0\1\0\377\377")), NULL)) -
                2) < 1e-6;
}

static bool gzip(void)
{
    skf_dataset *dataset = skf_dataset_idx("/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz", NULL);
    const bool ok = dataset && skf_dataset_length(dataset) == 10000;
    skf_dataset_free(dataset);
    return ok;
}

static bool checkpoint(void)
{
    skf_module *saved = skf_nn_linear(4, 2), *loaded = skf_nn_linear(4, 2);
    const skf_tensor x = skf_randn(SKF_DIMS(3, 4));
    const bool ok = skf_save("net.safetensors", saved) == SKF_OK && skf_load("net.safetensors", loaded) == SKF_OK &&
                    is_near(skf_forward(saved, x), skf_forward(loaded, x), 0);
    skf_module_free(saved);
    skf_module_free(loaded);
    return ok;
}

static bool png(void)
{
    const skf_tensor image = skf_full(SKF_DIMS(3, 2, 2), 0.2);
    return skf_png_write("grey.png", image) == SKF_OK && is_near(skf_image_read("grey.png"), image, 1e-6);
}

/* These files are only a start, so the job is done if the library gets to refuse them. */
static bool was_damaged(void)
{
    if (skf_error() != SKF_EFORMAT)
        return false;
    skf_error_clear();
    return true;
}

static bool jpeg(void)
{
    skf_image_read(file_of("start.jpg", BYTES("\377\330\377\340\0\20JFIF\0\1\1\0\0\1")));
    return was_damaged();
}

static bool webp(void)
{
    skf_image_read(file_of("start.webp", BYTES("RIFF\44\0\0\0WEBPVP8L")));
    return was_damaged();
}

static bool gif(void)
{
    skf_image_read(file_of("start.gif", BYTES("GIF89a\1\0\1\0\0\0\0\0\0\0")));
    return was_damaged();
}

static bool tiff(void)
{
    skf_image_read(file_of("start.tif", BYTES("II*\0\10\0\0\0\0\0\0\0\0\0\0\0")));
    return was_damaged();
}

static bool zip(void)
{
    skf_load_tensor(file_of("start.npz", BYTES("PK\3\4\24\0\0\0\0\0\0\0\0\0\0\0")), "x");
    return was_damaged();
}

static bool csv(void)
{
    return skf_item(skf_sum(skf_csv_read(file_of("table.csv", BYTES("a,b\n1,2\n3,4\n")), "a,b"))) == 10;
}

static bool onnx(void)
{
    skf_module *net = skf_nn_linear(4, 2);
    const skf_tensor x = skf_randn(SKF_DIMS(3, 4));
    skf_module *imported = skf_onnx_export("net.onnx", net, x) == SKF_OK ? skf_onnx_import("net.onnx") : NULL;
    const bool ok = imported && is_near(skf_forward(net, x), skf_forward(imported, x), 1e-6);
    skf_module_free(net);
    skf_module_free(imported);
    return ok;
}

static bool tensorboard(void)
{
    skf_metrics *metrics = skf_metrics_new("logs");
    const bool ok = metrics && skf_metrics_scalar(metrics, "loss", 0, 1) == SKF_OK;
    skf_metrics_free(metrics);
    return ok;
}

static bool tokenizer(void)
{
    skf_tokenizer_load(file_of("tokenizer.json", BYTES("{")));
    return was_damaged();
}

static bool dlpack(void)
{
    const skf_tensor x = skf_randn(SKF_DIMS(3));
    return is_near(skf_dlpack_import(skf_dlpack_export(x)), x, 0);
}

#define JOB(name)   \
    {               \
#name, name \
    }

int main(void)
{
    static const struct {
        const char *name;
        bool (*run)(void);
    } jobs[] = {JOB(algebra), JOB(convolution), JOB(idx),       JOB(gzip),  JOB(checkpoint), JOB(png),
                JOB(jpeg),    JOB(webp),        JOB(gif),       JOB(tiff),  JOB(zip),        JOB(csv),
                JOB(onnx),    JOB(tensorboard), JOB(tokenizer), JOB(dlpack)};
    for (size_t i = 0; i < sizeof jobs / sizeof *jobs; i++) {
        SKF_SCOPED;
        const bool ok = jobs[i].run();
        printf("%s: %s%s\n", jobs[i].name, skf_error() == SKF_EUNSUPPORTED ? "unsupported: " : "",
               skf_error() != SKF_OK ? skf_error_message()
               : ok                  ? "ok"
                                     : "wrong");
        skf_error_clear();
    }
    return 0;
}

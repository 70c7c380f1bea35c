/* draw_weights FOLDER: gives a folder with a config.json the random weights that go with it. */
#include <skiff.h>

int main(int argc, char **argv)
{
    skf_module *model = skf_nn_pretrained(argv[argc - 1], .untrained = true, .device = "cpu");
    const skf_status status = skf_save_pretrained(argv[argc - 1], model);
    skf_module_free(model);
    return status != SKF_OK;
}

/* PyTorch's files and .npz archives: what loads, and what is refused. */
#include "formats/archive/archive.h"
#include "tests/sample_archives.h"
#include "tests/sample_files.h"

#include <stdlib.h>
#include <unistd.h>

#define STORAGE PY_STORAGE("")
#define BYTES(literal) literal, sizeof(literal) - 1

static void assert_loaded(skf_module *m)
{
    ASSERT_OK();
    ASSERT_VALUES(skf_module_tensor(m, "weight"), 0, 2, 4, 1, 3, 5);
    ASSERT_VALUES(skf_module_tensor(m, "bias"), 4, 5);
}

TEST_LOOP(each_kind_of_archive_loads_as_a_file_and_from_a_folder, SAMPLE_ARCHIVES)
{
    const char *path = sample_bytes("model/pytorch_model.bin", "", 0);
    ck_assert(write_sample_archive(path, index));
    for (int from_folder = 0; from_folder < 2; from_folder++) {
        skf_module *m = skf_nn_linear(3, 2);
        from_folder ? skf_load_pretrained(temp_path("model"), m) : skf_load(path, m);
        assert_loaded(m);
        skf_module_free(m);
    }
    ASSERT_VALUES(skf_load_tensor(path, index == SAMPLE_ARCHIVES - 1 ? "state_dict.module.bias" : "bias"), 4, 5);
    skf_load_tensor(path, "other");
    ASSERT_ERROR(SKF_EFORMAT, "has no \"other\" among its");
    skf_load_tensor(path, NULL);
    ASSERT_ERROR(SKF_EFORMAT, "bias\", \"");
}

TEST_LOOP(a_view_reads_in_pieces_as_row_major_bytes, 2)
{
    ck_assert(write_sample_archive(temp_path("net.pt"), index));
    skf__safetensors *file = skf__weights_open(temp_path("net.pt"), "load");
    const skf__stored_tensor *stored = skf__safetensors_find(file, "weight");
    float piece[3];
    ck_assert_int_eq(stored->bytes, 6 * sizeof(float));
    ck_assert(skf__input_read(stored->input, stored->offset + 2 * (int64_t)sizeof(float), piece, sizeof piece));
    ck_assert(piece[0] == 4 && piece[1] == 1 && piece[2] == 3);
    skf__safetensors_close(file);
}

TEST(pytorch_shards_load_through_their_index)
{
    sample_bytes("model/pytorch_model.bin.index.json",
                 BYTES("{\"weight_map\": {\"weight\": \"1.bin\", \"bias\": \"2.bin\"}}"));
    WRITE_TORCH(temp_path("model/1.bin"), "}U\6weight" PY_VIEW(STORAGE, "\0", "K\2K\3\x86", "K\1K\2\x86") "s");
    WRITE_TORCH(temp_path("model/2.bin"), "}U\4bias" PY_VIEW(STORAGE, "\4", "K\2\x85", "K\1\x85") "s");
    skf_module *m = skf_nn_linear(3, 2);
    skf_load_pretrained(temp_path("model"), m);
    assert_loaded(m);
    skf_module_free(m);
}

TEST(a_wrappers_prefix_stays_if_the_module_or_a_rename_has_it)
{
    const char *path = temp_path("net.pt");
    WRITE_TORCH(path,
                PY_LINEAR(STORAGE, PY_TEXT("\27", "_orig_mod.module.weight"), PY_TEXT("\25", "_orig_mod.module.bias")));
    skf_module *m = skf_nn_linear(3, 2), *wrapper = skf_module_new(NULL, 0);
    skf_module *inner = skf_module_add(wrapper, "module", skf_nn_linear(3, 2));
    skf_load(path, m);
    assert_loaded(m);
    skf_load(path, wrapper);
    assert_loaded(inner);
    skf_save(path, wrapper);
    skf_load(path, m, .rename = "module.=");
    skf_load(path, m);
    assert_loaded(m);
    skf_module_free(m);
    skf_module_free(wrapper);
}

TEST(a_key_chooses_among_several_dicts)
{
    const char *path = temp_path("gan.pt");
    WRITE_TORCH(path, "}(U\1G" PY_PLAIN_LINEAR(STORAGE) "U\1D}U\1w" PY_MATRIX(STORAGE) "su");
    skf_module *m = skf_nn_linear(3, 2);
    skf_load(path, m);
    ASSERT_ERROR(SKF_EFORMAT, "the option key chooses");
    skf_load(path, m, .key = "ema");
    ASSERT_ERROR(SKF_EFORMAT, "no tensors under the key \"ema\"");
    skf_load(path, m, .key = "G");
    assert_loaded(m);
    skf_module_free(m);
}

TEST(a_call_in_a_pickle_is_never_made)
{
    ck_assert_int_eq(chdir(temp_path("")), 0);
    WRITE_TORCH("net.pt", "}(U\4hookcos\nmkdir\nU\4made\x85RU\1w" PY_MATRIX(STORAGE) "u");
    ASSERT_VALUES(skf_load_tensor("net.pt", NULL), 0, 1, 2, 3, 4, 5);
    ck_assert_int_ne(access("made", F_OK), 0);
}

#define CASE(value, status, text)                             \
    {                                                         \
        {"net/data.pkl", BYTES("\x80\2" value)}, status, text \
    }
#define TWICE(value) value value
static const struct {
    sample_member pickle;
    skf_status status;
    const char *text;
} refused[] = {
    CASE("cmodels\nNet\n)\x81}b.", SKF_EUNSUPPORTED, "made by models.Net"),
    CASE("}U\5modelcmodels\nNet\n)\x81s.", SKF_EUNSUPPORTED, "no tensors outside Python objects"),
    CASE("ctorch._utils\n_rebuild_sparse_tensor\n)R.", SKF_EUNSUPPORTED, "only dense tensors"),
    CASE("ctorch._utils\n_rebuild_tensor_v2\n(" STORAGE "K\0))\x89}}U\3neg\x88stR.", SKF_EUNSUPPORTED, "negated"),
    CASE(PY_VIEW(STORAGE, "\1", "K\6\x85", "K\1\x85") ".", SKF_EFORMAT, "do not fit its storage"),
    CASE(PY_VIEW(STORAGE, "\5", "K\2\x85", "J\xff\xff\xff\xff\x85") ".", SKF_EFORMAT, "do not fit its storage"),
    CASE(PY_VIEW(STORAGE, "\0", "K\5\x85", "\x8a\10\0\0\0\0\0\0\0\x40\x85") ".", SKF_EFORMAT, "do not fit its storage"),
    CASE(PY_VIEW(STORAGE, "\0", "J\0\0\0\x7f\x85", "K\0\x85") ".", SKF_ELIMIT, "repeats its elements"),
    CASE(PY_VIEW(STORAGE, "\0", "(K\1" TWICE(TWICE("K\1K\1")) "t", ")") ".", SKF_ELIMIT, "9 axes"),
    CASE(PY_MATRIX("(U\7storagectorch\nDoubleStorage\nU\1"
                   "0U\3cpuK\6tQ") ".",
         SKF_EFORMAT, "too short"),
    CASE(PY_MATRIX("(U\7storagectorch\nFloatStorage\nU\1"
                   "7U\3cpuK\6tQ") ".",
         SKF_EFORMAT, "lacks the storage"),
    CASE(PY_MATRIX("N") ".", SKF_EFORMAT, "reference to a storage"),
    CASE("}(U\1w" PY_MATRIX(STORAGE) "q\0U\1wh\0u.", SKF_EFORMAT, "two tensors called \"w\""),
    CASE("]" TWICE(TWICE(TWICE(TWICE("q\0h\0\x86")))) ".", SKF_ELIMIT, "repeats its containers"),
    CASE("]" TWICE(TWICE(TWICE(TWICE("\x85\x85")))) ".", SKF_ELIMIT, "deeper than the limit"),
    CASE("R.", SKF_EFORMAT, "lacks its operands"),
    CASE("Nt.", SKF_EFORMAT, "lacks its mark"),
    CASE("h\1.", SKF_EFORMAT, "used before it is made"),
    CASE("Nr\0\0\0\x7f.", SKF_EFORMAT, "a number beyond"),
    CASE("NNNs.", SKF_EFORMAT, "cannot take them"),
    CASE("X\xff\xff\xff\xff.", SKF_EFORMAT, "truncated"),
    CASE("(ios\nmkdir\n.", SKF_EFORMAT, "instruction 0x69"),
};

TEST(a_pickle_that_is_no_dict_of_tensors_is_refused_by_its_cause)
{
    for (size_t i = 0; i < SKF__COUNT(refused); i++) {
        ck_assert(write_torch(temp_path("net.pt"), refused[i].pickle));
        skf_load_tensor(temp_path("net.pt"), NULL);
        ASSERT_ERROR(refused[i].status, refused[i].text);
    }
}

TEST_LOOP(a_truncated_archive_is_an_error_that_names_it, SAMPLE_ARCHIVES)
{
    size_t bytes;
    ck_assert(write_sample_archive(temp_path("whole"), index));
    const uint8_t *whole = file_contents(temp_path("whole"), &bytes);
    for (size_t kept = bytes - 1; kept < bytes; kept -= 13) {
        skf_load_tensor(sample_bytes("cut.pt", whole, kept), "bias");
        ASSERT_ERROR(SKF_EFORMAT, "cut.pt");
    }
}

TEST(a_changed_element_fails_the_checksum)
{
    size_t bytes;
    WRITE_TORCH(temp_path("net.pt"), PY_MATRIX(STORAGE));
    uint8_t *file = file_contents(temp_path("net.pt"), &bytes);
    *(uint8_t *)memmem(file, bytes, &sample_storage[3], sizeof(float)) ^= 1;
    skf_load_tensor(sample_bytes("net.pt", file, bytes), NULL);
    ASSERT_ERROR(SKF_EFORMAT, "net/data/0: CRC error");
}

TEST_LOOP(a_view_far_inside_a_storage_is_read_whether_or_not_it_is_packed, 2)
{
    enum { COUNT = 20000 };
    static float storage[COUNT] = {[COUNT - 3] = 7, [COUNT - 1] = 9};
    const sample_member members[] = {
        MEMBER("net/data.pkl", "\x80\2ctorch._utils\n_rebuild_tensor\n((U\7storagectorch.cuda\nFloatStorage\nU\1"
                               "0U\6cuda:0M\x20\x4e"
                               "tQM\x1d\x4eK\2\x85K\2\x85tR."),
        {"net/data/0", storage, sizeof storage}};
    ck_assert(write_zip(temp_path("net.pt"), members, 2, index));
    ASSERT_VALUES(skf_load_tensor(temp_path("net.pt"), NULL), 7, 9);
}

TEST(a_zip_of_other_files_is_explained)
{
    ck_assert(write_zip(temp_path("a.zip"), (sample_member[]){MEMBER("model.pt", "x")}, 1, false));
    skf_load_tensor(temp_path("a.zip"), NULL);
    ASSERT_ERROR(SKF_EFORMAT, "unpack it first");
}

/* DLPack shares bytes, and returns them exactly once. */
#include "formats/dlpack_one.h"
#include "tests/test.h"

static int deletions;

static void count_deletion(DLManagedTensor *managed)
{
    (void)managed;
    deletions++;
}

static DLManagedTensor lent(float *data, int64_t *shape, int64_t *strides)
{
    return (DLManagedTensor){{data, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, strides, 0}, NULL, count_deletion};
}

TEST(an_export_shares_bytes_and_outlives_its_handle)
{
    const skf_scope scope = skf_scope_begin();
    const skf_tensor base = skf_from(SKF_FLOATS(1, 2, 3, 4, 5, 6), SKF_DIMS(2, 3));
    const skf_tensor earlier = skf_reshape(base, SKF_DIMS(6));
    DLManagedTensor *managed = skf_dlpack_export(skf_narrow(skf_transpose(base, 0, 1), 0, 1, 2));
    const DLTensor *t = &managed->dl_tensor;
    float *data = t->data;
    ck_assert(t->ndim == 2 && t->shape[0] == 2 && t->strides[0] == 1 && t->strides[1] == 3 && t->byte_offset == 0);
    ck_assert(t->device.device_type == kDLCPU && t->dtype.code == kDLFloat && t->dtype.bits == 32);
    const skf_tensor later = skf_reshape(base, SKF_DIMS(6));
    data[0] = 20;
    skf_add_(base, skf_scalar(1));
    ASSERT_VALUES(base, 2, 21, 4, 5, 6, 7);
    ASSERT_VALUES(earlier, 1, 2, 3, 4, 5, 6);
    ASSERT_VALUES(later, 1, 2, 3, 4, 5, 6);
    skf_scope_end(scope);
    ck_assert(data[0] == 21 && data[4] == 7);
    managed->deleter(managed);
}

TEST(an_import_shares_bytes_until_its_last_view_goes)
{
    float data[] = {0, 1, 2, 3, 4, 5, 6};
    DLManagedTensor managed = lent(data, (int64_t[]){2, 2}, (int64_t[]){1, 4});
    managed.dl_tensor.byte_offset = sizeof(float);
    const skf_tensor t = skf_dlpack_import(&managed), view = skf_select(t, 0, 1);
    data[1] = 10;
    ASSERT_VALUES(t, 10, 5, 2, 6);
    skf_drop(t);
    skf_add_(view, skf_scalar(1));
    ck_assert(data[2] == 3 && data[6] == 7 && deletions == 0);
    skf_drop(view);
    ck_assert_int_eq(deletions, 1);
}

TEST_LOOP(every_dtype_goes_out_and_comes_back, SKF_BOOL)
{
    const skf_tensor t = skf_to(skf_from(SKF_FLOATS(1, 0), SKF_DIMS(2)), .dtype = (skf_dtype)(index + 1));
    const skf_tensor back = skf_dlpack_import_versioned(skf_dlpack_export_versioned(t));
    ck_assert_int_eq(skf_dtype_of(back), index + 1);
    ASSERT_VALUES(back, 1, 0);
    ASSERT_SHAPE(skf_dlpack_import(skf_dlpack_export(skf_narrow(t, 0, 0, 0))), 0);
}

TEST(read_only_bytes_are_copied)
{
    const skf_tensor t = skf_ones(SKF_DIMS(2));
    struct DLManagedTensorVersioned *managed = skf_dlpack_export_versioned(t);
    managed->flags = SKF__DLPACK_READ_ONLY;
    skf_add_(skf_dlpack_import_versioned(managed), t);
    ASSERT_VALUES(t, 1, 1);
    managed = skf_dlpack_export_versioned(t);
    managed->version.major = 2;
    skf_dlpack_import_versioned(managed);
    ASSERT_ERROR(SKF_EUNSUPPORTED, "DLPack 2");
}

TEST_LOOP(a_refused_import_is_given_back, 6)
{
    static const skf_status statuses[] = {SKF_EUNSUPPORTED, SKF_EUNSUPPORTED, SKF_EDTYPE,
                                          SKF_EDEVICE,      SKF_ELIMIT,       SKF_ELIMIT};
    float data[4] = {0};
    DLManagedTensor managed = lent(data, (int64_t[]){2, 2},
                                   (int64_t[]){index == 0   ? -2
                                               : index == 5 ? INT64_MAX
                                                            : 2,
                                               1});
    managed.dl_tensor.byte_offset = index == 1;
    managed.dl_tensor.dtype.lanes = index == 2 ? 4 : 1;
    managed.dl_tensor.device.device_type = index == 3 ? kDLVulkan : kDLCPU;
    managed.dl_tensor.ndim = index == 4 ? 9 : 2;
    skf_dlpack_import(&managed);
    ASSERT_ERROR(statuses[index], "dlpack_import");
    ck_assert_int_eq(deletions, 1);
}

TEST(a_cuda_tensor_is_shared_on_its_device)
{
    REQUIRE_CUDA();
    const skf_tensor t = skf_ones(SKF_DIMS(2), .device = "cuda");
    DLManagedTensor *managed = skf_dlpack_export(t);
    ck_assert_int_eq(managed->dl_tensor.device.device_type, kDLCUDA);
    skf_add_(skf_dlpack_import(managed), skf_scalar(2));
    ASSERT_VALUES(t, 3, 3);
}

/** @file
 * Single tensors to and from other software: NumPy's and PyTorch's files, images and DLPack.
 *
 * Readers put the tensor on the thread's device. Writers replace the file in one step, so a failed or killed write
 * leaves the old one whole. */
#ifndef SKIFF_FILES_H
#define SKIFF_FILES_H

#include "tensor.h"

SKF__BEGIN_DECLS

/** Writes a `.npy` file. NumPy has no bf16, which is widened to f32. */
skf_status skf_npy_write(const char *path, skf_tensor t);
/** Reads a `.npy` file of version 1 to 3, in either order and byte order. int16 and uint16 become SKF_I32, and uint32
 * and uint64 become SKF_I64. Complex, text, object and structured arrays are SKF_EUNSUPPORTED. */
skf_tensor skf_npy_read(const char *path);
/** Reads one tensor of a `.npz`, PyTorch or safetensors file. Nested dicts give dotted names, such as
 * "state_dict.fc.weight". With NULL `name` the file must have only one. */
skf_tensor skf_load_tensor(const char *path, const char *name);

/** Reads a JPEG, PNG, WebP, BMP, GIF, TIFF or PNM file, whatever its name, as f32 [3, H, W] in 0..1: upright, in RGB,
 * and without alpha. */
skf_tensor skf_image_read(const char *path);
/** Reads an image of labels as i64 [H, W]: a palette's indices, or grey levels as they are stored. Lossy formats, and
 * colours other than greys, are SKF_EFORMAT. */
skf_tensor skf_mask_read(const char *path);
/** Writes [H, W] or [C, H, W] as an 8-bit PNG, and [N, C, H, W] as a grid of pictures. C is 1 (grey), 2 (grey and
 * alpha), 3 (RGB) or 4 (RGBA). Floats are clamped to 0..1; u8 is written as it is. */
skf_status skf_png_write(const char *path, skf_tensor image);

/** @cond */
struct DLManagedTensor;
struct DLManagedTensorVersioned;
/** @endcond */

/** Lends t's bytes, with its strides and without its history. They last until the consumer calls the `deleter`, on any
 * thread. Work queued on t's device has finished when this returns. */
struct DLManagedTensor *skf_dlpack_export(skf_tensor t);
/** A tensor over the producer's bytes, on the CPU or a CUDA device, whose queued work must have finished. Takes
 * ownership even when it fails. Negative strides and unaligned elements are SKF_EUNSUPPORTED. */
skf_tensor skf_dlpack_import(struct DLManagedTensor *managed);
/** skf_dlpack_export() for DLPack 1. */
struct DLManagedTensorVersioned *skf_dlpack_export_versioned(skf_tensor t);
/** skf_dlpack_import() for DLPack 1. Bytes that are marked read-only are copied. */
skf_tensor skf_dlpack_import_versioned(struct DLManagedTensorVersioned *managed);

SKF__END_DECLS

#endif

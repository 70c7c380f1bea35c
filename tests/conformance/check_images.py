"""Compares image decoding with Pillow's, and folders and transforms with torchvision's."""

import colorsys
import itertools
import struct
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from skiff import Skiff
from tally import Tally

sk = Skiff()
tally = Tally()
random = np.random.default_rng(0)
F = v2.functional


def photo(height, width):
    """Detail at several scales."""
    layers = [random.integers(0, 256, (height // cell + 1, width // cell + 1, 3), np.uint8) for cell in (1, 4, 32)]
    stack = [np.asarray(Image.fromarray(layer).resize((width, height))) for layer in layers]
    return Image.fromarray(np.average(stack, axis=0, weights=(1, 2, 4)).astype(np.uint8))


def planes(image):
    return np.asarray(image.convert("RGB"), np.float32).transpose(2, 0, 1) / 255


def upright(path):
    return ImageOps.exif_transpose(Image.open(path)).convert("RGB")


def assert_levels(got, expected, most, mean=None):
    """The two differ by at most so many of 255 levels."""
    assert got.shape == tuple(expected.shape), f"{got.shape} against {expected.shape}"
    levels = np.abs(got - np.asarray(expected)) * 255
    assert levels.max() <= most + 1e-3, f"{levels.max():.2f} levels apart"
    assert mean is None or levels.mean() <= mean, f"{levels.mean():.2f} levels apart on average"


def load(dataset):
    loader, batch = sk.loader_new(dataset, batch_size=10000), sk.struct("batch")
    assert sk.loader_next(loader, batch)
    x, y = sk.numpy(batch.x), None if sk.is_none(batch.y) else sk.numpy(batch.y)
    sk.loader_free(loader)
    return x, y


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Make] = "camera"
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def check_decoding(path):
    picture = photo(67, 93)
    forms: list[tuple[str, str, dict[str, Any]]] = [
        ("JPEG", mode, {"progressive": p}) for mode in ("RGB", "L", "CMYK") for p in (False, True)
    ]
    forms += [("JPEG", "RGB", {"subsampling": s}) for s in (0, 1)]
    forms += [("JPEG", "RGB", {"restart_marker_rows": 1}), ("JPEG", "RGB", {"keep_rgb": True})]
    forms += [("MPO", "RGB", {"save_all": True, "append_images": [photo(20, 20)]})]
    forms += [("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")] + [("PNG", "P", {"transparency": 3})]
    forms += [(kind, "RGB", {"exif": exif(turn)}) for kind in ("JPEG", "PNG", "WEBP") for turn in range(10)]
    forms += [("TIFF", "RGB", {"exif": exif(turn)}) for turn in range(1, 9)]
    forms += [("WEBP", mode, {"lossless": exact}) for mode in ("RGB", "RGBA") for exact in (False, True)]
    forms += [(kind, "RGB", {"save_all": True, "append_images": [photo(67, 93)]}) for kind in ("WEBP", "GIF", "TIFF")]
    forms += [("BMP", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")]
    forms += [("GIF", mode, {"interlace": i}) for mode in ("L", "P") for i in (False, True)]
    forms += [("GIF", "P", {"transparency": 3})]
    forms += [("TIFF", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK")]
    forms += [("TIFF", "RGB", {"compression": c}) for c in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg")]
    forms += [("TIFF", "1", {"compression": "group4"}), ("TIFF", "RGB", {"big_tiff": True})]
    forms += [("PPM", mode, {}) for mode in ("1", "L", "RGB")]
    for kind, mode, options in forms:
        with tally.case(f"decode {kind} {mode} {options}"), sk.scope():
            image = picture.convert(mode)
            if mode in ("LA", "RGBA"):
                image.putalpha(photo(67, 93).convert("L"))
            if mode == "CMYK":
                image = Image.merge(mode, [*image.split()[:3], photo(67, 93).convert("L")])
            image.save(path, kind, **options)
            truncates = (kind, mode) == ("TIFF", "CMYK")  # libtiff does, where Pillow rounds
            assert_levels(sk.numpy(sk.image_read(path)), planes(upright(path)), int(truncates))
    with tally.case("decode 16-bit PNG"), sk.scope():
        levels = random.integers(0, 65536, (9, 7), np.uint16)
        Image.fromarray(levels).save(path, "PNG")
        assert_levels(sk.numpy(sk.image_read(path))[1], levels / 65535, 0.5)
    for channels in range(1, 5):
        with tally.case(f"write {channels} channels"), sk.scope():
            pixels = random.integers(0, 256, (channels, 5, 6), np.uint8)
            sk.png_write(path, pixels / 255)
            np.testing.assert_array_equal(np.atleast_3d(np.asarray(Image.open(path))).transpose(2, 0, 1), pixels)


def write_tiled_tiff(path, samples):
    """Pillow writes no tiles. These are six, of 16 x 16 pixels, and those at the edges reach past the image."""
    height, width, channels = samples.shape
    padded = np.pad(samples, ((0, 32 - height), (0, 48 - width), (0, 0)))
    tiles = [padded[y : y + 16, x : x + 16].tobytes() for y in (0, 16) for x in (0, 16, 32)]
    size = len(tiles[0])
    fields = {
        256: width,
        257: height,
        258: 8 * samples.itemsize,
        262: 1 + (channels > 2),
        277: channels,
        322: 16,
        323: 16,
    }
    entries = [struct.pack("<HHII", tag, 3, 1, value) for tag, value in fields.items()]
    entries += [struct.pack("<HHII", 324, 4, 6, 8), struct.pack("<HHII", 325, 4, 6, 32)]
    entries += [struct.pack("<HHII", 338, 3, 1, 2)] * (channels == 4)
    header = struct.pack("<4s13I", b"II*", 56 + 6 * size, *range(56, 56 + 6 * size, size), *[size] * 6)
    path.write_bytes(b"".join([header, *tiles, struct.pack("<H", len(entries)), *entries, bytes(4)]))


def check_tiles(path):
    for dtype, channels in itertools.product(("uint8", "uint16"), (1, 3, 4)):
        with tally.case(f"tiled TIFF of {channels} {dtype}"), sk.scope():
            largest = np.iinfo(dtype).max
            samples = random.integers(0, largest, (20, 35, channels)).astype(dtype)
            write_tiled_tiff(path, samples)
            colours = np.broadcast_to(samples[..., :3], (20, 35, 3)).transpose(2, 0, 1)
            assert_levels(sk.numpy(sk.image_read(path)), colours / largest, 0.5)
            if channels == 1:
                np.testing.assert_array_equal(sk.numpy(sk.mask_read(path)), samples[..., 0])


def check_masks(path):
    forms: list[tuple[str, str, int, dict[str, Any]]] = [("PNG", "P", 2**b, {"bits": b}) for b in (1, 2, 4, 8)]
    forms += [(kind, "L", 256, {}) for kind in ("PNG", "BMP", "TIFF", "PPM")]
    forms += [(kind, "P", 256, {"optimize": False}) for kind in ("GIF", "BMP", "TIFF")]
    forms += [(kind, "I;16", 65536, {}) for kind in ("PNG", "TIFF", "PPM")]
    forms += [(kind, "1", 2, {}) for kind in ("PNG", "BMP", "TIFF", "PPM")]
    forms += [("PNG", "P", 21, {"transparency": 0, "exif": exif(6)}), ("WEBP", "L", 256, {"lossless": True})]
    forms += [("TIFF", "I", 2**31, {"compression": "tiff_lzw", "strip_size": 2000}), ("TIFF", "I;16B", 65536, {})]
    for kind, mode, classes, options in forms:
        with tally.case(f"mask {kind} {mode} {options}"), sk.scope():
            labels = random.integers(0, classes, (37, 29))
            dtype = {"1": "bool", "I;16": "<u2", "I;16B": ">u2", "I": "int32"}.get(mode, "uint8")
            image = Image.fromarray(labels.astype(dtype))
            if mode == "P":
                image.putpalette(random.bytes(3 * classes))
            image.save(path, kind, **options)
            expected = np.rot90(labels, -1) if "exif" in options else labels
            np.testing.assert_array_equal(sk.numpy(sk.mask_read(path)), expected, strict=True)


def check_pairs(root):
    masks = [random.integers(0, 1000, size).astype(np.uint16) for size in ((50, 71), (93, 40), (32, 32))]
    for side in ("images", "masks"):
        (root / side).mkdir(parents=True)
    for i, mask in enumerate(masks):
        photo(*mask.shape).save(root / f"images/{i}.jpg")
        Image.fromarray(mask).save(root / f"masks/{i}.png")
    with tally.case("masks are resized as Pillow's nearest neighbour does it"):
        dataset = sk.dataset_masks(root / "images", root / "masks")
        sk.transform_resize(dataset, height=64, width=32)
        expected = [Image.fromarray(mask.astype(np.int32)).resize((32, 64), Image.Resampling.NEAREST) for mask in masks]
        np.testing.assert_array_equal(load(dataset)[1], np.stack([np.asarray(image) for image in expected]))


def check_resizing(path):
    sizes = [(375, 500), (333, 251), (40, 61), (1203, 1601), (2005, 3001)]
    for (height, width), turn in itertools.product(sizes, (1, 6, 3)):
        photo(height, width).save(path, quality=92, exif=exif(turn))
        for bicubic in (False, True):
            with tally.case(f"resize and crop {height}x{width} orientation {turn} bicubic={bicubic}"):
                mode = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
                dataset = sk.dataset_images([path], None, 1)
                sk.transform_resize(dataset, shorter=128, bicubic=bicubic)
                sk.transform_center_crop(dataset, 112, 111)
                expected = planes(F.center_crop(F.resize(upright(path), [128], mode), [112, 111]))
                # Pillow rounds after each axis, and two such errors average up to a third of a level.
                # Large JPEGs are decoded at a fraction of their size.
                assert_levels(load(dataset)[0][0], expected, *((1.2, 1 / 3) if height < 512 else (6, 0.9)))


def check_float_transforms():
    for channels, (height, width), bicubic in itertools.product((1, 3, 5), [(7, 50), (64, 9), (31, 23)], (False, True)):
        with tally.case(f"resize {channels} floats to {height}x{width} bicubic={bicubic}"), sk.scope():
            x = torch.randn(2, channels, 31, 37)
            dataset = sk.dataset_tensors(x.numpy(), None)
            sk.transform_resize(dataset, height=height, width=width, bicubic=bicubic)
            sk.transform_center_crop(dataset, 20, 20)
            mode = v2.InterpolationMode.BICUBIC if bicubic else v2.InterpolationMode.BILINEAR
            assert_levels(load(dataset)[0], F.center_crop(F.resize(x, [height, width], mode), [20, 20]), 0.01)

    x = torch.rand(3, 8, 8)
    x[:, 0, 0] = torch.tensor([0.5, 0.25, 0.25])  # the pixel from which each random amount is read
    for name in ("brightness", "contrast", "saturation", "hue"):
        with tally.case(f"jitter {name}"), sk.scope():
            dataset = sk.dataset_tensors(x.expand(30, -1, -1, -1).numpy(), None)
            sk.transform_color_jitter(dataset, **{name: 0.5})
            adjust = getattr(F, f"adjust_{name}")
            for got in load(dataset)[0]:
                red, green, blue = map(float, got[:, 0, 0])
                if name == "hue":
                    amount = (colorsys.rgb_to_hsv(red, green, blue)[0] + 0.5) % 1 - 0.5
                else:
                    target = float(adjust(x, 0.0)[1, 0, 0])
                    amount = (green - target) / (0.25 - target)
                assert_levels(got, adjust(x, amount), 0.01)

    with tally.case("random resized crops have torchvision's distribution"), sk.scope():
        count, height, width = 4000, 60, 100
        places = np.indices((height, width), np.float32)
        dataset = sk.dataset_tensors(sk.expand(places, (count, 2, height, width)), None)
        sk.transform_random_resized_crop(dataset, 4, 4)
        torch.manual_seed(0)
        crop = v2.RandomResizedCrop(4)
        ours, theirs = load(dataset)[0], np.stack([crop(torch.from_numpy(places)) for _ in range(count)])
        for measure in (lambda a: a[:, :, 0, 0], lambda a: a[:, :, 3, 3] - a[:, :, 0, 0]):
            quartiles = [np.quantile(measure(a), (0.25, 0.5, 0.75), axis=0) for a in (ours, theirs)]
            np.testing.assert_allclose(quartiles[0], quartiles[1], atol=1.5)


def check_folder(root):
    for name in ("b/2.JPG", "b/10.png", "b/deep/1.jpeg", "a b/x.jpg", "É/é.jpg", "B/z.png", "10/1.jpg", "9/1.jpg"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        photo(*random.integers(40, 120, 2)).save(root / name)
    with tally.case("a folder gives ImageFolder's classes and samples"):
        mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
        steps = [
            v2.Resize(36),
            v2.CenterCrop(32),
            v2.ToImage(),
            v2.ToDtype(torch.float32, True),
            v2.Normalize(mean, std),
        ]
        theirs = ImageFolder(root, v2.Compose(steps))
        dataset = sk.dataset_folder(root)
        assert [sk.dataset_class_name(dataset, i) for i in range(sk.dataset_classes(dataset))] == theirs.classes
        sk.transform_resize(dataset, shorter=36)
        sk.transform_center_crop(dataset, 32, 32)
        sk.transform_normalize(dataset)
        x, y = load(dataset)
        assert list(y) == theirs.targets
        assert_levels(x, np.stack([image for image, _ in theirs]), 1 / min(std))


with tempfile.TemporaryDirectory() as folder:
    check_decoding(Path(folder, "image"))
    check_tiles(Path(folder, "tiles"))
    check_masks(Path(folder, "mask"))
    check_pairs(Path(folder, "pairs"))
    check_resizing(Path(folder, "photo.jpg"))
    check_float_transforms()
    check_folder(Path(folder, "photos"))
tally.finish()

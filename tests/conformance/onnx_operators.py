"""Imported operators with random attributes and operands, against ONNX's reference evaluator."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from onnx_targets import Array, assert_close
from skiff import Skiff

Random = np.random.Generator
Case = tuple[list[Array | None], int, dict[str, Any]]  # the inputs, the number of outputs, and the attributes


def floats(rng: Random, *shape: int) -> Array:
    return rng.standard_normal(shape, np.float32)


def joined_heads(x: Array) -> Array:
    return x.transpose(0, 2, 1, 3).reshape(x.shape[0], x.shape[2], -1)


def attention(rng: Random) -> Case:
    shared, group, queries, keys, earlier = (int(n) for n in rng.integers(1, 5, 5))
    qkv = [floats(rng, 2, shared * group, queries, 6), floats(rng, 2, shared, keys, 6), floats(rng, 2, shared, keys, 3)]
    attributes: dict[str, Any] = {"is_causal": int(rng.integers(2))}
    optional = {"scale": 0.3, "softcap": 1.5, "left_window_size": int(rng.integers(3)), "right_window_size": 1}
    attributes |= {name: value for name, value in optional.items() if rng.random() < 0.3}
    if rng.integers(2):
        qkv = [joined_heads(x) for x in qkv]
        attributes |= {"q_num_heads": shared * group, "kv_num_heads": shared}
    cache: list[Array | None] = [None, None, None]
    if (kind := rng.integers(3)) == 1:
        cache[:2] = floats(rng, 2, shared, earlier, 6), floats(rng, 2, shared, earlier, 3)
        keys += earlier
    elif kind == 2:
        cache[2] = rng.integers(0, keys + 1, 2)
    shape = (2, shared * group if rng.integers(2) else 1, queries, max(keys - int(rng.integers(2)), 1))
    noise = floats(rng, *shape[rng.integers(3) :])
    mask = [None, noise > -0.5, noise, np.where(noise > 0, np.float32(0), np.float32(-1e30))][rng.integers(4)]
    outputs = 4 if rng.random() < 0.3 else 3
    if outputs == 4:  # in mode 0 the evaluator caps the scores, which the specification calls raw
        attributes["qk_matmul_output_mode"] = int(rng.integers("softcap" in attributes, 4))
    return [*qkv, mask, *cache], outputs, attributes


def rotary_embedding(rng: Random) -> Case:
    pairs, x = int(rng.integers(1, 5)), floats(rng, 2, 3, 5, 8)
    attributes = {"interleaved": int(rng.integers(2)), "rotary_embedding_dim": 2 * pairs % 8, "num_heads": 3}
    positions = rng.integers(0, 9, (2, 5)) if rng.integers(2) else None
    tables = [floats(rng, *((2, 5) if positions is None else (9,)), pairs) for _ in range(2)]
    return [joined_heads(x) if rng.integers(2) else x, *tables, positions], 1, attributes


def reduction(rng: Random) -> str:
    return str(rng.choice(["add", "mul", "max", "min"]))


def scatter_elements(rng: Random) -> Case:
    inputs: list[Array | None] = [floats(rng, 4, 4), rng.integers(-4, 4, (3, 4)), floats(rng, 3, 4)]
    return inputs, 1, {"axis": int(rng.integers(-2, 2)), "reduction": reduction(rng)}


def scatter_tuples(rng: Random) -> Case:
    width = int(rng.integers(1, 4))
    updates = floats(rng, 2, 4, *(3, 3, 3)[width:])
    return [floats(rng, 3, 3, 3), rng.integers(-3, 3, (2, 4, width)), updates], 1, {"reduction": reduction(rng)}


def compress(rng: Random) -> Case:
    attributes = {"axis": int(rng.integers(-2, 2))} if rng.integers(2) else {}
    return [floats(rng, 4, 5), floats(rng, int(rng.integers(1, 5))) > 0], 1, attributes


def suppression(rng: Random) -> Case:
    boxes, scores = rng.uniform(0.5, 3, (2, 12, 4)).astype(np.float32), floats(rng, 2, 3, 12).round(1)
    settings = [rng.integers(0, 8, 1), rng.random(1, np.float32) / 2, floats(rng, 1) if rng.integers(2) else None]
    return [boxes, scores, *settings], 1, {"center_point_box": int(rng.integers(2))}


def roi_align(rng: Random) -> Case:
    corners = np.sort(rng.uniform(-3, 14, (3, 2, 2)), 1).reshape(3, 4).astype(np.float32)
    attributes = {
        "mode": str(rng.choice(["avg", "max"])),
        "coordinate_transformation_mode": str(rng.choice(["half_pixel", "output_half_pixel"])),
        "output_height": 2,
        "output_width": 3,
        "sampling_ratio": int(rng.integers(3)),
        "spatial_scale": 0.5,
    }
    return [floats(rng, 2, 2, 5, 6), corners, rng.integers(0, 2, 3)], 1, attributes


def grid_sample(rng: Random) -> Case:
    attributes = {
        "mode": str(rng.choice(["linear", "nearest", "cubic"])),
        "padding_mode": str(rng.choice(["zeros", "border", "reflection"])),
        "align_corners": int(rng.integers(2)),
    }
    # The evaluator moves an outer point to the border before it takes a cubic. PyTorch and ONNX Runtime do not.
    reach = 1 if (attributes["mode"], attributes["padding_mode"]) == ("cubic", "border") else 9
    return [floats(rng, 2, 2, 4, 5), floats(rng, 2, 2, 3, 2).clip(-reach, reach)], 1, attributes


def affine_grid(rng: Random) -> Case:
    rank = int(rng.integers(2, 4))
    size = np.array([2, 3, *rng.integers(2, 5, rank)])
    return [floats(rng, 2, rank, rank + 1), size], 1, {"align_corners": int(rng.integers(2))}


# Each with the number of cases to draw.
OPERATORS: dict[str, tuple[Callable[[Random], Case], int]] = {
    "AffineGrid": (affine_grid, 6),
    "Attention": (attention, 150),
    "Compress": (compress, 10),
    "GridSample": (grid_sample, 20),
    "NonMaxSuppression": (suppression, 15),
    "RoiAlign": (roi_align, 15),
    "RotaryEmbedding": (rotary_embedding, 20),
    "ScatterElements": (scatter_elements, 15),
    "ScatterND": (scatter_tuples, 15),
}


def check_operator(sk: Skiff, name: str, seed: int, path: Path) -> None:
    inputs, output_count, attributes = OPERATORS[name][0](np.random.default_rng(seed))
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feed = {key: x for key, x in zip(names, inputs, strict=True) if x is not None}
    results = [f"y{i}" for i in range(output_count)]
    ports = [[onnx.ValueInfoProto(name=key) for key in keys] for keys in (list(feed), results)]
    graph = helper.make_graph([helper.make_node(name, names, results, **attributes)], name, ports[0], ports[1])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 25)])
    onnx.save(model, path)
    net = sk.onnx_import(path)
    with sk.scope():
        outputs = (sk.headers.types["skf_tensor"] * output_count)()
        sk.onnx_run(net, list(feed.values()), len(feed), outputs, output_count)
        for actual, expected in zip(outputs, ReferenceEvaluator(model).run(None, feed), strict=True):
            assert_close(sk.numpy(actual), np.asarray(expected))
    sk.module_free(net)

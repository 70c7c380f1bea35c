"""Cases of matrix products, attention, norms, dropout and losses."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from cases import Case, Draw, Input, sk
from skiff import Tensor
from torch_peer import table


def draw_length(d: Draw) -> int:
    return 0 if d.chance(0.04) else d.randint(1, d.choice([4, 20, 70]))


@table.add("matmul", 90)
def matmul(d: Draw, name: str) -> Case:
    batch, rows, depth, columns = d.several(d.randint(0, 2), 1, 3), draw_length(d), draw_length(d), draw_length(d)
    left = [depth] if d.chance(0.15) else [*d.broadcastable(batch), rows, depth]
    right = [depth] if d.chance(0.15) else [*d.broadcastable(batch), depth, columns]
    if d.chance(0.15):
        dtype = d.choice(["I64", "I32", "I8", "U8"])
        return Case([d.typed(left, [dtype]), d.typed(right, [dtype])], sk.matmul, torch.matmul)
    return Case([d.real(left, -1, 1), d.real(right, -1, 1)], sk.matmul, torch.matmul)


@table.add("linear", 44)
def linear(d: Draw, name: str) -> Case:
    width, out = draw_length(d), draw_length(d)
    inputs = [d.real([*d.shape(0, 3), width], -1, 1), d.real([out, width], -1, 1), d.maybe(d.real([out]))]
    return Case(inputs, sk.linear, F.linear)


@table.add("attention", 70)
def attention(d: Draw, name: str) -> Case:
    batch = d.several(d.randint(0, 2), 1, 3)
    queries, keys, width, value_width = (d.randint(1, d.choice([6, 24, most])) for most in (150, 150, 64, 40))
    shared = [*batch[:-1], 1] if batch and d.chance(0.2) else batch
    mask_shape = [*d.broadcastable(batch), d.choice([1, queries, queries]), keys]
    mask = d.choice([None, None, d.mask(mask_shape), d.real(mask_shape, differentiable=d.chance())])
    causal, scale = d.chance(0.4), d.choice([None, 0.25])

    def theirs(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        if causal and mask is not None:
            allowed = torch.ones(queries, keys, dtype=torch.bool).tril()
            mask = mask & allowed if mask.dtype == torch.bool else torch.where(allowed, mask, -math.inf)
        with sdpa_kernel(SDPBackend.MATH):
            return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal and mask is None, scale=scale)

    shapes = [[*batch, queries, width], [*shared, keys, width], [*shared, keys, value_width]]
    return Case(
        [*(d.real(shape, -1, 1) for shape in shapes), mask],
        lambda q, k, v, mask: sk.attention(q, k, v, mask=mask, causal=causal, scale=scale or 0),
        theirs,
        (causal, scale),
    )


@table.add("attention", 30)
def grouped_attention(d: Draw, name: str) -> Case:
    batch, key_heads, group, width = d.randint(1, 2), d.randint(1, 3), d.randint(2, 4), d.choice([5, 16, 32])
    queries, offset, window = d.choice([1, 1, 3, 70]), d.randint(0, 200), d.choice([0, 0, 1, 50])
    keys = queries + offset
    allowed = torch.ones(queries, keys, dtype=torch.bool).tril(offset).triu(offset + 1 - window if window else -keys)

    def theirs(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(SDPBackend.MATH):
            return F.scaled_dot_product_attention(q, k, v, allowed, enable_gqa=True)

    shapes = [[batch, key_heads * group, queries, width], *[[batch, key_heads, keys, width]] * 2]
    return Case(
        [d.real(shape, -1, 1) for shape in shapes],
        lambda q, k, v: sk.attention(q, k, v, causal=True, offset=offset, window=window),
        theirs,
        (offset, window),
    )


@table.add("rotary", 10)
def rotary(d: Draw, name: str) -> Case:
    length, pairs = d.randint(1, 40), d.randint(1, 20)

    def theirs(x: torch.Tensor, cosines: torch.Tensor, sines: torch.Tensor) -> torch.Tensor:
        return x * cosines.repeat(1, 2) + torch.cat([-x[..., pairs:], x[..., :pairs]], -1) * sines.repeat(1, 2)

    shapes = [[2, 3, length, 2 * pairs], [length, pairs], [length, pairs]]
    return Case([d.real(shape, -1, 1) for shape in shapes], sk.rotary, theirs)


def draw_normed(d: Draw, shape: list[int]) -> Input:
    offset = d.choice([0, 0, 5]) if d.dtype == d.wide else 0
    return d.real(shape, offset - 2, offset + 2)


def weight_beside(weight: torch.Tensor | None, bias: torch.Tensor | None) -> torch.Tensor | None:
    """PyTorch's second derivatives fail on a bias without a weight."""
    return torch.ones_like(bias) if weight is None and bias is not None else weight


@table.add("batch_norm instance_norm group_norm", 64)
def channel_norm(d: Draw, name: str) -> Case:
    groups = d.randint(1, 5)
    rank = d.randint(int(name == "instance_norm"), 3)
    channels = groups * d.randint(1 if rank else 4, 8)
    lengths = d.several(rank, 2, 8) if rank != 1 else [d.randint(5, 40)]
    channels_last, eps, momentum = d.chance(0.25), d.choice([1e-5, 0.01]), d.choice([0.1, 0.75, 0])
    running = name != "group_norm" and d.chance()
    evaluate = (running or name != "batch_norm") and d.chance(0.4)
    shape = [d.randint(1, 4) if rank else d.randint(5, 40), *lengths]
    shape.insert(len(shape) if channels_last else 1, channels)
    weight, bias = (d.maybe(d.real([channels], dtype=d.wide)) for _ in range(2))
    statistics = [d.real([channels], 0.5, 2, dtype=d.wide, differentiable=False) if running else None for _ in range(2)]
    options = {"eps": eps, "momentum": momentum or sk.ZERO, "eval": evaluate, "data_format": int(channels_last)}

    def ours(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor) -> list[Tensor]:
        tensors = {"weight": weight, "bias": bias, "running_mean": mean, "running_var": var}
        y = getattr(sk, name)(x, *[groups] * (name == "group_norm"), **tensors, **options)
        return [y, mean, var] if running else [y]

    def theirs(x: torch.Tensor, weight: Any, bias: Any, mean: Any, var: Any) -> list[torch.Tensor]:
        x = x.movedim(-1, 1).contiguous() if channels_last else x
        weight = weight_beside(weight, bias)
        if name == "group_norm":
            y = F.group_norm(x, groups, weight, bias, eps)
        else:
            y = getattr(F, name)(x, mean, var, weight, bias, not (running and evaluate), momentum, eps)
        # For a batch of one, PyTorch's instance norm misreads a channels-last gradient.
        if y.requires_grad:
            y.register_hook(lambda grad: grad if grad is None else grad.contiguous())
        y = y.movedim(1, -1) if channels_last else y
        return [y, mean, var] if running else [y]

    return Case([draw_normed(d, shape), weight, bias, *statistics], ours, theirs, (groups, options))


@table.add("layer_norm rms_norm", 40)
def row_norm(d: Draw, name: str) -> Case:
    row = d.several(d.randint(1, 2), 3, 9) if d.chance() else [d.randint(10, 300)]
    shape, eps = [*d.shape(0, 2), *row], d.choice([1e-5, 0.01])
    first_axis = d.choice([-len(row), len(shape) - len(row)])
    weight, bias = (d.maybe(d.real(row, dtype=d.wide)) for _ in range(2))

    def theirs(x: torch.Tensor, weight: Any, bias: Any) -> torch.Tensor:
        if name == "rms_norm":
            return F.rms_norm(x, row, weight, eps)
        return F.layer_norm(x, row, weight_beside(weight, bias), bias, eps)

    return Case(
        [draw_normed(d, shape), weight, bias if name == "layer_norm" else None],
        lambda x, weight, bias: getattr(sk, name)(x, first_axis, weight=weight, bias=bias, eps=eps),
        theirs,
        (first_axis, eps),
    )


@table.add("dropout", 20)
def dropout(d: Draw, name: str) -> Case:
    """The random bits differ, so PyTorch gets our mask."""
    shape, p, evaluate, seed = d.shape(), d.choice([0, 0.25, 0.5, 1]), d.chance(0.2), d.getrandbits(32)

    def ours(x: Tensor) -> Tensor:
        sk.seed(seed)
        return sk.dropout(x, p, eval=evaluate)

    def theirs(x: torch.Tensor) -> torch.Tensor:
        if evaluate or p in (0, 1):
            return F.dropout(x, p, training=not evaluate)
        return x * torch.tensor(sk.numpy(ours(sk.ones(shape))) != 0) / (1 - p)

    return Case([d.real(shape)], ours, theirs, (p, evaluate))


def draw_reduction(d: Draw) -> tuple[int, str]:
    reduction = d.choice(["mean", "mean", "sum", "none"])
    return getattr(sk, f"REDUCE_{reduction.upper()}"), reduction


@table.add("cross_entropy", 90)
@table.add("nll_loss", 30)
def class_loss(d: Draw, name: str) -> Case:
    classes, positions = d.randint(1, d.choice([5, 90])), d.several(d.randint(0, 3), 1, 6)
    shape = [*positions[:1], classes, *positions[1:]]
    target = d.index(positions, classes)
    if name == "cross_entropy" and d.chance(0.3):
        target = d.real(shape, 0, 2 / classes, differentiable=d.chance())
    elif d.chance():
        ignored = d.arrays.random(positions) < 0.3
        target.values = np.where(ignored & ~ignored.all(), sk.IGNORE, target.values)
    smoothing = {"label_smoothing": d.choice([0, 0, 0.1, 1])} if name == "cross_entropy" else {}
    code, reduction = draw_reduction(d)
    return Case(
        [d.real(shape, -4, 4), target, d.maybe(d.real([classes], 0.5, 2, differentiable=False))],
        lambda x, target, weight: getattr(sk, name)(x, target, weight=weight, reduction=code, **smoothing),
        lambda x, target, weight: getattr(F, name)(x, target, weight, reduction=reduction, **smoothing),
        (reduction, smoothing),
    )


@table.add("linear_cross_entropy", 40)
def head_loss(d: Draw, name: str) -> Case:
    classes, width, positions = d.randint(1, d.choice([5, 90])), d.randint(1, 40), d.several(d.randint(0, 3), 1, 6)
    target = d.index(positions, classes)
    if d.chance():
        ignored = d.arrays.random(positions) < 0.3
        target.values = np.where(ignored & ~ignored.all(), sk.IGNORE, target.values)
    smoothing = d.choice([0, 0, 0.1, 1])
    code, reduction = draw_reduction(d)

    def theirs(x: torch.Tensor, weight: torch.Tensor, labels: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        logits = F.linear(x, weight, bias).reshape(-1, classes)
        loss = F.cross_entropy(logits, labels.reshape(-1), reduction=reduction, label_smoothing=smoothing)
        return loss.reshape(labels.shape) if reduction == "none" else loss

    return Case(
        [d.real([*positions, width]), d.real([classes, width], -0.5, 0.5), target, d.maybe(d.real([classes]))],
        lambda x, w, t, b: sk.linear_cross_entropy(x, w, t, bias=b, reduction=code, label_smoothing=smoothing),
        theirs,
        (reduction, smoothing),
    )


@table.add("mse_loss l1_loss huber_loss", 20)
def distance_loss(d: Draw, name: str) -> Case:
    shape, (code, reduction) = d.shape(), draw_reduction(d)
    delta = {"delta": d.choice([0.5, 1.0, 2.5])} if name == "huber_loss" else {}
    values = d.tied if d.chance(0.3) else d.real
    return Case(
        [values(shape), values(d.broadcastable(shape))],
        lambda x, target: getattr(sk, name)(x, target, reduction=code, **delta),
        lambda x, target: getattr(F, name)(x, target.expand_as(x), reduction=reduction, **delta),
        (reduction, delta),
    )


@table.add("bce_with_logits", 30)
def binary_cross_entropy(d: Draw, name: str) -> Case:
    shape, (code, reduction), reach = d.shape(), draw_reduction(d), d.choice([4, 100])
    weights = [d.maybe(d.real(d.broadcastable(shape), 0.5, 2, differentiable=False)) for _ in range(2)]
    return Case(
        [d.tied(shape) if d.chance(0.3) else d.real(shape, -reach, reach), d.real(shape, 0, 1), *weights],
        lambda x, t, w, p: sk.bce_with_logits(x, t, weight=w, pos_weight=p, reduction=code),
        lambda x, t, w, p: F.binary_cross_entropy_with_logits(x, t, w, pos_weight=p, reduction=reduction),
        reduction,
    )


@table.add("kl_div", 26)
def divergence(d: Draw, name: str) -> Case:
    shape, (code, reduction), log_target = d.shape(1, empty=False), draw_reduction(d), d.chance()
    batch_mean = reduction == "mean" and d.chance()
    target = d.real(shape, -3, 0) if log_target else d.real(shape, 0.05, 1)
    if not log_target and d.chance(0.3):
        target = d.input(target.values * d.mask(shape).values, differentiable=False)
    return Case(
        [d.real(shape, -4, 0), target],
        lambda x, target: sk.kl_div(x, target, reduction=code, batch_mean=batch_mean, log_target=log_target),
        lambda x, target: F.kl_div(
            x, target, reduction="batchmean" if batch_mean else reduction, log_target=log_target
        ),
        (reduction, batch_mean, log_target),
    )

"""Layers and ready models against PyTorch, torchvision and transformers: the names and order of their state, the spread
of its initial values, and then, in f64 with the same weights, outputs, gradients and running statistics."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torchvision import models
from transformers import GPT2Config, GPT2Model

from skiff import Skiff, Tensor
from tally import Tally

sk = Skiff()
random = np.random.default_rng(0)

Run = Callable[[Any, torch.Tensor], torch.Tensor]


def state_of(module: Any) -> dict[str, Tensor]:
    names: list[str] = []

    def note(entry: Any, user: Any) -> bool:
        names.append(entry.contents.name.decode())
        return True

    sk.module_visit(module, note, None)
    return {name: sk.module_tensor(module, name) for name in names}


def assert_same(ours: Tensor, theirs: torch.Tensor, what: str) -> None:
    expected = theirs.detach().numpy()
    np.testing.assert_allclose(sk.numpy(ours), expected, 0, 1e-8 * (1 + abs(expected).max()), err_msg=what, strict=True)


def assert_same_start(ours: NDArray[Any], theirs: NDArray[Any], name: str) -> None:
    if theirs.size > 1 and theirs.min() == theirs.max():
        np.testing.assert_array_equal(ours, theirs, err_msg=name)
    elif theirs.size >= 100:  # six standard errors of the ratio of two normal samples' deviations
        np.testing.assert_allclose(ours.std(), theirs.std(), rtol=6 / theirs.size**0.5, err_msg=name)


def compare(ours: Any, theirs: nn.Module, x: NDArray[Any], run: Run) -> None:
    state = state_of(ours)
    assert list(state) == list(theirs.state_dict()), "the names differ"
    for name, start in theirs.state_dict().items():
        assert_same_start(sk.numpy(state[name]), start.numpy(), name)

    sk.module_to(ours, dtype=sk.F64)
    for name, parameter in theirs.named_parameters():
        if parameter.dim() == 1:  # zeros and ones would hide a mix-up
            sk.init_uniform_(state[name], 0.5, 1)
    theirs.double().load_state_dict({name: torch.from_numpy(sk.numpy(t)) for name, t in state.items()}, strict=True)

    y, expected = sk.forward(ours, x), run(theirs, torch.from_numpy(x))
    assert_same(y, expected, "the output in training")
    sk.backward(sk.sum(sk.sin(y)))
    expected.sin().sum().backward()
    for name, parameter in theirs.named_parameters():
        assert parameter.grad is not None
        assert_same(sk.grad(state[name]), parameter.grad, f"the gradient of {name}")
    for name, tensor in theirs.state_dict().items():
        assert_same(state[name], tensor, name)
    sk.module_train(ours, False)
    assert_same(sk.forward(ours, x), run(theirs.eval(), torch.from_numpy(x)), "the output in evaluation")


def plain(module: Any, x: torch.Tensor) -> torch.Tensor:
    return module(x)


def first_output(module: Any, x: torch.Tensor) -> torch.Tensor:
    return module(x)[0]


def self_attention(module: Any, x: torch.Tensor) -> torch.Tensor:
    return module(x, x, x)[0]


def tied_head(module: Any, ids: torch.Tensor) -> torch.Tensor:
    return module(ids).last_hidden_state @ module.wte.weight.T


def normal(*shape: int) -> NDArray[Any]:
    return random.standard_normal(shape)


def cases() -> Iterator[tuple[Any, nn.Module, NDArray[Any], Run]]:
    yield sk.nn_linear(30, 200), nn.Linear(30, 200), normal(2, 3, 30), plain
    yield sk.nn_embedding(20, 30), nn.Embedding(20, 30), random.integers(20, size=(3, 5)), plain
    yield sk.nn_prelu(4), nn.PReLU(4), normal(2, 4, 3), plain
    for axes in (1, 2, 3):
        x, window = normal(2, 12, *[6] * axes), {"stride": 2, "padding": 1, "dilation": 2, "groups": 2}
        for our_name, their_name in (("conv", "Conv"), ("conv_transpose", "ConvTranspose")):
            ours = getattr(sk, f"nn_{our_name}{axes}d")(12, 40, kernel=3, **window)
            yield ours, getattr(nn, f"{their_name}{axes}d")(12, 40, 3, **window), x, plain
        yield sk.nn_batch_norm(12, momentum=0.3), getattr(nn, f"BatchNorm{axes}d")(12, momentum=0.3), x, plain
        theirs = getattr(nn, f"InstanceNorm{axes}d")(12, affine=True, track_running_stats=True)
        yield sk.nn_instance_norm(12, affine=True, running_stats=True), theirs, x, plain
        yield sk.nn_group_norm(3, 12), nn.GroupNorm(3, 12), x, plain
        yield sk.nn_layer_norm([6] * axes), nn.LayerNorm([6] * axes), x, plain
        yield sk.nn_rms_norm([6] * axes), nn.RMSNorm([6] * axes, eps=1e-5), x, plain
    yield sk.nn_lstm_cell(9, 20), nn.LSTMCell(9, 20), normal(3, 9), first_output
    yield sk.nn_gru_cell(9, 20), nn.GRUCell(9, 20), normal(3, 9), plain
    for flag in (False, True):
        ours = sk.nn_gru(9, 20, layers=2, bidirectional=flag, batch_first=flag, no_bias=flag)
        yield ours, nn.GRU(9, 20, 2, not flag, flag, bidirectional=flag), normal(5, 3, 9), first_output
        ours = sk.nn_lstm(9, 20, layers=2, bidirectional=flag, batch_first=flag)
        yield ours, nn.LSTM(9, 20, 2, bidirectional=flag, batch_first=flag), normal(5, 3, 9), first_output
        ours = sk.nn_multihead_attention(24, 3, batch_first=flag, no_bias=flag)
        yield ours, nn.MultiheadAttention(24, 3, batch_first=flag, bias=not flag), normal(5, 3, 24), self_attention

    images = normal(3, 3, 40, 40)
    yield sk.nn_resnet(18, classes=7), models.resnet18(num_classes=7), images, plain
    yield sk.nn_resnet(50), models.resnet50(), images, plain
    ours = sk.nn_mobilenet_v2(width=0.75, dropout=sk.ZERO)
    yield ours, models.mobilenet_v2(width_mult=0.75, dropout=0), images, plain
    sizes = {"vocab_size": 50, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 4}
    settings: dict[str, Any] = sizes | {f"{part}_pdrop": 0.0 for part in ("embd", "attn", "resid")}
    theirs = GPT2Model(GPT2Config(**settings, bos_token_id=0, eos_token_id=0))
    ours = sk.nn_gpt2(vocabulary=50, context=16, width=32, layers=2, heads=4)
    yield ours, theirs, random.integers(50, size=(2, 9)), tied_head


def compare_lengths(ours: Any, theirs: Any) -> None:
    """Outputs, last states and two orders of gradient, against packed sequences."""
    sk.module_to(ours, dtype=sk.F64)
    theirs.double().load_state_dict({name: torch.from_numpy(sk.numpy(t)) for name, t in state_of(ours).items()})
    values, lengths, state = normal(7, 5, 9), np.array([3, 6, 1, 6, 4]), sk.struct("nn_lstm_state")
    x, their_x = sk.tensor(values, requires_grad=True), torch.tensor(values, requires_grad=True)
    y = sk.nn_recurrent_forward(ours, x, state=state, lengths=lengths)
    rows, last = theirs(pack_padded_sequence(their_x, torch.from_numpy(lengths), enforce_sorted=False))
    expected = [pad_packed_sequence(rows, total_length=7)[0], *(last if isinstance(last, tuple) else [last])]
    results = [y, state.h, state.c][: len(expected)]
    for result, their_result in zip(results, expected, strict=True):
        assert_same(result, their_result, "a result")
    result, their_result = (
        sk.cat([sk.flatten(t, 0, -1) for t in results], len(results), 0),
        torch.cat([t.flatten() for t in expected]),
    )
    for order in ("first", "second"):
        result = sk.gradient(sk.sum(sk.sin(result)), x, create_graph=True)
        (their_result,) = torch.autograd.grad(their_result.sin().sum(), their_x, create_graph=True)
        assert_same(result, their_result, f"the {order} gradient")


def main() -> None:
    torch.manual_seed(0)
    sk.seed(0)
    tally = Tally()
    for ours, theirs, x, run in cases():
        with tally.case(f"{type(theirs).__name__} on {x.shape}"), sk.scope():
            compare(ours, theirs, x, run)
        sk.module_free(ours)
    for name in ("LSTM", "GRU"):
        ours = getattr(sk, f"nn_{name.lower()}")(9, 20, layers=2, bidirectional=True)
        with tally.case(f"{name} with lengths"), sk.scope():
            compare_lengths(ours, getattr(nn, name)(9, 20, 2, bidirectional=True))
        sk.module_free(ours)
    tally.finish()


if __name__ == "__main__":
    main()

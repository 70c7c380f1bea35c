"""Optimizers, schedules, clipping, loss scaling and averaging against PyTorch, after every step."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.optim import lr_scheduler, swa_utils
from torch.overrides import TorchFunctionMode

from skiff import Skiff
from tally import Tally

sk = Skiff()
tally = Tally()
SHAPES = [(5, 12), (40, 9), (3, 2, 3, 3), (7,), ()]
TOLERANCES = {torch.float32: 3e-6, torch.float64: 1e-12}


class Pair:
    """The same parameters, p0, p1 and so on, in both frameworks."""

    def __init__(self, shapes: list[Any], dtype: torch.dtype) -> None:
        torch.manual_seed(0)
        self.theirs = torch.nn.ParameterList(torch.randn(shape, dtype=dtype) for shape in shapes)
        self.module = sk.module_new(None, 0)
        self.ours = [
            sk.module_add_parameter(self.module, f"p{i}", p.detach().numpy()) for i, p in enumerate(self.theirs)
        ]
        self.tolerance = TOLERANCES[dtype]
        self.optimizer: Any = None

    def set_gradients(self, step: int, factor: float = 1, scalers: tuple[Any, Any] | None = None) -> None:
        """Gradients vary in size, and the second parameter has none at every third step."""
        self.theirs.zero_grad()
        sk.optimizer_zero_grad(self.optimizer)
        for i, (ours, theirs) in enumerate(zip(self.ours, self.theirs, strict=True)):
            if i != 1 or step % 3:
                grad = torch.randn_like(theirs) * (1 + step % 4) * factor
                our_loss, their_loss = sk.sum(sk.mul(ours, grad.numpy())), (theirs * grad).sum()
                sk.backward(sk.scaler_scale(scalers[0], our_loss) if scalers else our_loss)
                (scalers[1].scale(their_loss) if scalers else their_loss).backward()

    def compare(self, expected: Any = None) -> None:
        for ours, theirs in zip(self.ours, expected or self.theirs, strict=True):
            np.testing.assert_allclose(sk.numpy(ours), theirs.detach(), rtol=self.tolerance, atol=self.tolerance)

    def run(self, optimizer: Any, scheduler: Any = None, before_step: Callable[[], None] = lambda: None) -> None:
        for step in range(20):
            self.set_gradients(step)
            for group, settings in enumerate(optimizer.param_groups):
                np.testing.assert_allclose(sk.optimizer_lr(self.optimizer, group), settings["lr"], rtol=1e-12)
            before_step()
            sk.optimizer_step(self.optimizer)
            optimizer.step()
            if scheduler and step < 19:
                scheduler.step()
            self.compare()


@contextmanager
def case(name: str, dtype: torch.dtype = torch.float64, shapes: list[Any] = SHAPES) -> Iterator[Pair]:
    with sk.scope():
        pair = Pair(shapes, dtype)
        with tally.case(f"{name}, {dtype}"):
            yield pair
        sk.optimizer_free(pair.optimizer)
        sk.module_free(pair.module)


OPTIMIZERS: list[tuple[str, dict[str, Any]]] = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"betas": (0.0, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("Adam", {"betas": (0.8, 0.6), "amsgrad": True}),
    ("AdamW", {"weight_decay": 0.0}),
    ("AdamW", {"weight_decay": 0.2, "betas": (0.9, 0.95), "amsgrad": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "weight_decay": 0.1, "eps": 1e-3}),
    ("RMSprop", {"centered": True}),
    ("RMSprop", {"centered": True, "momentum": 0.9}),
]


def check_rules() -> None:
    for dtype in TOLERANCES:
        for name, options in OPTIMIZERS:
            with case(f"{name} {options}", dtype) as pair:
                pair.optimizer = getattr(sk, name.lower())(pair.module, 0.01, **options)
                pair.run(getattr(torch.optim, name)(pair.theirs, 0.01, **options))


class RoundedProducts(TorchFunctionMode):
    """Where skiff multiplies in bf16, Muon's products are rounded before a term is added. PyTorch rounds only the sum."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.addmm:
            return func(*args, **(kwargs or {}))
        term, a, b = args
        return (kwargs["beta"] * term.float() + kwargs.get("alpha", 1) * (a @ b).float()).bfloat16()


def multiplies_in_bf16() -> bool:
    return os.environ.get("SKIFF_ISA", "avx512") == "avx512" and "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def check_muon() -> None:
    for nesterov, match in [(True, False), (False, False), (True, True)]:
        with case(f"Muon nesterov={nesterov} match={match}", torch.float32, [(5, 12), (40, 9), (8, 8)]) as pair:
            # The direction is in bf16, where the order of a sum can change the last of eight bits.
            pair.tolerance = 1e-3
            pair.optimizer = sk.muon(pair.module, 0.02, weight_decay=0.1, no_nesterov=not nesterov, match_adamw=match)
            adjust = "match_rms_adamw" if match else None
            theirs = torch.optim.Muon(pair.theirs, 0.02, weight_decay=0.1, nesterov=nesterov, adjust_lr_fn=adjust)
            with RoundedProducts() if multiplies_in_bf16() else nullcontext():
                pair.run(theirs)


def grouped(pair: Pair, name: str, **options: Any) -> Any:
    pair.optimizer = getattr(sk, name.lower())(pair.module, 0.02, weight_decay=0.1, **options)
    sk.optimizer_add_group(pair.optimizer, vectors=True, weight_decay=sk.ZERO)
    sk.optimizer_add_group(pair.optimizer, names="p2", lr=0.005)
    p = list(pair.theirs)
    groups = [{"params": p[:2]}, {"params": p[3:], "weight_decay": 0}, {"params": p[2:3], "lr": 0.005}]
    return getattr(torch.optim, name)(groups, 0.02, weight_decay=0.1, **options)


def check_schedules() -> None:
    schedules: dict[str, tuple[list[Any], dict[str, Any], Callable[[Any, int], Any]]] = {
        "constant": ([], {}, lambda o, _: lr_scheduler.ConstantLR(o, 1.0)),
        "cosine": ([20], {"min_lr": 1e-3}, lambda o, steps: lr_scheduler.CosineAnnealingLR(o, steps, 1e-3)),
        "linear": ([20], {}, lambda o, steps: lr_scheduler.LinearLR(o, 1, 0, steps)),
        "step_decay": ([4, 0.5], {}, lambda o, _: lr_scheduler.StepLR(o, 4, 0.5)),
    }
    for name, (arguments, options, make) in schedules.items():
        for warmup in (0, 5):
            with case(f"{name} schedule, warm-up {warmup}") as pair:
                optimizer = grouped(pair, "AdamW")
                getattr(sk, f"schedule_{name}")(pair.optimizer, *arguments, warmup=warmup, warmup_start=0.1, **options)
                scheduler = make(optimizer, 20 - warmup)
                if warmup:
                    rise = lr_scheduler.LinearLR(optimizer, 0.1, 1, warmup)
                    scheduler = lr_scheduler.SequentialLR(optimizer, [rise, scheduler], [warmup])
                pair.run(optimizer, scheduler)
    cycles: list[tuple[dict[str, Any], dict[str, Any]]] = [
        ({}, {}),
        ({"constant_momentum": True, "rise": 0.13}, {"cycle_momentum": False, "pct_start": 0.13}),
        (
            {"start_divisor": 10, "end_divisor": 5, "momentums": (0.5, 0.7)},
            {"div_factor": 10, "final_div_factor": 5, "base_momentum": 0.5, "max_momentum": 0.7},
        ),
    ]
    for name in ("SGD", "AdamW", "RMSprop"):
        for ours, theirs in cycles:
            with case(f"one-cycle {name} {ours}") as pair:
                optimizer = grouped(pair, name)
                sk.schedule_one_cycle(pair.optimizer, 20, **ours)
                pair.run(optimizer, lr_scheduler.OneCycleLR(optimizer, [0.02, 0.02, 0.005], 20, **theirs))


def check_clipping(in_place: bool, dtype: torch.dtype) -> None:
    with case(f"clipping, in place: {in_place}", dtype) as pair:
        optimizer = grouped(pair, "SGD", momentum=0.9)
        norms = []

        def clip() -> None:
            norms.append(torch.nn.utils.clip_grad_norm_(pair.theirs.parameters(), 40).item())
            torch.nn.utils.clip_grad_value_(pair.theirs.parameters(), 2)
            if in_place:
                np.testing.assert_allclose(sk.item(sk.clip_grad(pair.module, norm=40, value=2)), norms[-1], rtol=1e-6)

        if not in_place:
            sk.optimizer_set_clip(pair.optimizer, norm=40, value=2)
        pair.run(optimizer, before_step=clip)
        assert min(norms) < 40 < max(norms)


def check_scaler() -> None:
    with case("loss scaler", torch.float32) as pair:
        optimizer = grouped(pair, "AdamW")
        sk.optimizer_set_clip(pair.optimizer, norm=40)
        ours, theirs = sk.scaler_new(interval=3), torch.amp.GradScaler("cpu", growth_interval=3)
        for step in range(30):
            pair.set_gradients(step, 1e36 if step in (0, 7, 8, 21) else 1, (ours, theirs))
            theirs.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(pair.theirs.parameters(), 40)
            theirs.step(optimizer)
            theirs.update()
            sk.scaler_step(ours, pair.optimizer)
            sk.scaler_update(ours)
            assert sk.scaler_value(ours) == theirs.get_scale()
            pair.compare()
        sk.scaler_free(ours)


def check_average() -> None:
    with case("moving average") as pair:
        optimizer = grouped(pair, "SGD")
        ours = sk.ema_new(pair.module, 0.9)
        theirs = swa_utils.AveragedModel(pair.theirs, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.9))

        def update() -> None:
            theirs.update_parameters(pair.theirs)
            sk.ema_update(ours)
            sk.ema_apply(ours)
            pair.compare(theirs.module)
            sk.ema_restore(ours)

        pair.run(optimizer, before_step=update)
        sk.ema_free(ours)


def check_lbfgs(searches: bool, lr: float, history: int) -> None:
    """On a loss with many hollows, both must evaluate as often and end at the same place."""
    with case(f"L-BFGS at rate {lr}, history {history}, line search {searches}") as pair:
        weights = [torch.rand_like(p) + 0.1 for p in pair.theirs]
        calls = [0, 0]

        def ours(_: Any) -> Any:
            calls[0] += 1
            terms = [sk.mul(sk.add(sk.cosh(p), sk.sin(sk.mul(p, 2.0))), w.numpy()) for p, w in zip(pair.ours, weights)]
            return sk.sum(sk.stack([sk.sum(term) for term in terms], len(terms), 0))

        def theirs() -> torch.Tensor:
            calls[1] += 1
            optimizer.zero_grad()
            loss = torch.stack([((p.cosh() + (2 * p).sin()) * w).sum() for p, w in zip(pair.theirs, weights)]).sum()
            loss.backward()
            return loss.detach()

        search = "strong_wolfe" if searches else None
        optimizer = torch.optim.LBFGS(pair.theirs, lr, 4, 9, history_size=history, line_search_fn=search)
        settings = {"iterations": 4, "evaluations": 9, "history": history, "no_line_search": not searches}
        pair.optimizer = sk.lbfgs(pair.module, lr, **settings)
        pair.tolerance = 1e-9  # each iteration divides by a difference of gradients
        for _ in range(3):
            np.testing.assert_allclose(sk.optimizer_minimize(pair.optimizer, ours, None), optimizer.step(theirs), 1e-10)
            assert calls[0] == calls[1], calls
            pair.compare()


if __name__ == "__main__":
    check_rules()
    check_muon()
    for settings in [(False, 0.1, 100), (True, 1, 100), (True, 1, 2), (True, 0.001, 5), (True, 20, 5)]:
        check_lbfgs(*settings)
    check_schedules()
    for precision in TOLERANCES:
        check_clipping(False, precision)
        check_clipping(True, precision)
    check_scaler()
    check_average()
    tally.finish()

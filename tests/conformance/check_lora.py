"""Compares LoRA with peft: folders in both directions, training steps on each kind of base, and merging."""

import copy
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import peft
import safetensors.torch
import torch
import transformers
from torch import Tensor, nn

from skiff import Skiff, SkiffError
from tally import Tally

sk = Skiff()
tally = Tally()
warnings.simplefilter("ignore", UserWarning)
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.manual_seed(0)
VOCABULARY = 96
IDS = torch.randint(VOCABULARY, (2, 9))
LABELS = torch.randint(VOCABULARY, (2, 9)).masked_fill(torch.rand(2, 9) < 0.3, -100)


def nf4_levels() -> Tensor:
    """As QLoRA's paper derives them: 8 quantiles above zero and 7 below."""
    offset = 1 - (1 / 30 + 1 / 32) / 2
    above, below = (torch.special.ndtri(torch.linspace(offset, 0.5, n, dtype=torch.float64)[:-1]) for n in (9, 8))
    return (torch.cat([-below, torch.zeros(1), above.flip(0)]) / above[0]).float()


def rounded(weight: Tensor, storage: str) -> Tensor:
    """What a weight [out, in] stands for once it is stored so."""
    if storage in ("PLAIN", "BF16", "F16"):
        return weight.to({"PLAIN": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16}[storage]).float()
    groups = weight.reshape(-1, 32)
    least = groups.abs().amax(1, keepdim=True) / (127 if storage == "INT8" else 1)
    scales = ((least.view(torch.int32) + 0xFFFF) & ~0xFFFF).view(torch.float32)
    levels = torch.arange(-127.0, 128) if storage == "INT8" else nf4_levels()
    nearest = ((groups / scales)[..., None] - levels).abs().argmin(-1)
    return (levels[nearest] * scales).reshape(weight.shape)


def round_weights(model: nn.Module, storage: str) -> None:
    """All but GPT-2's table of positions, which skf_nn_pretrained() leaves as it is."""
    kinds = ("Linear", "Embedding", "Conv1D")
    layers = {id(m.weight): m for key, m in model.named_modules() if type(m).__name__ in kinds and "wpe" not in key}
    for layer in layers.values():
        weight = layer.get_parameter("weight").data
        rows = weight.T if type(layer).__name__ == "Conv1D" else weight
        rows.copy_(rounded(rows, storage))


class Pair:
    """One small model with the same random weights on both sides."""

    def __init__(self, make: Callable[[], Any], folder: Path, storage: str = "PLAIN") -> None:
        self.theirs = make().eval()
        self.theirs.save_pretrained(folder / "base")
        self.ours = sk.nn_pretrained(folder / "base", weights=getattr(sk, f"WEIGHTS_{storage}"))
        round_weights(self.theirs, storage)

    def assert_same_logits(self, model: nn.Module) -> None:
        sk.module_train(self.ours, False)
        actual = sk.numpy(sk.forward(self.ours, IDS.numpy()))
        np.testing.assert_allclose(actual, model.eval()(IDS).logits.detach(), atol=3e-5)


def llama() -> Any:
    sizes: dict[str, Any] = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1}
    return transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=VOCABULARY, tie_word_embeddings=True, **sizes)
    )


def gpt2() -> Any:
    sizes: dict[str, Any] = {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 16, "initializer_range": 0.1}
    sizes |= {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "bos_token_id": 0, "eos_token_id": 0}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=VOCABULARY, **sizes))


def bert() -> Any:
    sizes: dict[str, Any] = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
    return transformers.BertForSequenceClassification(
        transformers.BertConfig(vocab_size=VOCABULARY, num_attention_heads=2, **sizes)
    )


def with_random_adapters(model: Any, **settings: Any) -> Any:
    adapted = peft.get_peft_model(model, peft.LoraConfig(**settings))
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            nn.init.normal_(parameter, std=0.05)
    return adapted


def check_both_ways(make: Callable[[], Any], settings: dict[str, Any], folder: Path) -> None:
    pair = Pair(make, folder)
    plain = copy.deepcopy(pair.theirs)
    adapted = with_random_adapters(pair.theirs, **settings)
    adapted.save_pretrained(folder / "theirs")
    sk.lora_load(folder / "theirs", pair.ours)
    pair.assert_same_logits(adapted)
    sk.lora_save(folder / "ours", pair.ours)
    files = [safetensors.torch.load_file(folder / side / "adapter_model.safetensors") for side in ("ours", "theirs")]
    torch.testing.assert_close(*files, rtol=0, atol=0)
    pair.assert_same_logits(peft.PeftModel.from_pretrained(plain, folder / "ours"))
    sk.lora_merge(pair.ours)
    pair.assert_same_logits(adapted.merge_and_unload())
    sk.module_free(pair.ours)


def check_training(make: Callable[[], Any], storage: str, folder: Path) -> None:
    pair = Pair(make, folder, storage)
    sk.lora_add(pair.ours, rank=4, alpha=12)
    sk.lora_save(folder / "start", pair.ours)
    everywhere = peft.get_peft_model(copy.deepcopy(pair.theirs), peft.LoraConfig(r=4, target_modules="all-linear"))
    adapted = peft.PeftModel.from_pretrained(pair.theirs, folder / "start", is_trainable=True)
    assert adapted.state_dict().keys() == everywhere.state_dict().keys()
    ours = sk.sgd(pair.ours, 0.1, momentum=0.9)
    theirs = torch.optim.SGD([p for p in adapted.parameters() if p.requires_grad], 0.1, momentum=0.9)
    losses = []
    for _ in range(6):
        sk.optimizer_zero_grad(ours)
        loss = sk.lm_loss(pair.ours, IDS.numpy(), LABELS.numpy())
        sk.backward(loss)
        sk.optimizer_step(ours)
        theirs.zero_grad()
        expected = nn.functional.cross_entropy(adapted(IDS).logits.flatten(0, 1), LABELS.flatten())
        expected.backward()
        theirs.step()
        losses.append(sk.item(loss))
        np.testing.assert_allclose(losses[-1], expected.item(), rtol=1e-5)
    assert losses[-1] < losses[0] - 0.5, losses
    pair.assert_same_logits(adapted)
    sk.optimizer_free(ours)
    sk.module_free(pair.ours)


def check_refusal(setting: str, value: Any, folder: Path) -> None:
    pair = Pair(llama, folder)
    with_random_adapters(pair.theirs, **{setting: value}).save_pretrained(folder / "theirs")
    try:
        sk.lora_load(folder / "theirs", pair.ours)
    except SkiffError as error:
        assert error.status == sk.EUNSUPPORTED and setting in str(error), str(error)
    else:
        raise AssertionError("it was loaded")
    sk.module_free(pair.ours)


FOLDERS: list[tuple[Callable[[], Any], dict[str, Any]]] = [
    (llama, {}),
    (llama, {"r": 3, "lora_alpha": 5, "lora_dropout": 0.1, "target_modules": "all-linear", "use_rslora": True}),
    (llama, {"target_modules": r".*\.1\.mlp\.(up|down)_proj", "task_type": "CAUSAL_LM"}),
    (gpt2, {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True}),
    (bert, {"task_type": "SEQ_CLS"}),
]
REFUSED = {"use_dora": True, "bias": "all", "rank_pattern": {"q_proj": 2}, "init_lora_weights": "pissa"}

with tempfile.TemporaryDirectory() as name:
    for index, (model, options) in enumerate(FOLDERS):
        with tally.case(f"{model.__name__} with {options} goes both ways"), sk.scope():
            check_both_ways(model, options, Path(name, str(index)))
    for model in (llama, gpt2):
        for kind in ("PLAIN", "BF16", "F16", "INT8", "NF4"):
            with tally.case(f"{model.__name__} trains on a base in {kind}"), sk.scope():
                check_training(model, kind, Path(name, model.__name__, kind))
    for key, choice in REFUSED.items():
        with tally.case(f"{key} is refused"), sk.scope():
            check_refusal(key, choice, Path(name, key))
tally.finish()

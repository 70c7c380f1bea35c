"""skf_nn_pretrained against transformers: names, logits, gradients, ten steps, greedy generation, and saved folders.

Small random models always run. PUBLISHED=1 adds published ones, which need a network and take minutes.
"""

import json
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file

from skiff import Skiff, Tensor
from tally import Tally

sk = Skiff()
random = np.random.default_rng(0)
library: Any = transformers

SIZES = {"hidden_size": 64, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = SIZES | {"vocab_size": 60, "initializer_range": 0.1}
LLAMA_3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
PUBLISHED = {
    "HuggingFaceTB/SmolLM2-135M": "LlamaForCausalLM",
    "openai-community/gpt2": "GPT2LMHeadModel",
    "google-bert/bert-base-uncased": "BertForSequenceClassification",
    "google/vit-base-patch16-224": "ViTForImageClassification",
}


def small_models() -> Iterator[tuple[str, dict[str, Any]]]:
    yield "LlamaForCausalLM", TEXT | {"num_key_value_heads": 2, "tie_word_embeddings": True, "pad_token_id": 3}
    rope = LLAMA_3 | {"rope_theta": 500.0}
    yield "LlamaForCausalLM", TEXT | {"rope_parameters": rope, "attention_bias": True, "mlp_bias": True, "head_dim": 32}
    yield "LlamaForCausalLM", TEXT | {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 100.0}}
    yield "MistralForCausalLM", TEXT | {"num_key_value_heads": 1, "sliding_window": 4}
    window = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
    yield "Qwen2ForCausalLM", TEXT | {"num_key_value_heads": 2, "eos_token_id": [5, 7]} | window
    gpt2 = {"vocab_size": 60, "n_embd": 32, "n_layer": 2, "n_head": 2, "initializer_range": 0.1, "bos_token_id": 1}
    yield "GPT2LMHeadModel", gpt2 | {"eos_token_id": 2}
    scaling = {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False}
    yield "GPT2LMHeadModel", gpt2 | scaling | {"eos_token_id": 2, "n_inner": 20, "activation_function": "relu"}
    yield "BertForSequenceClassification", TEXT | {"num_labels": 3}
    yield "ViTForImageClassification", SIZES | {"image_size": 13, "patch_size": 4, "initializer_range": 0.1}


def new_model(name: str, settings: dict[str, Any]) -> Any:
    kind = getattr(library, name)
    model = kind(kind.config_class(**settings)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:  # zeros and ones would hide a mix-up
                parameter.add_(torch.randn_like(parameter) * 0.2)
    return model


def names_of(module: Any) -> list[str]:
    names: list[str] = []

    def note(entry: Any, user: Any) -> bool:
        names.append(entry.contents.name.decode())
        return True

    sk.module_visit(module, note, None)
    return names


def is_causal(model: Any) -> bool:
    return hasattr(model, "lm_head")


def draw_inputs(model: Any) -> dict[str, NDArray[Any]]:
    """In the order of skiff's inputs."""
    config = model.config
    if config.model_type == "vit":
        dtype = np.float64 if model.dtype == torch.float64 else np.float32
        return {"pixel_values": random.standard_normal((2, 3, config.image_size, config.image_size)).astype(dtype)}
    ids = random.integers(config.vocab_size, size=(2, 14))
    inputs = {"input_ids": ids, "attention_mask": (np.arange(14) < [[14], [9]]).astype(np.int64)}
    return inputs if is_causal(model) else inputs | {"token_type_ids": ids % 2}


def our_logits(ours: Any, inputs: dict[str, NDArray[Any]]) -> Tensor:
    logits = sk.struct("tensor")
    sk.forward_many(ours, list(inputs.values()), len(inputs), logits, 1)
    return logits


def their_logits(theirs: Any, inputs: dict[str, NDArray[Any]]) -> torch.Tensor:
    return theirs(**{name: torch.from_numpy(value) for name, value in inputs.items()}).logits


def assert_near(ours: NDArray[Any], theirs: torch.Tensor, what: str, tolerance: float = 1e-4, floor: float = 0) -> None:
    expected = theirs.detach().numpy()
    np.testing.assert_allclose(
        ours, expected, 0, tolerance * max(abs(expected).max(), floor), err_msg=what, strict=True
    )


def compare_logits(ours: Any, theirs: Any) -> None:
    inputs = draw_inputs(theirs)
    with sk.scope(), torch.no_grad():
        got, expected = sk.numpy(our_logits(ours, inputs)), their_logits(theirs, inputs)
    real = inputs["attention_mask"] == 1 if is_causal(theirs) else np.ones(2, bool)
    assert_near(got[real], expected[torch.from_numpy(real)], "the logits")


def both_losses(ours: Any, theirs: Any) -> tuple[Tensor, torch.Tensor]:
    inputs = draw_inputs(theirs)
    if not is_causal(theirs):
        labels = random.integers(theirs.config.num_labels, size=2)
        expected = F.cross_entropy(their_logits(theirs, inputs), torch.from_numpy(labels))
        return sk.cross_entropy(our_logits(ours, inputs), labels), expected
    ids, mask = (torch.from_numpy(value) for value in inputs.values())
    expected = theirs(ids, attention_mask=mask, labels=ids.where(mask == 1, -100)).loss
    return sk.lm_loss(ours, ids.numpy(), None, mask=mask.numpy()), expected


def compare_training(ours: Any, theirs: Any, rate: float) -> None:
    """In evaluation mode, since the two draw other dropout masks."""
    our_optimizer, their_optimizer = sk.sgd(ours, rate, momentum=0.9), torch.optim.SGD(theirs.parameters(), rate, 0.9)
    for step in range(10):
        with sk.scope():
            loss, expected = both_losses(ours, theirs)
            assert_near(sk.numpy(loss), expected, f"the loss of step {step}")
            sk.optimizer_zero_grad(our_optimizer)
            their_optimizer.zero_grad()
            sk.backward(loss)
            expected.backward()
            # Some gradients, such as that of the keys' bias, are zero but for rounding.
            floor = 1e-3 * max(p.grad.abs().max().item() for p in theirs.parameters())
            for name, parameter in theirs.named_parameters() if step == 0 else ():
                grad = sk.numpy(sk.grad(sk.module_tensor(ours, name)))
                assert_near(grad, parameter.grad, f"the gradient of {name}", 3e-4, floor)
            sk.optimizer_step(our_optimizer)
            their_optimizer.step()
    sk.optimizer_free(our_optimizer)
    compare_logits(ours, theirs)


def compare_generation(ours: Any, theirs: Any) -> None:
    ids = random.integers(10, min(theirs.config.vocab_size, 5000), size=(3, 9))
    mask = (np.arange(9) >= [[0], [4], [8]]).astype(np.int64)
    settings = {"attention_mask": torch.from_numpy(mask), "max_new_tokens": 30, "do_sample": False}
    expected = theirs.generate(torch.from_numpy(ids), **settings)[:, 9:]
    with sk.scope():
        np.testing.assert_array_equal(sk.numpy(sk.generate(ours, ids, mask=mask, max_tokens=30)), expected.numpy())


def compare_saved(ours: Any, theirs: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        sk.save_pretrained(folder, ours)
        loaded, report = type(theirs).from_pretrained(folder, output_loading_info=True)
        assert not any(report.values()), report
        compare_logits(ours, loaded)


def compare(source: str, theirs: Any, rate: float, has_head: bool = True) -> None:
    dtype = sk.F64 if theirs.dtype == torch.float64 else sk.F32
    ours = sk.nn_pretrained(source, dtype=dtype, recompute=True, classes=0 if has_head else theirs.config.num_labels)
    try:
        assert names_of(ours) == list(theirs.state_dict()), "the names differ"
        for name, parameter in () if has_head else theirs.classifier.named_parameters():
            parameter.data = torch.from_numpy(sk.numpy(sk.module_tensor(ours, f"classifier.{name}")))
        compare_logits(ours, theirs)
        if is_causal(theirs):
            compare_generation(ours, theirs)
        compare_training(ours, theirs, rate)
        compare_saved(ours, theirs)
    finally:
        sk.module_free(ours)


def compare_rewritten(theirs: Any, rename: Callable[[str], str], extra: dict[str, Any], **settings: Any) -> None:
    """With the names, leftovers and settings of older files. A setting of None is left out."""
    with tempfile.TemporaryDirectory() as folder:
        theirs.save_pretrained(folder)
        weights, config = Path(folder, "model.safetensors"), Path(folder, "config.json")
        save_file({rename(name): t.clone() for name, t in load_file(weights).items()} | extra, weights)
        changed = json.loads(config.read_text()) | settings
        config.write_text(json.dumps({key: value for key, value in changed.items() if value is not None}))
        ours = sk.nn_pretrained(folder)
    compare_logits(ours, theirs)
    sk.module_free(ours)


def older_bert_name(name: str) -> str:
    return name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")


def compare_older_files() -> None:
    llama = new_model("LlamaForCausalLM", TEXT | {"rope_parameters": LLAMA_3 | {"rope_theta": 500.0}})
    leftover = {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8)}
    compare_rewritten(llama, str, leftover, rope_parameters=None, head_dim=None, rope_theta=500, rope_scaling=LLAMA_3)
    gpt2 = new_model("GPT2LMHeadModel", {"vocab_size": 60, "n_embd": 32, "n_layer": 1, "n_head": 2})
    compare_rewritten(gpt2, lambda name: name.removeprefix("transformer."), {"h.0.attn.bias": torch.ones(1, 1, 4, 4)})
    compare_rewritten(gpt2, str, {"lm_head.weight": gpt2.lm_head.weight.detach().clone()})
    leftover = {"cls.predictions.bias": torch.ones(60), "bert.embeddings.position_ids": torch.arange(4)}
    compare_rewritten(new_model("BertForSequenceClassification", TEXT), older_bert_name, leftover)


def main() -> None:
    torch.manual_seed(0)
    sk.seed(0)
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    tally = Tally()
    for index, (name, settings) in enumerate(small_models()):
        with tally.case(f"{name} {index}"), tempfile.TemporaryDirectory() as folder:
            theirs = new_model(name, settings)
            theirs.save_pretrained(folder, max_shard_size="40KB" if index % 2 else "1GB")
            compare(folder, theirs, 0.01)
    with tally.case("older files"):
        compare_older_files()
    if not os.environ.get("PUBLISHED"):
        print("check_pretrained: skipped the published models, which PUBLISHED=1 adds")
        tally.finish()
    for source, name in PUBLISHED.items():
        with tally.case(source):
            # On some images of noise, the published ViT's gradients in f32 differ by more than the tolerance.
            dtype = torch.float64 if "vit" in source else torch.float32
            theirs = getattr(library, name).from_pretrained(source, dtype=dtype)
            compare(source, theirs, 1e-4, has_head="bert" not in source)
    tally.finish()


if __name__ == "__main__":
    main()

"""State dicts to and from PyTorch, and the logits of published weights, which are downloaded on the first run."""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchvision
import transformers
from safetensors.torch import load_file, save_file

from skiff import Skiff
from tally import Tally

sk = Skiff()
tally = Tally()


def compare_logits(ours: Any, theirs: torch.nn.Module, x: torch.Tensor) -> None:
    sk.module_train(ours, False)
    with sk.scope(), torch.no_grad():
        sk.set_grad(False)
        output = theirs.eval()(x)
        expected = getattr(output, "logits", output)
        np.testing.assert_allclose(sk.numpy(sk.forward(ours, x.numpy())), expected, rtol=0, atol=1e-3)


def check_to_pytorch(path: Path, ours: Any, theirs: torch.nn.Module) -> None:
    optimizer = sk.adamw(ours, 1e-4)
    with sk.scope():
        sk.backward(sk.mean(sk.forward(ours, torch.randn(2, 3, 64, 64).numpy())))
    sk.optimizer_step(optimizer)
    sk.save(path, ours)
    theirs.load_state_dict(load_file(path), strict=True)
    compare_logits(ours, theirs, torch.randn(2, 3, 64, 64))
    sk.save(path, ours, optimizer=optimizer)
    theirs.load_state_dict({k: v for k, v in load_file(path).items() if not k.startswith("skiff/")}, strict=True)
    assert all(value == 1 for name, value in theirs.state_dict().items() if name.endswith("num_batches_tracked"))
    sk.optimizer_free(optimizer)


def check_from_pytorch(path: Path, ours: Any, theirs: torch.nn.Module, dtype: torch.dtype) -> None:
    theirs.train()(torch.randn(2, 3, 64, 64))
    state = {k: v.to(dtype) if v.is_floating_point() else v for k, v in theirs.state_dict().items()}
    save_file(state, path)
    sk.load(path, ours)
    for name, value in state.items():
        np.testing.assert_array_equal(sk.numpy(sk.module_tensor(ours, name)), value.float(), name)


def check_pickle(path: Path, ours: Any, theirs: torch.nn.Module) -> None:
    state = torch.nn.DataParallel(theirs).state_dict()
    torch.save({"epoch": 3, "state_dict": state}, path)
    sk.load(path, ours)
    for name, value in theirs.state_dict().items():
        np.testing.assert_array_equal(sk.numpy(sk.module_tensor(ours, name)), value, name)


def check_transformers(folder: Path) -> None:
    ours = sk.nn_gpt2(vocabulary=50, context=8, width=16, layers=2, heads=2)
    config = transformers.GPT2Config(vocab_size=50, n_positions=8, n_embd=16, n_layer=2, n_head=2)
    theirs, tokens = transformers.GPT2LMHeadModel(config), torch.randint(50, (2, 8))
    sk.save(folder / "ours", ours)
    theirs.transformer.load_state_dict(load_file(folder / "ours"), strict=True)
    compare_logits(ours, theirs, tokens)
    theirs = transformers.GPT2LMHeadModel(config)
    theirs.save_pretrained(folder / "theirs")
    sk.load_pretrained(folder / "theirs", ours, rename="transformer.=")
    compare_logits(ours, theirs, tokens)
    sk.module_free(ours)


def check_published(name: str, ours: Any) -> None:
    if name.startswith("timm/"):
        theirs, x = timm.create_model(f"hf_hub:{name}", pretrained=True), torch.randn(2, 3, 224, 224)
    else:
        theirs, x = transformers.GPT2LMHeadModel.from_pretrained(name), torch.randint(50257, (2, 24))
    sk.load_pretrained(name, ours)
    compare_logits(ours, theirs, x)
    sk.module_free(ours)


def check_download(folder: Path) -> None:
    """With an empty cache, which Python's libraries have not filled, skiff fetches the file itself."""
    os.environ.update(HF_HOME=str(folder), HF_HUB_CACHE=str(folder / "hub"))
    ours = sk.nn_resnet(18, classes=10)
    sk.load_pretrained("timm/resnet18.a1_in1k", ours, skip="fc")
    expected = load_file(folder / "skiff/timm/resnet18.a1_in1k/main/model.safetensors")["conv1.weight"]
    np.testing.assert_array_equal(sk.numpy(sk.module_tensor(ours, "conv1.weight")), expected)
    sk.module_free(ours)


def main(folder: Path) -> None:
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name, ours in [("resnet18", sk.nn_resnet(18)), ("mobilenet_v2", sk.nn_mobilenet_v2())]:
        theirs = torchvision.models.get_model(name)
        with tally.case(f"{name} to PyTorch"):
            check_to_pytorch(folder / name, ours, theirs)
        for dtype in (torch.float32, torch.float16, torch.bfloat16):
            with tally.case(f"{name} from PyTorch in {dtype}"):
                check_from_pytorch(folder / name, ours, theirs, dtype)
        with tally.case(f"{name} from a pickle file"):
            check_pickle(folder / "model.pt", ours, theirs)
        sk.module_free(ours)
    with tally.case("GPT-2 to and from transformers"):
        check_transformers(folder)
    for depth in (18, 50):
        with tally.case(f"published ResNet-{depth}"):
            check_published(f"timm/resnet{depth}.a1_in1k", sk.nn_resnet(depth))
    with tally.case("published GPT-2"):
        check_published("openai-community/gpt2", sk.nn_gpt2())
    with tally.case("a download"):
        check_download(folder / "home")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
    tally.finish()

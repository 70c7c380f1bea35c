"""Runs the finetune_lm and generate examples on a tiny model: their loss and text against peft's, and a kill."""

import csv
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import peft
import tokenizers
import torch
import transformers

from skiff import ROOT
from tally import Tally

tally = Tally()
library: Any = transformers
PROGRAMS = Path(os.environ.get("SKIFF_LIB", ROOT / "build/lib/libskiff.so")).parent.parent / "bin"
CAPITALS = {"France": "Paris", "Iceland": "Reykjavík", "Costa Rica": "San José", "Peru": "Lima"}
RECORDS = [{"prompt": f"The capital of {land} is", "completion": f" {city}."} for land, city in CAPITALS.items()]


def make_model(folder: Path) -> None:
    pieces: Any = tokenizers
    bpe = pieces.ByteLevelBPETokenizer()
    bpe.train_from_iterator([record["prompt"] for record in RECORDS], vocab_size=300, special_tokens=["<end>"])
    tokenizer = library.PreTrainedTokenizerFast(
        tokenizer_object=pieces.Tokenizer.from_str(bpe.to_str()), eos_token="<end>"
    )
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = library.LlamaConfig(vocab_size=len(tokenizer), eos_token_id=0, initializer_range=0.2, **sizes)
    torch.manual_seed(0)
    library.LlamaForCausalLM(config).save_pretrained(folder)


def finetune(root: Path, out: str, options: str) -> subprocess.Popen[bytes]:
    arguments = f"data.jsonl --model model --out {out} --weights f32 --lr 0.005 --device cpu {options}".split()
    return subprocess.Popen([PROGRAMS / "finetune_lm", *arguments], cwd=root, stdout=subprocess.DEVNULL)


def losses(out: Path) -> list[float]:
    if not (out / "scalars.csv").exists():
        return []
    with (out / "scalars.csv").open() as file:
        return [float(row["value"]) for row in csv.DictReader(file)]


def completion_loss(model: Any, tokenizer: Any) -> float:
    """The mean over all completions' tokens, with each record run alone."""
    total, count = 0.0, 0
    for record in RECORDS:
        ids = torch.tensor([[*tokenizer.encode(record["prompt"] + record["completion"]), tokenizer.eos_token_id]])
        labels, given = ids.clone(), len(tokenizer.encode(record["prompt"]))
        labels[:, :given] = -100
        total += model(ids, labels=labels).loss.item() * (ids.numel() - given)
        count += ids.numel() - given
    return total / count


library.logging.disable_progress_bar()
with tempfile.TemporaryDirectory() as name:
    root = Path(name)
    make_model(root / "model")
    (root / "data.jsonl").write_text("".join(json.dumps(record) + "\n" for record in RECORDS))
    tokenizer = library.AutoTokenizer.from_pretrained(root / "model")

    with tally.case("the loss of a padded batch is that of its completions, before and after a resumed step"):
        assert finetune(root, "short", "--steps 3").wait() == 0
        before = completion_loss(library.AutoModelForCausalLM.from_pretrained(root / "model"), tokenizer)
        after = completion_loss(peft.AutoPeftModelForCausalLM.from_pretrained(root / "short"), tokenizer)
        assert finetune(root, "short", "--steps 4").wait() == 0
        np.testing.assert_allclose(losses(root / "short")[::3], [before, after], rtol=1e-4)

    with tally.case("a run that was killed twice ends with the same adapter and curve"):
        options = "--steps 150 --batch 3 --save-every 7"
        assert finetune(root, "whole", options).wait() == 0
        for rows in (10, 40):
            process = finetune(root, "broken", options)
            while process.poll() is None and len(losses(root / "broken")) < rows:
                time.sleep(0.002)
            process.kill()
            assert process.wait() == -signal.SIGKILL
        assert finetune(root, "broken", options).wait() == 0
        whole, broken = (root / out / "adapter_model.safetensors" for out in ("whole", "broken"))
        assert whole.read_bytes() == broken.read_bytes()
        assert losses(root / "whole") == losses(root / "broken")

    with tally.case("peft and generate both give the completions"):
        model = peft.AutoPeftModelForCausalLM.from_pretrained(root / "whole")
        for record in RECORDS:
            text = record["prompt"] + record["completion"]
            ids = model.generate(**tokenizer(record["prompt"], return_tensors="pt"), max_new_tokens=20, pad_token_id=0)
            assert tokenizer.decode(ids[0]) == text + "<end>"
            command = [str(PROGRAMS / "generate"), record["prompt"], "--model", "model", "--adapter", "whole"]
            assert subprocess.check_output(command, cwd=root, encoding="utf-8") == text + "\n"
tally.finish()

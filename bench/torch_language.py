"""The twins of language.c, from transformers and peft."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

SHAPES = {"smollm": (2, 128), "smollm_lora": (2, 128), "smollm_decode": (1, 1)}
VOCABULARY, DECODED_TOKENS = 49152, 32
CONFIG: dict[str, Any] = {
    "vocab_size": VOCABULARY,
    "tie_word_embeddings": True,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e5,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "eos_token_id": None,
}


def language_step(
    workload: str, batch: int, device: str, bf16: bool, compiled: Callable[[Any], Any]
) -> tuple[Callable[[], None], int, int]:
    """The step, its batch, and the elements that the optimizer reads and writes."""
    import peft  # slow to import, so only for the workloads that need them
    import transformers

    shape = (batch or SHAPES[workload][0], SHAPES[workload][1])
    model: Any = transformers.LlamaForCausalLM(transformers.LlamaConfig(**CONFIG))
    model.to(device)
    x, y = (torch.randint(VOCABULARY, shape, device=device) for _ in range(2))

    def decode() -> None:
        with torch.inference_mode(), torch.autocast(device, torch.bfloat16, enabled=bf16):
            model.generate(x, max_new_tokens=DECODED_TOKENS, do_sample=False)

    if workload == "smollm_decode":
        model.eval()
        return decode, shape[0], 0
    if workload == "smollm_lora":
        model = peft.get_peft_model(model, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-4, fused=True)

    def plain_loss(ids: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=bf16):
            return functional.cross_entropy(model(ids, use_cache=False).logits.flatten(0, 1), labels.flatten())

    loss = compiled(plain_loss)

    def step() -> None:
        optimizer.zero_grad()
        loss(x, y).backward()
        optimizer.step()

    return step, shape[0], 7 * sum(p.numel() for p in trained)

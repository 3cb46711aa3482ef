"""Train a small LoRA for wan-mini on level 3 scenes, and write it under DiffSynth's key names, as VBVR's are.

    python training/wan_mini_lora.py FILE.safetensors [STEPS]

It needs peft. From Python, put this folder on `sys.path` and call `train_lora(path, steps)`.
"""

import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import wan_mini
from diffusers import WanImageToVideoPipeline
from peft import LoraConfig
from safetensors.torch import save_file

from trajprobe import MINI_WEIGHTS

RANK, STEPS, BATCH, PASSES = 8, 64, 8, 4
# Diffusers' names of the layers that VBVR trains, and Wan's own.
NAMES = {
    **{
        f"{attention}.{layer}": f"{own_attention}.{own_layer}"
        for attention, own_attention in (("attn1", "self_attn"), ("attn2", "cross_attn"))
        for layer, own_layer in (("to_q", "q"), ("to_k", "k"), ("to_v", "v"), ("to_out.0", "o"))
    },
    "ffn.net.0.proj": "ffn.0",
    "ffn.net.2": "ffn.2",
}


def train_lora(path: str | Path, steps: int = STEPS, seed: int = 0) -> Path:
    """By wan-mini's own recipe, so on none of the layouts that suites draw from."""
    if steps < 1:
        raise ValueError(f"training needs at least 1 step, not {steps}")
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    pipe = WanImageToVideoPipeline.from_pretrained(MINI_WEIGHTS, dtype=torch.float32)
    recipe = {"LEVELS": ("lv3",), "EXAMPLES": steps * BATCH / PASSES, "UPDATES": steps, "BATCH": BATCH}
    with patch.multiple(wan_mini, **recipe), torch.random.fork_rng([]):
        torch.manual_seed(seed)
        pipe.transformer.add_adapter(LoraConfig(r=RANK, lora_alpha=RANK, target_modules=list(NAMES)))
        wan_mini.train_transformer(pipe.transformer, wan_mini.encode_examples(np.random.default_rng([2, seed]), pipe))
    tensors = {key: weight.detach() for key, weight in pipe.transformer.named_parameters() if ".lora_" in key}
    for name, own in NAMES.items():
        tensors = {key.replace(name, own): weight for key, weight in tensors.items()}
    save_file(tensors, path)
    return path


if __name__ == "__main__":
    train_lora(sys.argv[1], *map(int, sys.argv[2:3]))

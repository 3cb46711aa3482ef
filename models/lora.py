"""Merge a LoRA into a pipeline's transformers, so that it costs nothing per step and every path sees one model."""

import os
from pathlib import Path
from typing import Any

import torch
from diffusers.hooks.group_offloading import _is_group_offload_enabled

from trajprobe.models.adapter import Adapter
from trajprobe.models.families import adapter_for
from trajprobe.models.lora_files import EXPERTS, LoraChoice, check_scale, choose_for
from trajprobe.models.lora_keys import Change, read_changes

_PLAIN = (torch.float32, torch.bfloat16, torch.float16)


def load_lora(pipe: Any, *sources: str | os.PathLike[str], scale: float = 1) -> None:
    """Merge a LoRA into your own pipeline, for good. `sources` are as for `--lora`.

        trajprobe.load_lora(pipe, "Video-Reason/VBVR-Wan2.2-diffsynth")

    Call it before quantising, fusing projections, or offloading by layer. After an error the weights are unchanged.
    """
    adapter = adapter_for(pipe)
    check_scale(scale)
    apply_lora(adapter, choose_for([os.fspath(source) for source in sources], len(adapter.transformers())), scale)


@torch.no_grad()
def apply_lora(adapter: Adapter, choice: LoraChoice, scale: float) -> None:
    """Add `scale` times the LoRA to the weights, once all of its files are known to fit."""
    check_scale(scale)
    transformers = dict(zip(EXPERTS[choice.experts], adapter.transformers(), strict=True))
    changes = [one for expert, path in choice.fetch().items() for one in _checked(path, transformers[expert], scale)]
    for change in changes:
        change.parameter.copy_(change.merged(scale))


def _checked(path: Path, transformer: torch.nn.Module, scale: float) -> list[Change]:
    transformer = getattr(transformer, "_orig_mod", transformer)  # from torch.compile
    try:
        _require_plain(transformer)
        changes = read_changes(path, transformer)
        if all(torch.equal(change.merged(scale), change.parameter) for change in changes):
            raise ValueError(f"at scale {scale:g} it changes no weight; it is untrained, or is lost in rounding")
    except ValueError as error:
        raise ValueError(f"cannot apply the LoRA {path}: {error}") from error
    return changes


def _require_plain(transformer: torch.nn.Module) -> None:
    """Otherwise the parameters are not what the model computes with."""
    weights = list(transformer.parameters())
    if any(weight.is_meta for weight in weights) or _is_group_offload_enabled(transformer):
        raise ValueError("the transformer is offloaded by layer; load the LoRA first")
    if any(type(weight) is not torch.nn.Parameter or weight.dtype not in _PLAIN for weight in weights):
        raise ValueError("the transformer is quantised; load the LoRA first")
    if any(getattr(module, "fused_projections", False) for module in transformer.modules()):
        raise ValueError("the transformer's projections are fused; load the LoRA first")

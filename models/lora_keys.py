"""Read a LoRA file, whichever trainer wrote it, as changes to a Diffusers transformer's parameters.

Modules are matched by their names with underscores for dots, since that is all that kohya's files keep.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from diffusers.loaders import lora_conversion_utils, single_file_utils
from safetensors import safe_open

from trajprobe.models.lora_files import peft_config

Tensors = dict[str, torch.Tensor]

_KEY = re.compile(
    r"(?:base_model\.model\.)?(?:(?:model\.)?diffusion_model\.|transformer\.|pipe\.dit2?\.|lora_(?:unet|transformer)_)?"
    r"(?P<module>.+?)\.(?:lora[._](?P<factor>A|B|down|up)(?P<adapter>\.\w+)?\.weight|(?P<other>alpha|diff|diff_b))"
)
_PARTS = {"A": "lora_A.weight", "down": "lora_A.weight", "B": "lora_B.weight", "up": "lora_B.weight"}


@dataclass(frozen=True)
class Change:
    """To one parameter: `up @ down`, or `up` itself where a file gives the whole difference."""

    name: str
    parameter: torch.Tensor
    up: torch.Tensor
    down: torch.Tensor | None = None

    def check(self) -> None:
        shape, up, down = self.parameter.shape, self.up, self.down
        if down is None:
            fits = up.shape == shape
        else:
            fits = down.shape[1:] == shape[1:] and up.shape == (shape[0], len(down), *[1] * (up.ndim - 2))
        factors = [one for one in (up, down) if one is not None]
        if not fits:
            found = " times ".join(str(tuple(one.shape)) for one in factors)
            raise ValueError(f"it has the wrong shape for {self.name}: {found}, not {tuple(shape)}")
        if not all(one.isfinite().all() for one in factors):
            raise ValueError(f"its values for {self.name} are not all finite")

    def merged(self, scale: float) -> torch.Tensor:
        """Summed in float32, then cast."""
        weight, up = self.parameter, self.up.to(self.parameter.device)
        if self.down is None:
            return weight.float().add(up, alpha=scale).to(weight.dtype)
        total = weight.to(torch.float32, copy=True).flatten(1)
        total.addmm_(up.flatten(1), self.down.to(up).flatten(1), alpha=scale)
        return total.view_as(weight).to(weight.dtype)


def read_changes(path: Path, transformer: torch.nn.Module) -> list[Change]:
    """Raises ValueError unless every tensor of the file has its place."""
    own = {name.replace(".", "_"): (name, parameter) for name, parameter in transformer.named_parameters()}
    convert = _CONVERTERS.get(type(transformer).__name__, _unknown)
    modules, unused, adapter = _read(path)
    changes: list[Change] = []
    for module, parts in modules.items():
        flat = module.replace(".", "_")
        try:
            found = {flat: parts} if f"{flat}_weight" in own else _by_module(convert(flat, parts, adapter))
        except ValueError:  # a converter's way to say that it knows no such module
            found = {}
        placed = [
            (own.get(f"{name}_{'bias' if part == 'diff_b' else 'weight'}"), tensors, part)
            for name, tensors in found.items()
            for part in tensors.keys() - {"lora_A.weight"}
        ]
        if not placed or not all(place for place, _, _ in placed):
            unused.append(module)
            continue
        for place, tensors, part in placed:
            assert place
            changes.append(Change(*place, tensors[part], tensors["lora_A.weight"] if part == "lora_B.weight" else None))
    if unused:
        what = f"{len(unused)} of its parts would go unused" if changes else "it loads nothing"
        raise ValueError(f"{what}: {type(transformer).__name__} has no place for {min(unused)}")
    for change in changes:
        change.check()
    return changes


def _read(path: Path) -> tuple[dict[str, Tensors], list[str], str]:
    """Each module's tensors in float32, with alpha folded in; the keys of other kinds; and peft's infix, if any."""
    modules: dict[str, Tensors] = defaultdict(dict)
    unused, adapter = [], ""
    with safe_open(path, "pt") as file:
        config, keys = _config(path, file.metadata() or {}), file.keys()
        for key in keys:
            match = _KEY.fullmatch(key)
            if not match or (part := match["other"] or _PARTS[match["factor"]]) in modules[match["module"]]:
                unused.append(key)
                continue
            modules[match["module"]][part], adapter = file.get_tensor(key).float(), match["adapter"] or adapter
    for module, parts in modules.items():
        if factors := parts.keys() & {"lora_A.weight", "lora_B.weight", "alpha"}:
            if lacking := {"lora_A.weight", "lora_B.weight"} - factors:
                raise ValueError(f"it lacks {module}.{min(lacking)}")
            if min(parts[name].ndim for name in _PARTS.values()) < 2 or not (rank := len(parts["lora_A.weight"])):
                raise ValueError(f"it has the wrong shape for {module}: its factors are not matrices")
            parts["lora_B.weight"] = parts["lora_B.weight"] * _strength(module, rank, parts.pop("alpha", None), config)
    return modules, unused, adapter


def _config(path: Path, metadata: dict[str, str]) -> dict[str, Any]:
    """peft's settings: beside the file, or in its metadata, where Diffusers puts them."""
    beside = peft_config(path)
    try:
        stored = dict(json.loads(beside.read_bytes() if beside else metadata.get("lora_adapter_metadata", "{}")))
    except (ValueError, TypeError) as error:
        raise ValueError(f"its peft settings are not a JSON object: {error}") from error
    config = {"lora_alpha": metadata.get("alpha")} | {key.removeprefix("transformer."): stored[key] for key in stored}
    if re.match("pissa|olora|corda|loftq", start := str(config.get("init_lora_weights"))):
        raise ValueError(f"it was begun with {start}, and so belongs to other base weights")
    return config


def _strength(module: str, rank: int, own_alpha: torch.Tensor | None, config: dict[str, Any]) -> float:
    """Alpha over rank. A file that states no alpha, as DiffSynth's, has a strength of 1."""
    patterns = config.get("alpha_pattern") or {}
    stated = (alpha for pattern, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", module))
    alpha = next(stated, config["lora_alpha"]) if own_alpha is None else own_alpha
    return 1 if alpha is None else float(alpha) / (math.sqrt(rank) if config.get("use_rslora") else rank)


def _by_module(converted: Tensors) -> dict[str, Tensors]:
    modules: dict[str, Tensors] = defaultdict(dict)
    for key, tensor in converted.items():
        match = _KEY.fullmatch(key)
        assert match
        modules[match["module"].replace(".", "_")][match["other"] or _PARTS[match["factor"]]] = tensor
    return modules


def _dotted(flat: str, parts: Tensors, *rewrites: tuple[str, str]) -> Tensors:
    """With the dots by which Diffusers' converters know a module: those around numbers, and these."""
    for pattern, replacement in ((r"_(?=\d)|(?<=\d)_", "."), *rewrites):
        flat = re.sub(pattern, replacement, flat)
    return {f"{flat}.{part}": tensor for part, tensor in parts.items()}


def _wan(flat: str, parts: Tensors, adapter: str) -> Tensors:
    """By the converter for checkpoints. Those for LoRAs drop some tensors in silence, and need all layers."""
    return single_file_utils.convert_wan_transformer_to_diffusers(
        _dotted(flat, parts, ("(attn|head|img_emb)_", r"\1."))
    )


def _hunyuan(flat: str, parts: Tensors, adapter: str) -> Tensors:
    """HunyuanVideo's converter, whose blocks differ from 1.5's only in fusing the queries, keys and values."""
    apart = (r"img_attn_([qkv])$", r"attn.to_\1"), (r"txt_attn_([qkv])$", r"attn.add_\1_proj")
    dotted = _dotted(flat, parts, ("(_mod|final_layer)_", r"\1."), *apart)
    return lora_conversion_utils._convert_hunyuan_video_lora_to_diffusers(dotted)


def _ltx2(flat: str, parts: Tensors, adapter: str) -> Tensors:
    dotted = _dotted(flat, parts, ("adaln_single_", "adaln_single."), ("^", "diffusion_model."))
    return lora_conversion_utils._convert_non_diffusers_ltx2_lora_to_diffusers(dotted)


def _minimax(flat: str, parts: Tensors, adapter: str) -> Tensors:
    """The converter knows DiffSynth's order of the fused rows by peft's infix."""
    keys = {f"lora_unet_{flat}.{part.replace('.', f'{adapter}.')}": tensor for part, tensor in parts.items()}
    return lora_conversion_utils._convert_non_diffusers_minimax_h3_lora_to_diffusers(keys)


def _unknown(flat: str, parts: Tensors, adapter: str) -> Tensors:
    """A family from outside the package takes Diffusers' names only."""
    return {}


# From one module under its makers' name, to the one or more that Diffusers has for it.
_CONVERTERS: dict[str, Callable[[str, Tensors, str], Tensors]] = {
    "WanTransformer3DModel": _wan,
    "HunyuanVideo15Transformer3DModel": _hunyuan,
    "LTX2VideoTransformer3DModel": _ltx2,
    "MiniMaxH3Transformer3DModel": _minimax,
}

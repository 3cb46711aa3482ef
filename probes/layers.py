"""A sample's activation maps on disk: `step_K` for each step, and the `layers` that their first axis stands for."""

import hashlib
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save


def layers_bytes(maps: dict[int, np.ndarray], layers: list[int]) -> bytes:
    """`maps` has an array of (layers, frames, height, width) for each step."""
    for step, one in maps.items():
        if one.ndim != 4 or len(one) != len(layers):
            raise ValueError(f"step {step} has maps of {one.shape}, not ({len(layers)} layers, frames, height, width)")
    tensors = {f"step_{step}": np.ascontiguousarray(one, np.float32) for step, one in maps.items()}
    tensors["layers"] = np.array(layers, np.int64)
    return save(tensors | {"sha256": _digest(tensors)})


def read_layers(path: str | Path) -> tuple[dict[int, np.ndarray], list[int]]:
    """The maps by step, and the layers' numbers."""
    path = Path(path)
    if not path.is_file():
        raise ValueError(f"there is no file {path}; a study records activation maps only with --layers")
    damaged = ValueError(f"{path} is damaged, or holds no activation maps; capture its sample again")
    try:
        tensors = load(path.read_bytes())
    except (SafetensorError, KeyError, TypeError) as error:  # the last two for a dtype that NumPy lacks
        raise damaged from error
    if not np.array_equal(tensors.pop("sha256", []), _digest(tensors)):
        raise damaged
    layers = tensors.pop("layers").tolist()
    return dict(sorted((int(name.removeprefix("step_")), one) for name, one in tensors.items())), layers


def _digest(tensors: dict[str, np.ndarray]) -> np.ndarray:
    return np.frombuffer(hashlib.sha256(save(tensors)).digest(), np.uint8)

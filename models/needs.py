"""What a run needs of memory and disk. Imports no torch, so that a launcher can ask before any worker starts."""

import shutil
from pathlib import Path
from typing import Literal

from trajprobe.models.catalog import Model
from trajprobe.models.ram import Ram

Offload = Literal["none", "model", "group"]
GB = 1e9
WEIGHT_BYTES = {"bfloat16": 2, "float32": 4}


def ram_needed(model: Model, dtype: str) -> float:
    """The bytes of a model's weights once loaded, by its parameter counts. Libraries and clips come on top."""
    billions = model.experts * model.expert_billions + model.encoder_billions + model.vae_billions
    return (billions + model.other_billions) * GB * WEIGHT_BYTES[dtype]


def ram_shortage(model: Model, dtype: str, ram: Ram) -> str | None:
    """Why the weights cannot be loaded, if they cannot."""
    if (needed := ram_needed(model, dtype)) <= ram.free_with_swap:
        return None
    under = f" under this job's or container's limit of {ram.limit / GB:.0f} GB" if ram.limit else ""
    return f"needs about {needed / GB:.0f} GB of RAM to load; {ram.free / GB:.0f} GB are free{under}"


def working_memory(model: Model, weight_bytes: int, area: int, frames: int) -> int:
    """An estimate in bytes, for frames of `area` pixels. In a short clip the decoder needs the most."""
    return area * max(model.working_bytes * frames, model.decoder_values * weight_bytes)


def gpu_needed(model: Model, weight_bytes: int, working: int) -> dict[Offload, float]:
    """The bytes on the GPU under each way of offloading, from the least offloading to the most."""
    expert = model.expert_billions * GB * weight_bytes
    rest = (model.vae_billions * 4 + model.other_billions * weight_bytes) * GB + working + 2 * GB
    return {"none": model.experts * expert + rest, "model": expert + rest, "group": rest}


def choose_offload(model: Model, weight_bytes: int, working: int, free: float) -> Offload:
    """The least offloading under which weights and working memory fit in `free` bytes."""
    return next((way for way, needed in gpu_needed(model, weight_bytes, working).items() if needed <= free), "group")


def require_disk(needs: dict[Path, float]) -> None:
    """Refuse unless each folder's file system has room for the bytes that all its folders will get."""
    devices = {path: _nearest(path).stat().st_dev for path in needs}
    for path, device in devices.items():
        total, free = sum(needs[other] for other in needs if devices[other] == device), free_disk(path)
        if total > free:
            raise ValueError(f"about {total / GB:.1f} GB of disk are needed at {path}, and {free / GB:.1f} GB are free")


def free_disk(path: Path) -> int:
    """In bytes, for a folder that need not exist yet."""
    return shutil.disk_usage(_nearest(path)).free


def _nearest(path: Path) -> Path:
    return next(there for there in (path, *path.absolute().parents) if there.exists())

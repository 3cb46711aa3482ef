"""What a run needs of main memory and disk. Imports no torch, so that a launcher can ask before any worker starts."""

import shutil
from pathlib import Path

from trajprobe.models.catalog import Model

GB = 1e9
WEIGHT_BYTES = {"bfloat16": 2, "float32": 4}


def ram_needed(model: Model, dtype: str) -> float:
    """The bytes of a model's weights once loaded, by its parameter counts. Libraries and clips come on top."""
    billions = model.experts * model.expert_billions + model.encoder_billions + model.vae_billions
    return billions * GB * WEIGHT_BYTES[dtype]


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

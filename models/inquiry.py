"""Questions to the libraries and the GPUs. Each may fail in any way, so each imports what it needs when asked."""

import importlib
from pathlib import Path

from trajprobe.models.loading import import_quietly


def import_library(module: str) -> None:
    importlib.import_module(module)


def fast_paths_obstacle() -> str | None:
    """Importing Diffusers alone proves little, since it imports its pipelines only when they are named."""
    import_quietly()
    from trajprobe.models.fast.support import unknown_diffusers

    return unknown_diffusers()


def cuda() -> tuple[str | None, int]:
    """The CUDA release that PyTorch was built for, and how many GPUs it sees."""
    import torch

    return torch.version.cuda, torch.cuda.device_count()


def gpu(device: str) -> tuple[str, int, int]:
    """Its name, and its free and total bytes."""
    import torch

    return torch.cuda.get_device_name(device), *torch.cuda.mem_get_info(device)


def attention_seconds(name: str, device: str, dtype: str) -> float:
    import torch

    from trajprobe.models.fast import attention

    try:
        return attention.trial(name, torch.device(device), getattr(torch, dtype))
    except attention.Unusable as error:
        raise ValueError(error.reason) from error


def hub_cache() -> Path:
    from trajprobe.models.weights import HubWeights

    return HubWeights("", None).cache

"""What a study of each model would need, and whether a machine has it. Nothing is loaded or asked of the hub."""

from dataclasses import dataclass
from pathlib import Path

from trajprobe.models import needs
from trajprobe.models.catalog import MINI_WEIGHTS, Model
from trajprobe.models.needs import GB, WEIGHT_BYTES, Offload
from trajprobe.models.ram import Ram


@dataclass(frozen=True)
class Outlook:
    """In bytes. `disk` is a range: a repository may store in float32 what is loaded in bfloat16."""

    model: str
    size: str
    ram: float
    disk: tuple[float, float]
    cached: int
    gpu: dict[Offload, float]
    offload: Offload | None
    obstacles: list[str]


def outlook(model: Model, size: str, ram: Ram, gpu_free: int | None, cache: Path | None) -> Outlook:
    """For the model's default frames and precision. `gpu_free` is None without a GPU."""
    tier = model.tiers[size]
    if tier.repo is None:
        shipped = _bytes_in(MINI_WEIGHTS)
        return Outlook(model.name, size, shipped, (shipped, shipped), shipped, {}, "none", [])
    dtype = "bfloat16"
    working = needs.working_memory(model, WEIGHT_BYTES[dtype], tier.size[0] * tier.size[1], model.frames)
    gpu = needs.gpu_needed(model, WEIGHT_BYTES[dtype], working)
    offload = None if gpu_free is None else needs.choose_offload(model, WEIGHT_BYTES[dtype], working, gpu_free)
    least, most = needs.ram_needed(model, dtype), needs.ram_needed(model, "float32")
    cached = _bytes_in(cache / f"models--{tier.repo.replace('/', '--')}") if cache else 0
    obstacles = []
    if gpu_free is None:
        obstacles.append("needs a CUDA GPU")
    elif gpu["group"] > gpu_free:
        obstacles.append(f"needs about {gpu['group'] / GB:.0f} GB on the GPU; {gpu_free / GB:.0f} GB are free")
    if shortage := needs.ram_shortage(model, dtype, ram):
        obstacles.append(shortage)
    if cache and least - cached > (free := needs.free_disk(cache)):
        obstacles.append(
            f"needs {(least - cached) / GB:.0f} GB or more in the hub's cache; {free / GB:.0f} GB are free"
        )
    return Outlook(model.name, size, least, (least, most), cached, gpu, offload, obstacles)


def _bytes_in(folder: Path) -> int:
    """The hub's cache links its snapshots to their content, so each file is counted once."""
    return sum({file.resolve(): file.stat().st_size for file in folder.rglob("*") if file.is_file()}.values())

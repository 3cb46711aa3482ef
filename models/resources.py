"""Whether a model fits this machine, and where its parts should live."""

from dataclasses import dataclass

import torch

from trajprobe.models.catalog import Model
from trajprobe.models.needs import GB, WEIGHT_BYTES, Offload, choose_offload, ram_shortage, working_memory
from trajprobe.models.ram import main_memory


@dataclass(frozen=True)
class Placement:
    device: str
    offload: Offload
    encoder_device: str
    description: str


def choose_device(model: Model, small: bool, asked: str | None) -> torch.device:
    """CUDA when present. A large model goes on a CPU only when asked to."""
    if asked is None:
        if not torch.cuda.is_available() and not small:
            raise ValueError(f"{model.name} needs a CUDA GPU and none was found; --model wan-mini runs on a CPU")
        asked = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = asked.partition(":")
    if asked != "cpu" and (kind != "cuda" or not (index or "0").isdecimal()):
        raise ValueError(f"unknown device {asked!r}; give cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise ValueError(f"there is no device {asked}: PyTorch sees {torch.cuda.device_count()} CUDA GPUs")
    return torch.device(asked)


def place(
    model: Model, small: bool, device: torch.device, dtype: str, area: int, frames: int, asked: Offload | None
) -> Placement:
    """Plan for clips of this many frames of `area` pixels, or refuse if the weights cannot be held."""
    weight_bytes, ram = WEIGHT_BYTES[dtype], main_memory()
    if not small and (shortage := ram_shortage(model, dtype, ram)):
        raise ValueError(f"{model.name} {shortage}")
    if device.type == "cpu":
        if asked == "model":
            raise ValueError("--offload model needs a GPU")
        return Placement("cpu", asked or "none", "cpu", f"CPU, {ram.free / GB:.0f} GB of RAM free")
    if device.index is not None:  # offloading waits for its copies on the current device, whichever they go to
        torch.cuda.set_device(device)
    working = working_memory(model, weight_bytes, area, frames)
    free, _ = torch.cuda.mem_get_info(device)
    encoder_fits = small or model.encoder_billions * GB * weight_bytes + 2 * GB <= free
    offload = asked or ("none" if small else choose_offload(model, weight_bytes, working, free))
    description = f"{torch.cuda.get_device_name(device)}, {free / GB:.0f} GB free, offload {offload}"
    if not small and working > free:
        description += f"; may run out of memory, as a clip needs about {working / GB:.0f} GB"
    return Placement(str(device), offload, str(device) if encoder_fits else "cpu", description)

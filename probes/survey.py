"""`doctor`: what this machine has, and what each model would need of it. This process imports no model library."""

import platform
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path

from trajprobe.models import inquiry, plugins
from trajprobe.models.catalog import MODELS
from trajprobe.models.fast.choice import ATTENTION
from trajprobe.models.needs import GB, free_disk
from trajprobe.models.outlook import Outlook, outlook
from trajprobe.models.ram import Ram, main_memory
from trajprobe.probes.apart import Ask, apart

# By the name to install, with the name to import.
LIBRARIES = {
    "probe-trajectory": "trajprobe",
    "numpy": "numpy",
    "torch": "torch",
    "diffusers": "diffusers",
    "transformers": "transformers",
    "accelerate": "accelerate",
    "safetensors": "safetensors",
    "huggingface-hub": "huggingface_hub",
    "av": "av",
    "opencv-python-headless": "cv2",
    "scipy": "scipy",
    "pandas": "pandas",
    "matplotlib": "matplotlib",
    "submitit": "submitit",
}


@dataclass
class Gpu:
    device: str
    name: str | None = None
    free: int | None = None
    total: int | None = None
    error: str | None = None


@dataclass
class Survey:
    """Sizes are in bytes. `problems` are faults of the installation; a model that does not fit is none."""

    python: str
    ram: Ram
    sbatch: str | None
    libraries: dict[str, str | None] = field(default_factory=dict)
    fast_paths: str = "on"
    cuda: str | None = None
    gpus: list[Gpu] = field(default_factory=list)
    disks: dict[str, dict] = field(default_factory=dict)
    attention_device: str = "cpu"
    attention: dict[str, dict] = field(default_factory=dict)
    models: list[Outlook] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def sound(self) -> bool:
        return not self.problems

    def summary(self) -> dict[str, object]:
        return asdict(self) | {"models": [asdict(one) | {"fits": not one.obstacles} for one in self.models]}

    def lines(self) -> Iterator[str]:
        limit = f", limited to {_gb(self.ram.limit)} by this job or container" if self.ram.limit else ""
        why = f"PyTorch, built for CUDA {self.cuda}, sees none" if self.cuda else "this PyTorch cannot use CUDA"
        versions = [f"{name} {version or 'unknown'}" for name, version in self.libraries.items()]
        sections = {
            "GPUs": [_gpu_line(gpu) for gpu in self.gpus] or [f"none: {why}"],
            "RAM": [f"{_gb(self.ram.free)} free of {_gb(self.ram.total)}{limit}"],
            "Disk": [f"{_gb(disk['free'])} free for the {name}, {disk['path']}" for name, disk in self.disks.items()],
            "Python": [self.python],
            "Libraries": [", ".join(versions[start : start + 4]) for start in range(0, len(versions), 4)],
            "Fast paths": [self.fast_paths],
            "Attention": [
                f"{name}: "
                + (trial["reason"] or f"usable, {trial['seconds'] * 1000:.3g} ms a trial on {self.attention_device}")
                for name, trial in self.attention.items()
            ],
            "Slurm": [f"sbatch is {self.sbatch}" if self.sbatch else "no sbatch on the PATH"],
            "Models": [line for one in self.models for line in _model_lines(one)],
            "Problems": self.problems,
        }
        for heading, lines in sections.items():
            yield from (f"{'' if index else heading:11}{line}" for index, line in enumerate(lines))
        yield "Memory needs are estimates. `probe-trajectory doctor --model NAME` checks a real sample."


def survey() -> Survey:
    found = Survey(platform.python_version(), main_memory(), shutil.which("sbatch"))
    with apart() as ask:
        broken = _libraries(found, ask)
        cache = None if "huggingface-hub" in broken else ask(inquiry.hub_cache)
        if "torch" not in broken:
            _gpus(found, ask)
        if _pipelines(found, ask, broken):
            _attention(found, ask)
    for name, path in {"working folder": Path.cwd(), "hub's cache": cache}.items():
        try:
            found.disks |= {name: {"path": str(path), "free": free_disk(path)}} if path else {}
        except OSError as error:
            found.problems.append(f"the {name} cannot be read: {error}")
    cache = cache if "hub's cache" in found.disks else None
    gpu_free = next((gpu.free for gpu in found.gpus if not gpu.error), None)
    try:
        plugins.load()
    except ValueError as error:
        found.problems.append(str(error))
    found.models = [outlook(one, size, found.ram, gpu_free, cache) for one in MODELS.values() for size in one.tiers]
    return found


def _libraries(found: Survey, ask: Ask) -> set[str]:
    """Returns those that cannot be imported."""
    broken = set()
    for name, module in LIBRARIES.items():
        try:
            found.libraries[name] = metadata.version(name)
        except metadata.PackageNotFoundError:  # conda and Debian have other names for some
            found.libraries[name] = None
        try:
            ask(inquiry.import_library, module)
        except ValueError as error:
            broken.add(name)
            found.problems.append(f"{name} cannot be imported: {error}")
    return broken


def _gpus(found: Survey, ask: Ask) -> None:
    try:
        found.cuda, count = ask(inquiry.cuda)
    except ValueError as error:
        found.problems.append(f"the GPUs cannot be counted: {error}")
        return
    for device in (f"cuda:{index}" for index in range(count)):
        try:
            found.gpus.append(Gpu(device, *ask(inquiry.gpu, device)))
        except ValueError as error:
            found.gpus.append(Gpu(device, error=str(error)))
            found.problems.append(f"{device} cannot be used: {error}")


def _pipelines(found: Survey, ask: Ask, broken: set[str]) -> bool:
    """Whether they can be imported."""
    found.fast_paths = "unknown, as the pipelines cannot be imported"
    if broken & {"torch", "diffusers", "transformers"}:
        return False
    try:
        obstacle = ask(inquiry.fast_paths_obstacle)
    except ValueError as error:
        found.problems.append(f"the pipelines cannot be imported: {error}")
        return False
    found.fast_paths = f"off, as {obstacle}" if obstacle else "on, as they know this Diffusers"
    return True


def _attention(found: Survey, ask: Ask) -> None:
    """On the first GPU in a large model's precision, or else on the CPU in wan-mini's."""
    device = found.attention_device = next((gpu.device for gpu in found.gpus if not gpu.error), "cpu")
    for name in ATTENTION:
        try:
            seconds = ask(inquiry.attention_seconds, name, device, "float32" if device == "cpu" else "bfloat16")
            found.attention[name] = {"usable": True, "seconds": seconds, "reason": None}
        except ValueError as error:
            found.attention[name] = {"usable": False, "seconds": None, "reason": str(error)}
    if reason := found.attention["native"]["reason"]:
        found.problems.append(f"PyTorch's own attention is not usable: {reason}")


def _gb(size: float | None) -> str:
    size = size or 0
    return f"{size / GB:.{0 if size >= 10 * GB else 1}f} GB" if size >= GB / 10 else f"{size / 1e6:.0f} MB"


def _gpu_line(gpu: Gpu) -> str:
    return f"{gpu.device}: " + ("unusable" if gpu.error else f"{gpu.name}, {_gb(gpu.free)} free of {_gb(gpu.total)}")


def _model_lines(one: Outlook) -> Iterator[str]:
    name = f"{one.model} at {one.size}"
    if not one.gpu:
        yield f"{name}: fits, on a CPU too; its {_gb(one.cached)} of weights are in the package"
        return
    yield f"{name}: " + ("does not fit" if one.obstacles else f"fits, with --offload {one.offload}")
    gpu = ", ".join(f"{size / GB:.0f} {way}" for way, size in one.gpu.items())
    disk = f"{one.disk[0] / GB:.0f} to {_gb(one.disk[1])}" + (f" ({_gb(one.cached)} cached)" if one.cached else "")
    yield f"  RAM {_gb(one.ram)}; weights on disk {disk}; GB on the GPU by offload: {gpu}"
    yield from (f"  {obstacle}" for obstacle in one.obstacles)

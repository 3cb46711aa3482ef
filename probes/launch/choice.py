"""From the options, and what a launcher has set, to an engine."""

from trajprobe.probes.launch.engine import Engine, ThisProcess
from trajprobe.probes.launch.local import EachGpu, Rank
lazy from trajprobe.probes.launch.slurm import Slurm

MAX_WORKERS = 256


def choose_engine(
    device: str | None,
    *,
    gpus: int | None,
    slurm: bool,
    partition: str | None,
    time: str | None,
    sbatch: list[str] | None,
) -> Engine:
    if gpus is not None and not 1 <= gpus <= MAX_WORKERS:
        raise ValueError(f"--gpus must be from 1 to {MAX_WORKERS}, not {gpus}")
    if not slurm and (partition or time or sbatch):
        raise ValueError("--partition, --time and --sbatch need --slurm")
    rank = Rank.from_environment()
    if rank and (gpus or slurm):
        raise ValueError("a launcher has already started a process for each GPU; leave out --gpus and --slurm")
    if not (rank or slurm or (gpus or 1) > 1):
        return ThisProcess()
    if device not in (None, "cpu", "cuda"):
        raise ValueError(f"each worker gets its own GPU, not {device}; choose among them with CUDA_VISIBLE_DEVICES")
    if slurm:
        return Slurm.asked(gpus or 1, partition, time, sbatch or [])
    return rank or EachGpu(gpus or 1)

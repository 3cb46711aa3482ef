"""See when a video diffusion model settles on an answer, and whether it ever corrects one."""

# Lazy, so that `load_run` and the command line do not wait for torch.
lazy from trajprobe.analysis import plots
lazy from trajprobe.analysis.agreement import agreement
lazy from trajprobe.analysis.best_of import best_of
lazy from trajprobe.analysis.branches import interventions
lazy from trajprobe.analysis.pooling import Pool, pool
lazy from trajprobe.analysis.report import write_report
lazy from trajprobe.analysis.results import Tables, compare, measures, table7
lazy from trajprobe.analysis.run import Run, load_run
lazy from trajprobe.models.activations import activations
lazy from trajprobe.models.catalog import MINI_WEIGHTS
lazy from trajprobe.models.lora import load_lora
lazy from trajprobe.models.steering import Edit, add_noise
lazy from trajprobe.models.tracing import Snapshot, Trajectory, decode, trace
lazy from trajprobe.probes.media import write_video

__all__ = [
    "MINI_WEIGHTS",
    "Edit",
    "Pool",
    "Run",
    "Snapshot",
    "Tables",
    "Trajectory",
    "activations",
    "add_noise",
    "agreement",
    "best_of",
    "compare",
    "decode",
    "interventions",
    "load_lora",
    "load_run",
    "measures",
    "plots",
    "pool",
    "table7",
    "trace",
    "write_report",
    "write_video",
]

"""See when a video diffusion model settles on an answer, and whether it ever corrects one."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trajprobe.analysis import plots
    from trajprobe.analysis.agreement import agreement
    from trajprobe.analysis.best_of import best_of
    from trajprobe.analysis.branches import interventions
    from trajprobe.analysis.pooling import Pool, pool
    from trajprobe.analysis.report import write_report
    from trajprobe.analysis.results import Tables, compare, measures, table7
    from trajprobe.analysis.run import Run, load_run
    from trajprobe.models.activations import activations
    from trajprobe.models.catalog import MINI_WEIGHTS
    from trajprobe.models.lora import load_lora
    from trajprobe.models.steering import Edit, add_noise
    from trajprobe.models.tracing import Snapshot, Trajectory, decode, trace
    from trajprobe.probes.media import write_video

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

# Resolved on first use, so that `load_run` and the command line do not wait for torch.
_HOMES = {
    "analysis.agreement": ["agreement"],
    "analysis.best_of": ["best_of"],
    "analysis.branches": ["interventions"],
    "analysis.pooling": ["Pool", "pool"],
    "analysis.report": ["write_report"],
    "analysis.results": ["Tables", "compare", "measures", "table7"],
    "analysis.run": ["Run", "load_run"],
    "models.activations": ["activations"],
    "models.catalog": ["MINI_WEIGHTS"],
    "models.lora": ["load_lora"],
    "models.steering": ["Edit", "add_noise"],
    "models.tracing": ["Snapshot", "Trajectory", "decode", "trace"],
    "probes.media": ["write_video"],
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("trajprobe.analysis.plots")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"trajprobe.{home}"), name)
    raise AttributeError(f"module 'trajprobe' has no attribute {name!r}")

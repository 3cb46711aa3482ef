"""See when a video diffusion model settles on an answer, and whether it ever corrects one."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trajprobe.analysis.run import Run, load_run
    from trajprobe.models.catalog import MINI_WEIGHTS
    from trajprobe.models.tracing import Snapshot, Trajectory, decode, trace

__all__ = ["MINI_WEIGHTS", "Run", "Snapshot", "Trajectory", "decode", "load_run", "trace"]

# Resolved on first use, so that `load_run` and the command line do not wait for torch.
_HOMES = {
    "MINI_WEIGHTS": "models.catalog",
    "Run": "analysis.run",
    "load_run": "analysis.run",
    "Snapshot": "models.tracing",
    "Trajectory": "models.tracing",
    "decode": "models.tracing",
    "trace": "models.tracing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trajprobe' has no attribute {name!r}")
    return getattr(import_module(f"trajprobe.{_HOMES[name]}"), name)

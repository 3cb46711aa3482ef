"""All that a worker is told. It can be sent to another process or machine, and imports no torch."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from trajprobe.models.fast.choice import Speed
from trajprobe.models.needs import Offload
from trajprobe.probes.plan import Plan
from trajprobe.probes.store import RunFolder
from trajprobe.probes.todo import Todo


@dataclass(frozen=True)
class Setup:
    """The options that may differ each time a run is resumed."""

    device: str | None
    offload: Offload | None
    speed: Speed
    keep_latents: bool
    by_rules: bool = False

    @classmethod
    def asked(cls, device: str | None, offload: Offload | None, keep_latents: bool, **speed: Any) -> Self:
        return cls(device, offload, Speed.asked(**speed), keep_latents)


@dataclass(frozen=True)
class Share:
    """`beside` counts the workers on this one's machine, itself included."""

    root: Path
    plan: Plan
    setup: Setup
    todo: Todo
    rank: int = 0
    workers: int = 1
    beside: int = 1

    @cached_property
    def run(self) -> RunFolder:
        return RunFolder(self.root)

    def seated(self, rank: int, workers: int, beside: int, device: str | None) -> Self:
        return replace(self, setup=replace(self.setup, device=device), rank=rank, workers=workers, beside=beside)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "run"}

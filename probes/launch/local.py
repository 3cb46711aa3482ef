"""Several workers without a scheduler: started by this command, or by `accelerate launch`."""

import os
from dataclasses import dataclass
from typing import Self

from rich.console import Console

from trajprobe.probes.collector import collector_paused
from trajprobe.probes.launch.children import Children
from trajprobe.probes.launch.engine import Engine, watch
from trajprobe.probes.share import Share
from trajprobe.probes.source import fetch_weights


@dataclass
class EachGpu(Engine):
    count: int
    _on_gpus: bool = False

    def check(self, share: Share) -> dict[str, str]:
        self._on_gpus = _has_gpus(share, self.count)
        return {"Workers": f"{self.count}, " + ("one on each GPU" if self._on_gpus else "on the CPU")}

    def make(self, share: Share, console: Console) -> None:
        fetch_weights(share.run, share.plan)
        count = min(self.count, len(share.todo))
        shares = [share.seated(rank, count, count, f"cuda:{rank}" if self._on_gpus else "cpu") for rank in range(count)]
        with Children(shares, console.print) as children:
            watch(share.run, share.todo, console, children.wait)


@dataclass
class Rank(Engine):
    """One of the processes of `accelerate launch` or torchrun, which end them all as soon as one fails.

    So each has its worker in a child process, and only the first ever exits with an error, after the others.
    """

    rank: int
    world: int
    local_rank: int
    local_world: int
    _on_gpus: bool = False

    def __post_init__(self) -> None:
        self.leads = self.rank == 0

    @classmethod
    def from_environment(cls) -> Self | None:
        given = [os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")]
        if not all(map(str.isdecimal, given)):
            return None
        rank, world, local_rank, local_world = map(int, given)
        return cls(rank, world, local_rank, local_world) if world > 1 else None

    def check(self, share: Share) -> dict[str, str]:
        self._on_gpus = _has_gpus(share, self.local_world)
        return {"Workers": f"{self.world} from the launcher, " + ("one on each GPU" if self._on_gpus else "on the CPU")}

    def make(self, share: Share, console: Console) -> None:
        device = f"cuda:{self.local_rank}" if self._on_gpus else "cpu"
        with Children([share.seated(self.rank, self.world, self.local_world, device)], console.print) as children:
            if self.leads:
                watch(share.run, share.todo, console, children.wait)
            else:
                while children.wait(60).busy:
                    pass


def _has_gpus(share: Share, count: int) -> bool:
    """Only counts them: to look at one would take memory on it from its worker."""
    with collector_paused():
        import torch

        from trajprobe.models.resources import choose_device

    if choose_device(share.plan.model, share.plan.small, share.setup.device).type == "cpu":
        return False
    if count > (seen := torch.cuda.device_count()):
        raise ValueError(f"{count} workers need a GPU each, and PyTorch sees {seen}")
    return True

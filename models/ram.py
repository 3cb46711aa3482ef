"""The main memory that this process may still take. Slurm and containers set their limits through cgroups."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import psutil

PROC = Path("/proc/self")


@dataclass(frozen=True)
class Ram:
    """In bytes. `limit` is the tightest cgroup's, if that is below the machine's `total`."""

    total: float
    limit: float | None
    free: float
    free_with_swap: float


def main_memory() -> Ram:
    """Cached files count as free, since the kernel drops them when memory is asked for."""
    machine = psutil.virtual_memory()
    limit, free, swap, both = math.inf, machine.available, psutil.swap_memory().free, math.inf
    for folder in _cgroups():
        stat = _statistics(folder)
        # Version 1 sums a group's children under `total_`; version 2 always does.
        cache = sum(stat.get(f"total_{name}", stat.get(name, 0)) for name in ("active_file", "inactive_file"))
        # Version 1 also tells of parents that a container cannot see.
        own = min(_limit(folder, "max"), stat.get("hierarchical_memory_limit", math.inf))
        used = _used(folder, "current") + _used(folder, "usage_in_bytes")
        limit, free = min(limit, own), min(free, own - used + cache)
        swap = min(swap, _limit(folder, "swap.max") - _used(folder, "swap.current"))
        both = min(both, stat.get("hierarchical_memsw_limit", math.inf) - _used(folder, "memsw.usage_in_bytes") + cache)
    free = max(min(free, both), 0)
    return Ram(machine.total, limit if limit < machine.total else None, free, max(min(free + swap, both), free))


def _cgroups() -> Iterator[Path]:
    """The folders of this process's memory cgroup and of its parents, whose limits hold too."""
    paths = {}
    for line in _lines(PROC / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines(PROC / "mountinfo"):
        mount, _, system = line.partition(" - ")
        kind, *_, options = system.split()
        if kind in paths and (kind == "cgroup2" or "memory" in options.split(",")):
            root, point = (field.replace(r"\040", " ") for field in mount.split()[3:5])
            with suppress(ValueError):  # a mount of another part of the tree
                inner = paths[kind].relative_to(root)
                yield from (Path(point, group) for group in (inner, *inner.parents))


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="surrogateescape").splitlines()
    except OSError:  # not Linux, or a file of the other version
        return []


def _statistics(folder: Path) -> dict[str, float]:
    return {name: int(value) for name, value in map(str.split, _lines(folder / "memory.stat"))}


def _limit(folder: Path, name: str) -> float:
    return next((int(line) for line in _lines(folder / f"memory.{name}") if line != "max"), math.inf)


def _used(folder: Path, name: str) -> int:
    return sum(map(int, _lines(folder / f"memory.{name}")))

"""Note in run.json each way in which a fast path has run."""

from typing import Any

from trajprobe.probes.records import RunRecord
from trajprobe.probes.store import RunFolder


class FastPaths:
    def __init__(self, run: RunFolder) -> None:
        self._run, self._noted = run, set[tuple[str, str]]()

    def note(self, paths: dict[str, str]) -> None:
        def add(record: RunRecord) -> dict[str, Any]:
            known = record.fast_paths
            new = {name: list(dict.fromkeys([*known.get(name, []), way])) for name, way in paths.items()}
            return {"fast_paths": known | new}

        if not paths.items() <= self._noted:
            self._run.change(add)
            self._noted |= paths.items()

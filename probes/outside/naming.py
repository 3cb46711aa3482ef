"""Which instance, seed and model a file's name stands for, in the namings of VGI-Bench and its peers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from trajprobe.probes.suites.instance import NO_LEVEL, Entry, normal_name


@dataclass(frozen=True)
class Match:
    entry: Entry
    seed: int
    model: str | None


class Names:
    """A suite's instances, under each name that a file may have. Letter case is ignored."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        self._tasks = set()
        for entry in entries:
            task, name = _plain(entry.task), _plain(entry.name)
            number = name.removeprefix(f"{task}_")
            spelled = [f"{task}_{NO_LEVEL}_{number}"] if entry.level == NO_LEVEL else []
            for alias in {name, f"{task}_{number}", *spelled}:
                self._entries[alias].append(entry)
            self._tasks.add(task)
        self._starts = tuple(f"{task}_" for task in self._tasks)

    def match(self, root: str, folders: Sequence[str], stem: str) -> Match | None:
        """For the file `root/folders.../stem.ext`. Raises ValueError if it could be of several instances."""
        root, folders, stem = _plain(root), [_plain(folder) for folder in folders], normal_name(stem)
        for name, seed, model in self._readings(stem, folders[-1] if folders else root):
            name = _plain(name)
            entries = self._entries.get(name, [])
            # A bare id such as 00001 recurs in every task, and must not be taken from another task's folder.
            placed = [one for one in entries if _plain(one.task) in (root, *folders)]
            named = [one for one in entries if name.startswith(f"{_plain(one.task)}_")]
            loose = entries if set(folders) <= {name} and root not in self._tasks else []
            if found := placed or named or loose:
                if len(found) > 1:
                    raise ValueError(
                        f"{stem} could be of {found[0].task} or {found[1].task}; put it in its task's folder"
                    )
                return Match(found[0], seed, model)
        return None

    def _readings(self, stem: str, folder: str) -> Iterator[tuple[str, int, str | None]]:
        """Each way to read a name as instance, seed and model. Longer instance names come first."""
        yield stem, 0, None
        if (match := re.fullmatch(r"(.+)-(\d{1,18})", stem)) and _plain(match[1]) == folder:  # TiViBench
            yield match[1], int(match[2]), None
        seeded = re.fullmatch(r"(.+)_seed(\d{1,18})", stem, re.IGNORECASE)
        head, seed = (seeded[1], int(seeded[2])) if seeded else (stem, 0)
        cuts = [place for place, letter in enumerate(head) if letter == "_"]
        # VGI-Bench. The task must follow the model, or the 2 of sora_2 would be taken for an id.
        readings: list[tuple[str, int, str | None]] = [
            (head[cut + 1 :], seed, head[:cut]) for cut in cuts if _plain(head[cut + 1 :]).startswith(self._starts)
        ]
        if seeded:  # V-ReasonBench
            readings += [(head, seed, None), *((head[:cut], seed, head[cut + 1 :]) for cut in cuts)]
        yield from sorted(readings, key=lambda reading: -len(reading[0]))


def _plain(name: str) -> str:
    return normal_name(name).lower()

"""Which instances of a suite to take."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from trajprobe.probes.suites.instance import Entry, normal_name

_LEVEL_WORDS = {"1": "lv1", "2": "lv2", "3": "lv3", "easy": "lv1", "mid": "lv2", "medium": "lv2", "hard": "lv3"}


def choose_names(kind: str, wanted: Sequence[str], known: Iterable[str]) -> list[str]:
    """The known tasks or levels that were asked for, in their own order; all of them if none were."""
    names = list(dict.fromkeys(known))
    chosen: set[str] = set()
    for word in wanted:
        spellings = (normal_name(word).lower(), _LEVEL_WORDS.get(word.lower()) if kind == "level" else None)
        if not (found := [name for name in names if name.lower() in spellings]):
            raise ValueError(f"the suite has no {kind} {word!r}; it has {', '.join(names)}")
        chosen.update(found)
    return [name for name in names if name in chosen or not wanted]


def balanced(entries: Iterable[Entry], seed: int) -> list[Entry]:
    """A seeded order whose every beginning is spread evenly over tasks, over each task's levels, and over levels."""

    def lot(entry: Entry) -> bytes:
        return hashlib.sha256(f"{seed}/{entry.name}".encode()).digest()

    cells: dict[tuple[str, str], list[tuple[bytes, Entry]]] = defaultdict(list)
    for entry in sorted(entries, key=lot, reverse=True):
        cells[entry.task, entry.level].append((lot(entry), entry))
    order: list[Entry] = []
    tasks, levels, taken = Counter[str](), Counter[str](), Counter[tuple[str, str]]()
    while cells:
        cell = min(cells, key=lambda one: (tasks[one[0]], taken[one], levels[one[1]], cells[one][-1][0]))
        order.append(cells[cell].pop()[1])
        tasks[cell[0]] += 1
        levels[cell[1]] += 1
        taken[cell] += 1
        if not cells[cell]:
            del cells[cell]
    return order

"""A row's label, held against the columns that a run writes beside it."""

from functools import lru_cache
from typing import NamedTuple

from trajprobe.analysis.sheets import spelling
from trajprobe.probes.labels import Label, label_pair
from trajprobe.probes.records import Reading, State

COLUMNS = ("from_state", "to_state", "label_several_as_wrong")


class Verdict(NamedTuple):
    label: Label
    from_state: State | None
    to_state: State | None
    several_as_wrong: Label | None


@lru_cache(1024)
def verdict(label_cell: str, from_cell: str, to_cell: str, lenient_cell: str) -> tuple[Verdict, tuple[str, ...]]:
    """With the kinds of notice that it calls for. The label wins, since that is the cell that a person corrects."""
    label, before, after = spelling.label(label_cell), spelling.state(from_cell), spelling.state(to_cell)
    lenient = spelling.label(lenient_cell) if spelling.tidy(lenient_cell) else None
    overruled = bool(before and after and label not in _possible(before, after))
    if overruled or not (before and after):
        before = after = None
    if label != "unreadable":
        overruled, lenient = overruled or lenient not in (None, label), label
    elif overruled:
        lenient = None
    notices = ("overruled",) * overruled + ("unprimed",) * spelling.lacks_prime(label_cell)
    return Verdict(label, before, after, lenient), notices


def _possible(before: State, after: State) -> set[Label | None]:
    one, other = (Reading(state=state, answer=[], evidence=[]) for state in (before, after))
    return {label_pair(one, other, same=lambda *_: True), label_pair(one, other, same=lambda *_: False)}

"""Table 7, as plain values that the terminal, the files and the report all show."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from operator import attrgetter

from trajprobe.analysis.run import Run
from trajprobe.probes.labels import LABELS

HEADINGS = {
    "unreadable": "unreadable",
    "stable": "stable",
    "right_to_wrong": "right→wrong",
    "wrong_to_right": "wrong→right",
    "wrong_to_wrong": "wrong→wrong′",
}
_Z = 1.959964


@dataclass(frozen=True)
class Interval:
    """One row of Table 7. Percentages are of all its pairs, unreadable ones included; None if it has none."""

    from_step: int
    to_step: int
    n: int
    counts: dict[str, int]
    percent: dict[str, float | None]
    ci95: dict[str, tuple[float, float] | None]


def transitions(run: Run, column: str = "label") -> list[Interval]:
    rows, by_step = [], defaultdict(list)
    for pair in run.pair_rows:
        by_step[pair.from_step].append(pair)
    for before, after in run.intervals:
        pairs = by_step[before]
        found = Counter(map(attrgetter(column), pairs))
        n, counts = len(pairs), {str(label): found[label] for label in LABELS}
        # Seeds of one instance are not independent, so the bounds rest on the number of instances.
        instances = len({(pair.task, pair.instance) for pair in pairs})
        percent = {label: round(100 * count / n, 1) if n else None for label, count in counts.items()}
        bounds = {label: wilson(count / n, instances) if n else None for label, count in counts.items()}
        rows.append(Interval(before, after, n, counts, percent, bounds))
    return rows


def wilson(share: float, n: int) -> tuple[float, float]:
    """Wilson's 95% score interval, in percent. A share of zero still has an upper bound."""
    middle = share + _Z**2 / (2 * n)
    half = _Z * (share * (1 - share) / n + _Z**2 / (4 * n**2)) ** 0.5
    low, high = (round(100 * abs(middle + side) / (1 + _Z**2 / n), 1) for side in (-half, half))
    return low, high


def finding(run: Run) -> str:
    if not (pairs := run.pair_rows):
        return "No step pairs are labelled."
    corrected, wrong = sum(p.label == "wrong_to_right" for p in pairs), sum(p.from_state == "wrong" for p in pairs)
    return (
        f"The model corrected a wrong answer in {corrected} of {len(pairs)} step pairs "
        f"({corrected / len(pairs):.1%}); {wrong} pairs began with a wrong answer."
    )

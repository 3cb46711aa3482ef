"""Table 7, as plain values that the terminal, the files and the report all show."""

from dataclasses import dataclass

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
    rows = []
    for before, after in run.intervals:
        pairs = run.pairs[run.pairs.from_step == before]
        n, counts = len(pairs), {str(label): int((pairs[column] == label).sum()) for label in LABELS}
        # Seeds of one instance are not independent, so the bounds rest on the number of instances.
        instances = len(pairs.drop_duplicates(["task", "instance"]))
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
    if run.pairs.empty:
        return "No step pairs are labelled."
    corrected, wrong = (run.pairs.label == "wrong_to_right").sum(), (run.pairs.from_state == "wrong").sum()
    return (
        f"The model corrected a wrong answer in {corrected} of {len(run.pairs)} step pairs "
        f"({corrected / len(run.pairs):.1%}); {wrong} pairs began with a wrong answer."
    )

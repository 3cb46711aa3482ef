"""How far two raters of one run agree."""

from dataclasses import dataclass

import pandas as pd

from trajprobe.analysis.rows import SAMPLE
from trajprobe.analysis.run import Run


@dataclass(frozen=True)
class Agreement:
    """Over the `n` items that both raters have. `confusion[a][b]` counts the one's a that are the other's b.

    Cohen's kappa is None if both always give the same single answer, since chance then explains it all.
    """

    n: int
    agreed: int
    kappa: float | None
    confusion: dict[str, dict[str, int]]


def agreement(one: Run, other: Run) -> dict[str, Agreement]:
    """On snapshots' states, pairs' labels and final videos' strict success, where they have any in common."""
    if one.record.rater == other.record.rater:
        raise ValueError(f"both raters are {one.record.rater}; rate the run with a second one first")
    found = {
        "state": _on(one.readings, other.readings, [*SAMPLE, "step"], "state"),
        "label": _on(one.pairs, other.pairs, [*SAMPLE, "from_step"], "label"),
        "strict": _on(one.verdicts, other.verdicts, SAMPLE, "strict"),
    }
    if not any(found.values()):
        raise ValueError(f"{one.record.rater} and {other.record.rater} have rated no clip in common")
    return {name: value for name, value in found.items() if value}


def _on(one: pd.DataFrame, other: pd.DataFrame, keys: list[str], column: str) -> Agreement | None:
    sides = [frame.set_index(keys)[column].dropna().astype(str).str.lower() for frame in (one, other)]
    both = pd.concat(sides, axis=1, keys=["a", "b"], join="inner")
    if both.empty:
        return None
    names = sorted({*both.a, *both.b})
    table = pd.crosstab(both.a, both.b).reindex(index=names, columns=names, fill_value=0)
    n, agreed = len(both), int((both.a == both.b).sum())
    chance = float(table.sum(axis=0) @ table.sum(axis=1)) / n**2
    return Agreement(n, agreed, (agreed / n - chance) / (1 - chance) if chance < 1 else None, table.to_dict("index"))

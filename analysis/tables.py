"""Table 7 and the score summary, as plain values that the terminal, the files and the report all show."""

from dataclasses import dataclass

import pandas as pd

from trajprobe.analysis.run import Run
from trajprobe.probes.labels import LABELS

HEADINGS = {
    "unreadable": "unreadable",
    "stable": "stable",
    "right_to_wrong": "right→wrong",
    "wrong_to_right": "wrong→right",
    "wrong_to_wrong": "wrong→wrong′",
}
MINI_CAVEAT = "wan-mini is a toy model. These results show what it does, and tell nothing about Wan 2.2."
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


@dataclass(frozen=True)
class Scores:
    """Flat means over the scored samples, on 0-1. Final is a mean of products."""

    group: str
    n: int
    comp: float
    rub: float
    final: float
    strict: float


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


def score_summary(run: Run) -> list[Scores]:
    """Overall first, then each task if there are several."""
    scored = run.scores[run.scores.status == "ok"]
    tasks = list(scored.groupby("task")) if scored.task.nunique() > 1 else []
    return [_scores(group, part) for group, part in [("all", scored), *tasks] if len(part)]


def _scores(group: str, part: pd.DataFrame) -> Scores:
    strict = (part.comp == 1) & (part.rub == 1)
    return Scores(group, len(part), *(float(one.mean()) for one in (part.comp, part.rub, part.final, strict)))


def finding(run: Run) -> str:
    if run.pairs.empty:
        return "No step pairs are labelled."
    corrected, wrong = (run.pairs.label == "wrong_to_right").sum(), (run.pairs.from_state == "wrong").sum()
    return (
        f"The model corrected a wrong answer in {corrected} of {len(run.pairs)} step pairs "
        f"({corrected / len(run.pairs):.1%}); {wrong} pairs began with a wrong answer."
    )


def notices(run: Run) -> list[str]:
    """What a reader of the tables must know: what is missing from them, and what to do about it."""
    samples = {
        status: len(run.readings[run.readings.status == status].drop_duplicates(["task", "instance", "seed"]))
        for status in ("error", "pending", "unrated")
    }
    advice = {
        "error": "have errors, and their pairs and scores are left out. Run the same command again to retry.",
        "pending": "are not made yet. Run the command that began the run again to go on.",
        "unrated": "are decoded but not rated; their clips are in clips/. If they have rules, run `probe-trajectory "
        "rate RUN`. To rate mazes or pick-one tasks of your own, add --rules FILE (or a rules.json to each instance) "
        "and run the same command again; nothing is generated twice.",
    }
    found = [f"{count} of {len(run.scores)} samples {advice[status]}" for status, count in samples.items() if count]
    if run.record.settings.view == "noisy":
        found.append("These clips show the noisy latent, not the model's prediction.")
    return found + [MINI_CAVEAT] * (run.record.settings.model == "wan-mini")

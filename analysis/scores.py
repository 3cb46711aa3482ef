"""Means over the final videos' scores, overall and by group."""

from dataclasses import dataclass
from math import comb

import numpy as np

from trajprobe.analysis.rows import Row, grouped, having
from trajprobe.analysis.run import Run
from trajprobe.analysis.tables import wilson

HEADINGS = {
    "comp": "Comp.",
    "rub": "Rub.",
    "final": "Final",
    "strict": "Strict success",
    "last_frame": "Last frame",
    "outcome_and_process": "With process",
    "gap": "Gap",
}
_USUAL_K = (1, 2, 5, 10)


@dataclass(frozen=True)
class Scores:
    """Flat means over the `n` scored samples of `planned`, on 0-1. Final is a mean of products.

    A mean is None unless every scored sample has that measure.
    """

    group: str
    n: int
    planned: int
    comp: float | None
    rub: float | None
    final: float | None
    final_ci95: tuple[float, float] | None
    strict: float | None
    last_frame: float | None
    outcome_and_process: float | None
    gap: float | None


@dataclass(frozen=True)
class PassAt:
    """The chance that one of k seeds succeeds, over the instances that have all their seeds scored."""

    instances: int
    seeds: int
    chance: dict[int, float]

    def __str__(self) -> str:
        chances = ", ".join(f"pass@{k} {100 * chance:.1f}" for k, chance in self.chance.items())
        return f"Success over {self.seeds} seeds, on the {self.instances} instances that have them all: {chances}."


def score_summary(run: Run) -> list[Scores]:
    """Overall first, then each task if there are several."""
    tasks = _by(run.verdict_rows, "task")
    return _overall(run) + (tasks if len(tasks) > 1 else [])


def score_groups(run: Run) -> dict[str, list[Scores]]:
    """By each grouping that the suite has. A sample counts under each of its skills."""
    rows = run.verdict_rows
    levels, in_domains = len({row["level"] for row in rows}) > 1, [row for row in rows if "domain" in row]
    return {
        "domain": _by(in_domains, "domain"),
        "level": _by(rows, "level") if levels else [],
        "skill": _by([row | {"skill": skill} for row in rows for skill in row.get("skills", ())], "skill"),
        "domain_level": _by(in_domains, "domain", "level"),
        "task_level": _by(rows, "task", "level") if levels else [],
    }


def pass_at(run: Run) -> PassAt | None:
    """Of strict success, or of the verdict on stills, by the unbiased estimator. None with a single seed."""
    instances = [rows for _, rows in sorted(grouped(run.verdict_rows, "task", "instance").items())]
    seeds = max(map(len, instances), default=0)
    wins = [
        sum(bool(row.get("strict", row.get("last_frame"))) for row in rows)
        for rows in instances
        if len(having(rows, "ok")) == seeds
    ]
    if seeds < 2 or not wins:
        return None
    chance = {
        k: sum(1 - comb(seeds - won, k) / comb(seeds, k) for won in wins) / len(wins)
        for k in [*(k for k in _USUAL_K if k < seeds), seeds]
    }
    return PassAt(len(wins), seeds, chance)


def shown(rows: list[Scores]) -> tuple[list[str], list[list[str]]]:
    """Headings and cells, ×100, without the measures that no row has."""
    names = [name for name in HEADINGS if any(getattr(row, name) is not None for row in rows)]
    headings = ["Success"] if names == ["last_frame"] else [HEADINGS[name] for name in names]
    cells = [
        [
            row.group,
            str(row.n) if row.n == row.planned else f"{row.n}/{row.planned}",
            *("-" if (value := getattr(row, name)) is None else f"{100 * value:.1f}" for name in names),
        ]
        for row in rows
    ]
    return headings, cells


def score_remarks(run: Run) -> list[str]:
    """Sentences to go under the table."""
    remarks = []
    for whole in _overall(run):
        if whole.final_ci95:
            remarks.append("Final's 95% interval is {:.1f} to {:.1f}.".format(*(100 * end for end in whole.final_ci95)))
        measures = [name for name in ("final", "comp", "rub", "last_frame") if getattr(whole, name) is not None]
        if missing := len(having(run.verdict_rows, "missing")):
            name = "Success" if measures[0] == "last_frame" else HEADINGS[measures[0]]
            lowered = 100 * getattr(whole, measures[0]) * whole.n / (whole.n + missing)
            remarks.append(f"With the {missing} missing counted as 0, {name} is {lowered:.1f}.")
    return remarks + ([str(chances)] if (chances := pass_at(run)) else [])


def _overall(run: Run) -> list[Scores]:
    return _scored([("all", run.verdict_rows)])


def _by(rows: list[Row], *columns: str) -> list[Scores]:
    groups = sorted(grouped(rows, *columns).items())
    return _scored([(key if len(columns) == 1 else " ".join(key), part) for key, part in groups])


def _scored(groups: list[tuple[str, list[Row]]]) -> list[Scores]:
    return [_scores(name, part, len(rows)) for name, rows in groups if (part := having(rows, "ok"))]


def _mean(rows: list[Row], name: str) -> float | None:
    values = [row.get(name) for row in rows]
    return None if None in values else float(np.array(values, float).mean())


def _scores(group: str, part: list[Row], planned: int) -> Scores:
    comp, rub, final, strict, outcome, both = (_mean(part, name) for name in list(HEADINGS)[:-1])
    bounds = None
    if final is not None:  # no score on 0-1 varies more than a yes or no with the same mean
        low, high = wilson(final, len({(row["task"], row["instance"]) for row in part}))
        bounds = round(low / 100, 3), round(high / 100, 3)
    gap = None if outcome is None or both is None else outcome - both
    return Scores(group, len(part), planned, comp, rub, final, bounds, strict, outcome, both, gap)

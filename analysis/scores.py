"""Means over the final videos' scores, overall and by group."""

from collections import defaultdict
from dataclasses import dataclass
from math import comb
from typing import Any

from trajprobe.analysis.estimates import Estimate
from trajprobe.analysis.pooling import Pool
from trajprobe.analysis.tracks import OTHER, Case

HEADINGS = {
    "comp": "Comp.",
    "rub": "Rub.",
    "final": "Final",
    "strict": "Strict success",
    "last_frame": "Last frame",
    "outcome_and_process": "With process",
    "gap": "Gap",
}
MAIN = ("comp", "rub", "final", "strict")
_USUAL_K = (1, 2, 5, 10)


@dataclass(frozen=True)
class Scores:
    """Flat means over the `n` scored samples of `planned`. Final is a mean of products.

    `means` has only the measures that every scored sample has.
    """

    group: Pool
    n: int
    planned: int
    means: dict[str, Estimate]

    def summary(self) -> dict[str, Any]:
        """On 0-1."""
        found: dict[str, Any] = {"group": self.group.name, "n": self.n, "planned": self.planned}
        found |= {name: one.mean if (one := self.means.get(name)) else None for name in HEADINGS}
        for name in MAIN:
            ends = self.means[name].ci95 if name in self.means else None
            found[f"{name}_ci95"] = ends and [round(end / 100, 3) for end in ends]
        return found


@dataclass(frozen=True)
class PassAt:
    """The chance that one of k seeds succeeds, over the instances that have all their seeds scored."""

    instances: int
    seeds: int
    chance: dict[int, float]

    def __str__(self) -> str:
        chances = ", ".join(f"pass@{k} {100 * chance:.1f}" for k, chance in self.chance.items())
        return f"Success over {self.seeds} seeds, on the {self.instances} instances that have them all: {chances}."


def scores_of(groups: list[Pool]) -> list[Scores]:
    """Of those that have any."""
    return [found for group in groups if (found := _scores(group)).n]


def usual_groupings(pool: Pool) -> list[tuple[str, ...]]:
    """Those that tell these samples apart."""
    tasks = list({(track.member, track.task): track for track in pool.tracks}.values())
    levels, domains = len({track.level for track in pool.tracks}) > 1, any(one.domain != OTHER for one in tasks)
    useful = {
        ("run",): len(pool.members) > 1,
        ("model",): len(pool.models) > 1 and len(pool.models) != len(pool.members),
        ("task",): len({track.task for track in tasks}) > 1,
        ("domain",): domains or pool.on_vgi_bench,
        ("level",): levels,
        ("skill",): domains,
        ("domain", "level"): domains and levels,
        ("task", "level"): levels,
    }
    return [keys for keys, wanted in useful.items() if wanted]


def pass_at(pool: Pool) -> PassAt | None:
    """Of strict success, or of the verdict on stills, by the unbiased estimator. None with a single seed."""
    instances = defaultdict(list)
    for track in pool.tracks:
        instances[track.member, track.number].append(track.verdict)
    seeds = max(map(len, instances.values()), default=0)
    wins = [
        sum(bool(row.get("strict", row.get("last_frame"))) for row in rows)
        for rows in instances.values()
        if sum(row["status"] == "ok" for row in rows) == seeds
    ]
    if seeds < 2 or not wins:
        return None
    chance = {
        k: sum(1 - comb(seeds - won, k) / comb(seeds, k) for won in wins) / len(wins)
        for k in [*(k for k in _USUAL_K if k < seeds), seeds]
    }
    return PassAt(len(wins), seeds, chance)


def score_remarks(whole: Scores) -> list[str]:
    """Sentences to go under the table."""
    remarks = []
    missing = sum(track.verdict["status"] == "missing" for track in whole.group.tracks)
    measures = [name for name in ("final", "comp", "rub", "last_frame", "strict") if name in whole.means]
    if missing and measures:
        name = "Success" if measures[0] == "last_frame" else HEADINGS[measures[0]]
        lowered = 100 * whole.means[measures[0]].sums.sum() / (whole.n + missing)
        remarks.append(f"With the {missing} missing counted as 0, {name} is {lowered:.1f}.")
    return remarks + ([str(chances)] if (chances := pass_at(whole.group)) else [])


def _scores(group: Pool) -> Scores:
    group.check()
    tracks = [track for track in group.tracks if track.verdict["status"] == "ok"]
    rows, numbers = [track.verdict for track in tracks], [track.number for track in tracks]
    values: dict[str, list[Any]] = {name: [row.get(name) for row in rows] for name in HEADINGS}
    values = {name: column for name, column in values.items() if None not in column}
    if "outcome_and_process" in values:
        values["gap"] = [row["last_frame"] - row["outcome_and_process"] for row in rows]
    means = {
        name: Estimate.of(numbers, column, group.instances, counted=False, cases=lambda: map(Case, tracks))
        for name, column in values.items()
    }
    return Scores(group, len(rows), len(group.tracks), means)

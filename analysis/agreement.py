"""How far two raters agree: the rules, a VLM, a person or a label file."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from trajprobe.analysis.display import Line, Table
from trajprobe.analysis.markup import markdown
from trajprobe.analysis.notices import member_notices
from trajprobe.analysis.pooling import Pool, opened
from trajprobe.analysis.run import Run
from trajprobe.analysis.sheets import Sheet
from trajprobe.analysis.tracks import Member, Track

TITLES = {"state": "States of snapshots", "label": "Labels of pairs", "strict": "Strict success of final videos"}
_ITEMS = {"state": "states", "label": "pair labels", "strict": "final videos"}


class Disagreement(NamedTuple):
    """`steps` is one step, an interval such as 4→10, or final. `clips` are paths in the run folder."""

    on: str
    task: str
    instance: str
    seed: int
    steps: str
    first: str
    second: str
    clips: str

    def __str__(self) -> str:
        where = f"{self.task}/{self.instance}, seed {self.seed}".removeprefix("/")
        return f"{where}, {self.on} at {self.steps}: {self.first} against {self.second}"


@dataclass(frozen=True)
class Agreement:
    """Over the `n` items that both raters have. `confusion[a][b]` counts the first's a that are the second's b.

    Cohen's kappa is None if both always give the same single answer, since chance then explains it all.
    """

    n: int
    agreed: int
    kappa: float | None
    confusion: dict[str, dict[str, int]]

    def table(self, on: str) -> Table:
        kappa = "undefined" if self.kappa is None else f"{self.kappa:.2f}"
        title = f"{TITLES[on]}: {self.agreed} of {self.n} agree ({self.agreed / self.n:.1%}), kappa {kappa}"
        lines = [Line((answer,), [*map(str, counts.values())]) for answer, counts in self.confusion.items()]
        return Table(on, title, ("",), {answer: answer for answer in self.confusion}, lines)


@dataclass(frozen=True)
class Agreements:
    """`on` has state, label and strict, where the raters have any in common."""

    raters: tuple[str, str]
    on: dict[str, Agreement]
    disagreements: list[Disagreement]
    notices: list[str]

    @property
    def tables(self) -> list[Table]:
        return [one.table(name) for name, one in self.on.items()]

    @property
    def notes(self) -> list[str]:
        return ["Rows: {}. Columns: {}.".format(*self.raters), *self.notices]

    def _repr_markdown_(self) -> str:
        return markdown(self.tables, self.notes)


def agreement(run: str | Path, first: str | Path | None = None, second: str | Path | None = None) -> Agreements:
    """Between two raters of a run, each given by the start of its name or as a label file.

    The first is by default the rules, if they have rated the run. Any other that is left out is the rater whose
    results the run shows or, if that one is taken, its only other rater.
    """
    shown = _side(run, None)
    if first is None and isinstance(shown, Run) and any(name.startswith("rules/") for name in shown.raters):
        first = "rules/"
    sides = [_side(run, rater) if rater else shown for rater in (first, second)]
    if isinstance(shown, Run) and all(
        isinstance(side, Run) and side.record.rater == shown.record.rater for side in sides
    ):
        others = [name for name in shown.raters if name != shown.record.rater]
        if others and not (first and second):
            if len(others) > 1:
                raise ValueError(f"choose with --rater and --against among: {', '.join(shown.raters)}")
            sides[bool(not second)] = _side(run, others[0])
    one, other = (side.record.rater or "none" if isinstance(side, Run) else str(side.path) for side in sides)
    if one == other:
        raise ValueError(f"both raters are {one}; rate the run with a second one first")
    pool = Pool.of(sides, paired=True)
    fields = _shared_fields(pool)
    ours, twins = (_verdicts(pool, member, fields) for member in pool.members)
    counts: dict[str, Counter[tuple[str, str]]] = {name: Counter() for name in TITLES}
    disagreements = []
    for key, (track, verdict) in ours.items():
        if key not in twins:
            continue
        (on, steps, *_), (twin, theirs) = key, twins[key]
        if track.rows and twin.rows and track.rows.digests != twin.rows.digests:
            raise ValueError(f"the two raters saw different clips of {track}; to compare runs, use `compare`")
        counts[on][verdict, theirs] += 1
        if verdict != theirs:
            disagreements.append(_disagreement(track if track.rows else twin, on, steps, verdict, theirs))
    if not any(counts.values()):
        raise ValueError(f"{one} and {other} have rated no clip in common")
    alone = [
        f"{count} of {name}'s {_ITEMS[on]} have no counterpart, and are left out."
        for name, own, rest in ((one, ours, twins), (other, twins, ours))
        for on, count in Counter(key[0] for key in own if key not in rest).items()
        if counts[on]
    ]
    agreed = {on: _agreement(found) for on, found in counts.items() if found}
    return Agreements((one, other), agreed, disagreements, alone + member_notices(pool))


def _side(run: str | Path, rater: str | Path | None) -> Run | Sheet:
    if isinstance(rater, Path) or (rater and rater.lower().endswith((".csv", ".tsv", ".txt"))):
        return opened([rater])[0]
    if rater and Path(run).is_file():
        raise ValueError(f"{run} is a label file; give another with --against, or a run with --rater {run}")
    return opened([run], rater)[0]


def _agreement(counts: Counter[tuple[str, str]]) -> Agreement:
    names, n = sorted({name for both in counts for name in both}), counts.total()
    confusion = {row: {column: counts[row, column] for column in names} for row in names}
    agreed = sum(counts[name, name] for name in names)
    chance = sum(sum(confusion[name].values()) * sum(row[name] for row in confusion.values()) for name in names) / n**2
    return Agreement(n, agreed, (agreed / n - chance) / (1 - chance) if chance < 1 else None, confusion)


def _shared_fields(pool: Pool) -> list[str]:
    """Those by which samples are matched. A label file need not have all, and may call its one model anything."""
    several = any(len({track.model for track in pool.tracks if track.member is one}) > 1 for one in pool.members)
    return [name for name in pool.shared_columns if name != "model" or several]


def _verdicts(pool: Pool, member: Member, fields: list[str]) -> dict[tuple[Any, ...], tuple[Track, str]]:
    found: dict[tuple[Any, ...], tuple[Track, str]] = {}
    for track in (track for track in pool.tracks if track.member is member):
        who = [str(getattr(track, name)).casefold() for name in fields]
        for on, steps, verdict in _items(track):
            if found.setdefault((on, steps, *who), (track, verdict))[0] is not track:
                raise ValueError(
                    f"{member.name} has several samples named {track.instance}; "
                    "give the label file the columns model, task and seed"
                )
    return found


def _items(track: Track) -> Iterator[tuple[str, tuple[int, ...], str]]:
    yield from (("state", (step,), state) for step, state in track.states.items())
    yield from (("label", (pair.from_step, pair.to_step), str(pair.label)) for pair in track.pairs)
    if (strict := track.verdict.get("strict")) is not None:
        yield "strict", (), str(strict).lower()


def _disagreement(track: Track, on: str, steps: tuple[int, ...], *verdicts: str) -> Disagreement:
    rows = [track.readings.get(step, {}) for step in steps] or [track.verdict]
    clips = " ".join(row["clip"] for row in rows if "clip" in row)
    first, second = verdicts
    place = "→".join(map(str, steps)) or "final"
    return Disagreement(on, track.task, track.instance, track.seed, place, first, second, clips)

"""Samples from one or more runs or label files, and their groups."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise, product
from operator import attrgetter
from pathlib import Path

from trajprobe.analysis.estimates import Estimate
from trajprobe.analysis.run import Run, load_run
from trajprobe.analysis.sheets import Sheet, read_sheet
from trajprobe.analysis.tracks import OTHER, Case, Member, Steps, Track
from trajprobe.hooks.steps import StepChoice
from trajprobe.probes.collector import collector_paused
from trajprobe.probes.suites.vgi_tasks import VGI

GROUPINGS = ("run", "model", "task", "domain", "skill", "level")

# What must be the same for pairs to be counted together. None means that it is not known.
_FACTS: dict[str, Callable[[Member], object]] = {
    "probe steps": lambda one: _listed(one),
    "denoising steps": lambda one: one.settings and one.settings.final,
    "view": lambda one: one.settings and one.settings.view,
    "rater": lambda one: one.rater,
}


@dataclass(frozen=True, eq=False)
class Pool:
    """Samples that are counted together. `labels` says which group of a larger pool they are.

    Instances are numbered below `instances`, by task and name, so one that several runs share is one unit.
    The members of a `paired` pool are set against each other, so they may hold the same samples.
    They differ by design if they are the `parts` of one experiment.
    """

    members: list[Member] = field(repr=False)
    tracks: list[Track] = field(repr=False)
    instances: int = field(repr=False)
    mixed: bool = False
    paired: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    parts: bool = False

    @classmethod
    def of(cls, sources: Sequence[Run | Sheet], mixed: bool = False, paired: bool = False) -> Pool:
        names = _names(sources)
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{twice[0]} is given twice")
        members = list(map(Member, names, sources, strict=True))
        tracks = [track for member in members for track in member.tracks()]
        numbers: dict[tuple[str, str], int] = {}
        for track in tracks:
            track.number = numbers.setdefault((track.task, track.instance), len(numbers))
        return cls(members, tracks, len(numbers), mixed, paired)

    @property
    def name(self) -> str:
        return " ".join(self.labels.values()) if self.labels else "all"

    @cached_property
    def models(self) -> list[str]:
        named = [run.record.settings.model for run in self.runs] + [track.model for track in self.tracks]
        return list(dict.fromkeys(named))

    @property
    def runs(self) -> list[Run]:
        return [member.run for member in self.members if member.run]

    @property
    def on_vgi_bench(self) -> bool:
        return all(member.run and member.run.record.settings.suite == VGI for member in self.members)

    @cached_property
    def clash(self) -> str | None:
        """How the members differ, if in a way that changes what a label means."""
        found = []
        for name, fact in _FACTS.items():
            first = {value: one.name for one in reversed(self.members) if (value := fact(one)) is not None}
            if len(first) > 1:
                found.append(f"{name} ({'; '.join(f'{who}: {value}' for value, who in reversed(first.items()))})")
        return f"differ in {' and '.join(found)}" if found else None

    @cached_property
    def repeat(self) -> str | None:
        """A sample that two members hold, because it was copied or made again."""
        if len(self.members) < 2 or self.paired:
            return None
        name_of = attrgetter(*self.shared_columns)
        copies: dict[object, Track] = {}
        namesakes: dict[object, Track] = {}
        for track in sorted(self.tracks, key=lambda one: bool(one.rows)):
            twins = [(namesakes.get if track.rows else namesakes.setdefault)(name_of(track), track)]
            twins += [copies.setdefault(key, track)] if (key := track.identity) else []
            if first := next((one for one in twins if one.member is not track.member), None):
                hint = "" if "model" in self.shared_columns else " (no model column tells them apart)"
                return f"{first.run} and {track.run} both hold {track}{hint}"
        return None

    @cached_property
    def shared_columns(self) -> list[str]:
        """Those that name a sample in every member. A label file need not have them all."""
        return [name for name in ("model", "task", "instance", "seed") if all(one.gives(name) for one in self.members)]

    @property
    def countable(self) -> bool:
        return not self.repeat and (self.mixed or not self.clash)

    def check(self) -> None:
        if self.repeat and (self.mixed or not self.clash):
            raise ValueError(f"{self.repeat}, which would count twice; show them apart with --by run, or use `compare`")
        if not self.countable:
            raise ValueError(
                f"these runs {self.clash}. Choose common ones with --at or --rater, show the runs apart with "
                "--by run, or count them together all the same with --mixed"
            )

    @cached_property
    def intervals(self) -> list[Steps]:
        self.check()
        return sorted({interval for member in self.members for interval in member.intervals})

    @cached_property
    def steps(self) -> list[int]:
        self.check()
        return sorted({step for member in self.members for step in member.steps})

    @cached_property
    def has_states(self) -> bool:
        """A label file's states are used only if it has all, since the rest would be no fair sample."""
        return bool(self.intervals) and all(track.rows or track.states for track in self.tracks)

    def redrawn(self, model: str | None = None) -> int:
        """How many instances have one name but another first frame or prompt, in one model's runs or in all."""
        tracks = (track for track in self.tracks if model in (None, track.model))
        sources = {(one.number, one.rows.instance.source) for one in tracks if one.rows and one.rows.digests}
        return sum(count > 1 for count in Counter(number for number, _ in sources).values())

    def by(self, *keys: str) -> list[Pool]:
        """The groups, runs in the order given and the rest by name. A sample counts under each of its skills."""
        if unknown := [key for key in keys if key not in GROUPINGS]:
            raise ValueError(f"cannot group by {unknown[0]!r}; choose among {', '.join(GROUPINGS)}")
        keys, groups = tuple(dict.fromkeys(keys)), defaultdict(list)
        for track in self.tracks if keys else ():
            for values in product(*(track.skills if key == "skill" else [getattr(track, key)] for key in keys)):
                groups[values].append(track)
        order = [member.name for member in self.members]

        def place(values: tuple[str, ...]) -> list[object]:
            return [order.index(value) if key == "run" else value for key, value in zip(keys, values, strict=True)]

        return [
            self._part(groups[values], {key: value or OTHER for key, value in zip(keys, values, strict=True)})
            for values in sorted(groups, key=place)
        ]

    def sections(self, *keys: str) -> list[Pool]:
        """The whole, if it can be counted together, and then its groups."""
        if not (groups := self.by(*keys)) and "skill" in keys:
            raise ValueError("cannot group by skill: only VGI-Bench's and the built-in tasks have known skills")
        found = [self] * (self.countable or not groups) + groups
        for part in found:
            part.check()
        return found

    def estimate(self, items: Iterable[tuple[Case, float | None]], counted: bool = True) -> Estimate:
        """The share of yeses among these items, or else their values' mean. None is an unknown one."""
        self.check()
        cases, values = tuple(zip(*items, strict=True)) or ((), ())
        return Estimate.of(
            [case.track.number for case in cases],
            values,
            self.instances,
            counted=counted,
            cases=lambda: [case for case, value in zip(cases, values, strict=True) if value or not counted],
        )

    def _part(self, tracks: list[Track], labels: dict[str, str]) -> Pool:
        present = {track.member for track in tracks}
        members = [member for member in self.members if member in present]
        return replace(self, members=members, tracks=tracks, labels=self.labels | labels)


Source = str | Path | Run | Sheet
Poolable = Source | Pool | Sequence[Source]


@collector_paused()
def pool(*sources: Poolable, rater: str | None = None, at: StepChoice = None, mixed: bool = False) -> Pool:
    """Count runs or label files together. `rater` and `at` are `load_run`'s, for runs given by path.

    Ones that differ in their steps or raters can only be counted apart, `by("run")`, unless `mixed` allows it.
    """
    if len(sources) == 1 and isinstance(sources[0], Pool) and (rater, at, mixed) == (None, None, False):
        return sources[0]
    flat = [one for given in sources for one in (given if isinstance(given, list | tuple) else [given])]
    if not flat:
        raise ValueError("give at least one run folder or label file")
    return Pool.of(opened(flat, rater, at), mixed)


def opened(sources: Sequence[object], rater: str | None = None, at: StepChoice = None) -> list[Run | Sheet]:
    found: list[Run | Sheet] = []
    for source in sources:
        if isinstance(source, Run | Sheet):
            if rater or at is not None:
                raise ValueError(f"{source.path} is already loaded; give its path, or give rater and at to load_run")
            found.append(source)
        elif not isinstance(source, str | Path):
            raise TypeError(f"expected a run, or the path of a run folder or label file, not {type(source).__name__}")
        elif not (path := Path(source)).exists():
            raise ValueError(f"{path} does not exist; give a run folder or a label file")
        else:
            found.append(load_run(path, rater, at) if path.is_dir() else read_sheet(path))
    files = [one.path for one in found if isinstance(one, Sheet)]
    if files and (at is not None or (rater and len(files) == len(found))):
        raise ValueError(f"{files[0]} is a label file, and --rater and --at choose among a run folder's readings")
    return found


def _names(sources: Sequence[Run | Sheet]) -> list[str]:
    """As few of the paths' last parts as tell them apart. One run that comes twice is told by its raters."""
    paths = [one.path.resolve() for one in sources]
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    names = ["/".join(path.parts[-depth:]) for path in paths]
    return [
        f"{name} ({one.record.rater})" if names.count(name) > 1 and isinstance(one, Run) else name
        for name, one in zip(names, sources, strict=True)
    ]


def _listed(member: Member) -> str:
    if member.intervals == list(pairwise(member.steps)):
        return ", ".join(map(str, member.steps)) or "none"
    return ", ".join(f"{before}→{after}" for before, after in member.intervals)

"""A run's interventions: each branch beside its control, sample by sample."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from trajprobe.analysis.display import Line, Table
from trajprobe.analysis.estimates import Estimate
from trajprobe.analysis.lines import Line as LogLine
from trajprobe.analysis.pooling import Pool
from trajprobe.analysis.results import Tables
from trajprobe.analysis.rows import Row, SampleRows
from trajprobe.analysis.run import Run, load_beside, load_run, standing_lines
from trajprobe.analysis.tracks import Track
from trajprobe.probes.labels import same_answer
from trajprobe.probes.records import Branch, InstanceRecord, Sample, Settings, State
from trajprobe.probes.store import RunFolder, clip_place, vlm_key

HEADINGS = {name: name for name in ("changed", "recovery", "damage", "upset", "undone")} | {"gain": "net gain"}
OUTCOME_COLUMNS = [
    *["branch", "step", "frame", "noise", "plant", "task", "level", "instance", "seed"],
    *["before", "after", "final", "control", "changed", "upset", "clip", "control_clip"],
]


@dataclass(frozen=True)
class Outcome:
    """The states of one sample: `before` and `after` the edit, at the end, and at its control's end.

    `changed` is None if two wrong answers are not compared. It is `alike` its control if they were made the same way.
    `upset` is None unless the control's prediction is right in the step after the edit.
    """

    sample: Sample
    number: int
    before: State | None
    after: State | None
    final: State
    control: State
    changed: bool | None
    alike: bool
    upset: bool | None


@dataclass(frozen=True)
class Contrast:
    """One branch and its control, by one rater. `current` gives an instance as the branched run now has it."""

    branch: Branch
    run: Run
    control: Run
    pool: Pool
    current: Callable[[Sample], InstanceRecord | None]

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """Of the samples whose final video is read in both, by the rules and the rubric that now hold."""
        step, final, found = self.branch.step, self.run.record.settings.final, []
        controls = dict(zip(self.control.record.samples, self.control.sample_rows, strict=True))
        for sample, track in zip(self.run.record.samples, self._tracks, strict=True):
            rows, other = track.rows, controls.get(sample)
            if not (rows and other and self._judged_as_now(sample, rows, other)):
                continue
            if final in (states := rows.states) and final in other.states:
                ends, changed = (states[final], other.states[final]), self._changed(sample, rows, other)
                around = states.get(step), states.get(step + 1)
                alike = rows.digests.get(step) == other.digests.get(step) and self._made_alike(sample)
                upset = around[1] != "right" if around[1] and other.states.get(step + 1) == "right" else None
                found.append(Outcome(sample, track.number, *around, *ends, changed, alike, upset))
        return found

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        planted = bool(self.branch.plant)
        gain = self._share(lambda one: (one.final == "right") - (one.control == "right"))
        return {
            "changed": self._share(lambda one: one.changed),
            "recovery": self._share(lambda one: one.final == "right", lambda one: planted or one.control != "right"),
            "damage": self._share(lambda one: one.final != "right", lambda one: one.control == "right"),
            "upset": self._share(lambda one: one.upset, lambda one: one.upset is not None),
            "undone": self._share(lambda one: one.final == "right", lambda one: bool(one.upset)),
            "gain": replace(gain, counted=False, least=-1),
            "right": self._share(lambda one: one.final == "right"),
            "control_right": self._share(lambda one: one.control == "right"),
        }

    def summary(self) -> dict[str, Any]:
        shares = {
            name: {"percent": one.percent, "ci95": one.ci95, "count": one.count, "n": one.n}
            for name, one in self.estimates.items()
        }
        counts = {"n": len(self.outcomes), "changed": self.estimates["changed"].count}
        return {"name": self.branch.name, **self.branch.model_dump(), **counts, "shares": shares}

    def rows(self) -> Iterator[Row]:
        """Paths are relative to the run that was branched."""
        for one in self.outcomes:
            clip = clip_place(one.sample, self.run.record.settings.final)
            clips = {"clip": self.branch, "control_clip": self.branch.control}
            yield (
                {"branch": self.branch.name, **vars(self.branch), **vars(one.sample), **vars(one)}
                | {column: f"branches/{branch.name}/{clip}" for column, branch in clips.items()}
            )

    @property
    def _tracks(self) -> list[Track]:
        return [track for track in self.pool.tracks if track.member.source is self.run]

    @cached_property
    def _log(self) -> dict[str, LogLine]:
        return standing_lines(RunFolder(self.run.path))

    def _share(
        self, value: Callable[[Outcome], float | None], among: Callable[[Outcome], bool] = lambda _: True
    ) -> Estimate:
        chosen = list(filter(among, self.outcomes))
        return Estimate.of([one.number for one in chosen], [value(one) for one in chosen], self.pool.instances)

    def _changed(self, sample: Sample, rows: SampleRows, other: SampleRows) -> bool | None:
        """As for a step pair, all right answers are the same one, and so are all that cannot be made out."""
        final = self.run.record.settings.final
        digests, states = ([getattr(one, name)[final] for one in (rows, other)] for name in ("digests", "states"))
        if digests[0] == digests[1]:
            return False
        if states != ["wrong", "wrong"]:
            return states[0] != states[1]
        if rows.by_rules:
            return not same_answer(rows.reading(final), other.reading(final))
        line = self._log.get(vlm_key("pair", digests, sample, rows.instance, self.run.record.rater or ""))
        return not line.comparison.same if line and line.comparison else None

    def _judged_as_now(self, sample: Sample, *sides: SampleRows) -> bool:
        now = self.current(sample) or sides[0].instance
        return all(one.instance == now for one in sides)

    def _made_alike(self, sample: Sample) -> bool:
        records = (RunFolder(run.path).sample_record(sample) for run in (self.run, self.control))
        return len({repr((one.device, one.versions, one.fast_paths)) for one in records if one}) < 2


def contrasts(path: Path, rater: str | None = None, only: Iterable[Branch] | None = None) -> list[Contrast]:
    """By edit and then by step. Each branch has its last rater's results unless one is named, and its control too."""
    base = RunFolder(path)
    begun = {
        settings.branch: folder.record().rater
        for folder in base.branches()
        if isinstance(settings := folder.record().settings, Settings) and settings.branch
    }
    wanted = [one for one in (begun if only is None else only) if one != one.control and begun.get(one)]
    runs: dict[tuple[Branch, str | None], Run] = {}
    pairs = []
    for branch in sorted(wanted, key=lambda one: (one.plant or "", one.noise or 0, one.frame or 0, one.step)):
        run = runs[branch, rater] = load_run(base.branch(branch).root, rater)
        if (key := (branch.control, run.record.rater)) not in runs:
            runs[key] = _control(base.branch(branch.control), run)
        pairs.append((branch, run, runs[key]))
    pool = replace(Pool.of(list(runs.values()), paired=True), parts=True)
    current = cache(base.instance_record)
    return [Contrast(*pair, pool, current) for pair in pairs]


def _control(folder: RunFolder, branch: Run) -> Run:
    if not folder.exists():
        raise ValueError(f"the control {folder.root} is missing; run `intervene` with the same options again")
    return load_beside(folder, branch)


def interventions(run: str | Path | Run, rater: str | None = None) -> Tables:
    """Recovery and damage by step, for every intervention that has been made on a run."""
    return intervention_results(contrasts_in(run, rater))


def contrasts_in(run: str | Path | Run, rater: str | None = None) -> list[Contrast]:
    path = run.path if isinstance(run, Run) else Path(run)
    RunFolder(path).record()
    if not (found := contrasts(path, rater)):
        raise ValueError(f"{path} has no rated branches; make some with `probe-trajectory intervene RUN --step K`")
    return found


def intervention_results(found: list[Contrast]) -> Tables:
    usual = Tables.of(found[0].pool, intervention_tables(found))
    outcomes = [one for contrast in found for one in contrast.outcomes]
    summary = {
        "samples": len({one.sample for one in outcomes}),
        "changed": len({one.sample for one in outcomes if one.changed}),
        "branches": [contrast.summary() for contrast in found],
    } | {name: usual.summary()[name] for name in ("notes", "notices")}
    return replace(usual, _summary=summary.copy)


def series(found: list[Contrast]) -> dict[str, list[Contrast]]:
    """By what was done, each in the order of its steps."""
    groups: dict[str, list[Contrast]] = {}
    for one in found:
        groups.setdefault(one.branch.edit + f" in frame {one.branch.frame}" * bool(one.branch.frame), []).append(one)
    return groups


def intervention_tables(found: list[Contrast]) -> list[Table]:
    lines = [
        Line(
            (name, f"{one.branch.step}{' on' * bool(one.branch.frame)}"),
            [*map(one.estimates.get, HEADINGS)],
            one.branch.name,
        )
        for name, group in series(found).items()
        for one in group
    ]
    title = "Interventions, % (count/n)"
    return [Table("interventions", title, ("Edit", "After step"), HEADINGS, lines, _notes(found), True)] * bool(found)


def _notes(found: list[Contrast]) -> list[str]:
    outcomes, planted = [one for each in found for one in each.outcomes], {bool(one.branch.plant) for one in found}
    recovery = {False: "with noise, of those whose control does not", True: "with a planted answer, of all samples"}
    notes = [
        "Changed: the final answer differs from the control's. Recovery: the share that ends right; "
        f"{'; '.join(recovery[kind] for kind in sorted(planted))}. Damage: of those whose control ends right, the "
        "share that does not. Upset: the same for the step after the edit. Undone: of the upset, the share that ends "
        "right. Net gain: the share that ends right, minus the controls'."
    ]
    if lacking := sum(len(one.run.record.samples) for one in found) - len(outcomes):
        notes.append(
            f"{lacking} branches of samples are left out, since they or their controls are not read yet, or not by the "
            "run's present rules and rubrics. Run the commands that made them again."
        )
    if unknown := sum(one.changed is None for one in outcomes):
        notes.append(f"{unknown} wrong answers are not compared with their controls', so the changed are too few.")
    if unlike := sum(not one.alike for one in outcomes):
        notes.append(
            f"{unlike} branches of samples were made with other hardware, libraries or fast paths than their controls, "
            "so rounding alone may have changed them."
        )
    if len(raters := {one.run.record.rater for one in found}) > 1:
        notes.append(f"The branches have different raters: {', '.join(sorted(map(str, raters)))}.")
    return notes

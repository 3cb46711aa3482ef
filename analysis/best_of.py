"""Best-of-N over a run's seeds: plain, and pruned by the readings of an early step, with what each costs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import mean, median

from trajprobe.analysis.display import Line, Table
from trajprobe.analysis.estimates import Estimate
from trajprobe.analysis.pooling import Pool
from trajprobe.analysis.results import Tables
from trajprobe.analysis.rows import SampleRows
from trajprobe.analysis.run import Run, load_beside, load_run
from trajprobe.probes.records import Sample, Settings
from trajprobe.probes.store import RunFolder

# Models seldom correct a wrong answer, so one that cannot be made out yet is the better bet.
PROMISE = ("right", "several", "unreadable", "wrong")
HEADINGS = {"compute": "compute, %", "success": "success", "gain": "minus plain best-of-N"}

Seeds = dict[Sample, SampleRows]


def by_instance(run: Run, samples: Iterable[Sample] | None = None) -> list[Seeds]:
    """Each instance's samples, in the order of their seeds."""
    rows, groups = dict(zip(run.record.samples, run.sample_rows, strict=True)), dict[tuple[str, str], Seeds]()
    for sample in sorted(rows if samples is None else samples, key=lambda one: one.seed):
        groups.setdefault((sample.task, sample.instance), {})[sample] = rows[sample]
    return list(groups.values())


def ranked(seeds: Seeds, step: int) -> list[Sample]:
    """The most promising first: by state, then by the rules' Final, then by seed. Empty unless all are read."""

    def doubt(sample: Sample) -> tuple[int, float]:
        reading = seeds[sample].reading(step)
        return PROMISE.index(reading.state), -reading.scores()["final"]

    return sorted(seeds, key=doubt) if all(step in rows.states for rows in seeds.values()) else []


@dataclass(frozen=True)
class Costs:
    """Median seconds, of a call's start, a step, and decoding and reading a clip. Unless `timed`, only steps count."""

    start: float = 0
    step: float = 1
    decoding: float = 0
    rating: float = 0
    timed: bool = False

    @classmethod
    def of(cls, runs: list[Run]) -> Costs:
        places = [(RunFolder(run.path), run.record.samples) for run in runs]
        calls = [one for folder, samples in places for one in map(folder.sample_record, samples) if one]
        lines = [line for run in runs for rows in run.sample_rows for line in rows.lines.values()]
        kinds = (
            [one.start for one in calls],
            [one.seconds for one in calls],
            [one.seconds for folder, samples in places for one in map(folder.clips_record, samples) if one],
            [line.seconds for line in lines if line and line.reading],
        )
        if not all(known := [[seconds for seconds in kind if seconds is not None] for kind in kinds]):
            return cls()
        start, step, decoding, rating = map(median, known)
        return cls(start, step, decoding, rating, True)

    def stretch(self, steps: int) -> float:
        """A call of so many steps, and a look at the result."""
        return self.start + steps * self.step + self.decoding + self.rating


@dataclass(frozen=True)
class Policy:
    """`finished` seeds of each instance are taken to the end, or None for as many as it takes to find a right one.

    The result is not known for so many instances as are `open`.
    """

    step: int | None
    finished: int | None
    compute: float
    success: Estimate
    open: int


@dataclass(frozen=True)
class BestOf:
    """`ends` has the final videos: the run itself, or the finished part of a pruned one."""

    run: Run
    ends: Run

    @classmethod
    def of(cls, run: Run) -> BestOf | None:
        """None unless it is a plain or pruned study with several seeds."""
        settings, finished = run.record.settings, RunFolder(run.path).finished
        if not isinstance(settings, Settings) or settings.branch or settings.pruned_at or settings.ensemble:
            return None
        if settings.view != "x0" or (settings.stop_after and not finished.exists()):
            return None
        found = cls(run, load_beside(finished, run) if settings.stop_after else run)
        return found if found.count > 1 and found.instances else None

    @property
    def runs(self) -> list[Run]:
        return [self.run, *[self.ends] * (self.ends is not self.run)]

    @cached_property
    def count(self) -> int:
        return len({sample.seed for sample in self.run.record.samples})

    @cached_property
    def steps(self) -> list[int]:
        settings = self.run.record.settings
        return [step for step in settings.at if step < settings.final] if self.ends is self.run else settings.at[-1:]

    @cached_property
    def instances(self) -> list[Seeds]:
        """Those with every seed, read at every step at which they could be pruned."""
        return [
            seeds
            for seeds in by_instance(self.run)
            if len(seeds) == self.count and all({*self.steps} <= {*rows.states} for rows in seeds.values())
        ]

    @cached_property
    def costs(self) -> Costs:
        return Costs.of(self.runs)

    @cached_property
    def right(self) -> dict[Sample, bool | None]:
        """For each sample that was to be finished."""
        final, rows = self.run.record.settings.final, zip(self.ends.record.samples, self.ends.sample_rows, strict=True)
        return {sample: (state := one.states.get(final)) and state == "right" for sample, one in rows}

    @cached_property
    def plain(self) -> Policy:
        return self._policy(None, self.count, self.count * self._whole, list(map(list, self.instances)))

    @cached_property
    def policies(self) -> list[Policy]:
        """Those for which the run has finished the seeds, and plain best-of-N."""
        return [*self._plain_ones(), *(policy for step in self.steps for policy in self._pruned(step))]

    @property
    def _whole(self) -> float:
        return self.costs.stretch(self.run.record.settings.final)

    def _plain_ones(self) -> Iterator[Policy]:
        orders = list(map(list, self.instances))
        if known := all(sample in self.right for order in orders for sample in order):
            for count in _doubling(self.count):
                yield self._policy(None, count, count * self._whole, [order[:count] for order in orders])
        yield self.plain
        if known:
            tried = mean(next((n for n, one in enumerate(order, 1) if self.right[one]), self.count) for order in orders)
            yield self._policy(None, None, tried * self._whole, orders)

    def _pruned(self, step: int) -> Iterator[Policy]:
        orders, costs = [ranked(seeds, step) for seeds in self.instances], self.costs
        begun, rest = self.count * costs.stretch(step), costs.stretch(self.run.record.settings.final - step)
        reach = [next((n for n, one in enumerate(order) if one not in self.right), self.count) for order in orders]
        most = min(filter(None, reach), default=0)
        for keep in _doubling(most) + [most] * (0 < most < self.count):
            yield self._policy(step, keep, begun + keep * rest, [order[:keep] for order in orders])

    def _policy(self, step: int | None, finished: int | None, seconds: float, chosen: list[list[Sample]]) -> Policy:
        found = [_any(map(self.right.get, samples)) for samples in chosen]
        success = Estimate.of(range(len(found)), found, len(found))
        return Policy(step, finished, 100 * seconds / (self.count * self._whole), success, found.count(None))

    def table(self) -> Table:
        lines = [
            Line(
                (f"pruned at step {one.step}" if one.step else "plain", str(one.finished or "until right")),
                [one.compute, one.success, self._gain(one)],
                f"{one.step or 'plain'} {one.finished or 'until_right'}",
            )
            for one in self.policies
        ]
        title = f"Best of {self.count} seeds on {len(self.instances)} instances, % (count)"
        return Table("best_of", title, ("Policy", "Seeds finished"), HEADINGS, lines, self._notes())

    def _gain(self, policy: Policy) -> Estimate | None:
        """It can only lose, since it finishes some of the same seeds."""
        if policy.finished in (None, self.count) or self.plain.open or policy.open:
            return None
        return replace(self.plain.success.paired(policy.success)[2], most=0)

    def _notes(self) -> list[str]:
        costs, total = self.costs, len(by_instance(self.run))
        notes = [
            "Success: a finished seed ends right. Compute is of plain best-of-N's, "
            + (
                f"at this run's median times: {costs.start:.3g} s to start a call, {costs.step:.3g} s a step, "
                f"{costs.decoding:.3g} s to decode a clip and {costs.rating:.3g} s to read it."
                if costs.timed
                else "in denoising steps alone, since this run has not timed its decoding and rating."
            )
        ]
        if waiting := max((one.open for one in self.policies if one is not self.plain), default=0):
            notes.append(
                f"Up to {waiting} instances count as failures only because their chosen seeds are not finished or not "
                "read. Run the study's command again, with this rater."
            )
        if self.plain.open:
            notes.append(
                f"{self.plain.open} instances have no right seed so far, and seeds that are not finished or not read. "
                "They count as failures, and the intervals allow for either result: plain best-of-N may be higher."
            )
        if left := total - len(self.instances):
            notes.append(f"{left} instances are left out, since not all their seeds are read.")
        return notes


def best_of(run: str | Path | Run, rater: str | None = None) -> Tables:
    """Success against compute, for plain best-of-N and for finishing only the seeds that look best at an early step."""
    found = found_in(run, rater)
    return Tables.of(replace(Pool.of(found.runs, paired=True), parts=True), [found.table()])


def found_in(run: str | Path | Run, rater: str | None = None) -> BestOf:
    run = run if isinstance(run, Run) else load_run(run, rater)
    if not (found := BestOf.of(run)):
        raise ValueError(
            f"{run.path} has no instance with several rated seeds; make a plain study with --seeds 0-7, pruned or not"
        )
    return found


def _doubling(below: int) -> list[int]:
    return [2**power for power in range(below.bit_length()) if 2**power < below]


def _any(values: Iterable[bool | None]) -> bool | None:
    found = set(values)
    return True in found or (None if None in found else False)

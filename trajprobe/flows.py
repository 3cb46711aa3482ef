"""The order of work in each command that rates: check, say what will happen, do it, and report."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Self

from trajprobe.options import Group
from trajprobe.output import finish
from trajprobe.probes.crew import present, sole_rater
from trajprobe.probes.files import is_full_disk
from trajprobe.probes.outside.intake import Intake
from trajprobe.probes.progress import plain_console
from trajprobe.probes.rate import rate_with
from trajprobe.probes.rater_registry import PLUGIN
from trajprobe.probes.records import OutsideSettings, Settings
from trajprobe.probes.rules import RATER
from trajprobe.probes.store import RunFolder
from trajprobe.probes.study import joined
from trajprobe.probes.vlm.job import Job
from trajprobe.probes.vlm.options import RaterChoice
from trajprobe.probes.vlm.rater import Ending, VlmRater

SHOWN_ERRORS = 5
GO_ON = "Nothing finished is lost; run the command again to go on."


class Flow:
    """Only the rater that this command names is used: one that is stored in the run never gets a call unasked."""

    def __init__(self, root: Path, rating: Group, dry_run: bool) -> None:
        run, choice = RunFolder(root), RaterChoice(**rating)
        self.run, self._dry_run, self._console = run, dry_run, plain_console(stderr=True)
        record = run.record() if choice.rater is None and run.exists() else None
        if record and (record.vlm or (record.rater or "").startswith(PLUGIN)):
            raise ValueError(
                f"{run.root} shows the results of {record.rater}; name it with --rater as before, or give --rater rules"
            )
        self._by_rules, self._outside = choice.by_rules, choice.outside
        self._vlm = None if self._by_rules or self._outside else VlmRater(run, choice, self._console)
        self._rater = self._vlm.settings.name if self._vlm else str(self._outside or RATER)

    def beside(self, root: Path) -> Self:
        """For another run, with the same rater and what is left of its budget."""
        other = copy(self)
        other.run = RunFolder(root)
        other._vlm = self._vlm and self._vlm.beside(other.run)
        return other

    def take_in(self, intake: Intake) -> None:
        run, vlm, settings, found = self.run, self._vlm, intake.settings, intake.found
        intake.check(run)
        if not vlm and settings.holds == "stills":
            raise ValueError("these are still images, which only a VLM can judge; name one with --rater")
        if self._by_rules and settings.holds == "videos" and not any(one.instance.rules for one in found.values()):
            raise ValueError("these instances have no rules; name a VLM with --rater, or give --rules FILE")
        tasks = {sample.task for sample in found}
        self._console.print(
            f"{'Found':8} {settings.holds} of {settings.model} for {len(found)} of {len(intake.samples)} samples, in "
            + (f"the task {tasks.pop()}" if len(tasks) == 1 else f"{len(tasks)} tasks")
            + (f", at steps {', '.join(map(str, settings.at))}" if settings.at else "")
            + (f"; {len(intake.strays)} more fit no instance, such as {intake.strays[0]}" if intake.strays else "")
        )
        if vlm:
            self._announce(vlm)
        if self._dry_run:
            if vlm:
                self._count(vlm, settings, [Job.of(sample, one.instance, one.clips) for sample, one in found.items()])
            return
        with self.resumable(), joined(run, settings), sole_rater(run, None):
            self._adopt(intake)
            self._rate()

    def rate(self) -> None:
        run, vlm = self.run, self._vlm
        settings = run.record().settings  # refuses a stray path before anything is written there
        if vlm:
            self._announce(vlm)
        if not self._dry_run:
            with self.resumable(), present(run, "command"), sole_rater(run, None):
                self._rate()
        elif vlm:
            self._count(vlm, settings, list(vlm.stored_jobs().values()))
        else:
            self._console.print(
                f"{self._outside} is no VLM: there are no calls to count." if self._outside else "Rules make no calls."
            )

    def _rate(self) -> None:
        """The caller is the run's sole rater."""
        finish(self.run.root, self._read())

    def _read(self) -> Ending:
        """Rate what is not rated yet, and write no results."""
        if self._vlm:
            return self._vlm.rate()
        rate_with(self.run, self._console, self._outside)
        return Ending()

    @contextmanager
    def resumable(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt, SystemExit:
            self._console.print(f"Stopped. {GO_ON}")
            raise
        except OSError as error:
            if not is_full_disk(error):
                raise
            raise ValueError(f"cannot write to {self.run.root}: {error.strerror}. Make room. {GO_ON}") from error

    def _adopt(self, intake: Intake) -> None:
        if changed := intake.adopt(self.run):
            self._console.print(f"The files of {changed} samples have changed, and replace the run's copies.")

    def _announce(self, vlm: VlmRater) -> None:
        self._console.print(f"{'Rater':8} {vlm}")

    def _count(self, vlm: VlmRater, settings: Settings | OutsideSettings, jobs: list[Job]) -> None:
        found = vlm.estimate(settings, jobs)
        self._console.print(f"{'Calls':8} {found}")
        if found.errors:
            raise ValueError(f"{len(found.errors)} files cannot be rated: {'; '.join(found.errors[:SHOWN_ERRORS])}")

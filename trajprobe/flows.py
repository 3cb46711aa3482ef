"""The order of work in each command that rates: check, say what will happen, do it, and report."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from trajprobe.models.fast.choice import Speed
from trajprobe.output import finish
from trajprobe.probes.outside.intake import Intake
from trajprobe.probes.plan import Plan
from trajprobe.probes.progress import plain_console
from trajprobe.probes.rate import rate_by_rules
from trajprobe.probes.records import OutsideSettings, Settings
from trajprobe.probes.store import RunFolder
from trajprobe.probes.study import check_study, pending_samples, run_study
from trajprobe.probes.vlm.estimate import UnmadeJob
from trajprobe.probes.vlm.job import Job
from trajprobe.probes.vlm.options import RaterChoice
from trajprobe.probes.vlm.rater import Ending, VlmRater

if TYPE_CHECKING:
    from trajprobe.models.resources import Offload

SHOWN_ERRORS = 5


class Flow:
    """Only the rater that this command names is used: one that is stored in the run never gets a call unasked."""

    def __init__(self, run: RunFolder, choice: RaterChoice, *, dry_run: bool) -> None:
        self.run, self._dry_run, self._console = run, dry_run, plain_console(stderr=True)
        if choice.rater is None and run.exists() and (record := run.record()).vlm:
            raise ValueError(
                f"{run.root} shows the results of {record.rater}; name it with --rater as before, or give --rater rules"
            )
        self._vlm = None if choice.by_rules else VlmRater(run, choice, self._console)

    def study(self, plan: Plan, device: str | None, offload: "Offload | None", speed: Speed) -> None:
        run, vlm, settings = self.run, self._vlm, plan.settings
        checked = check_study(run, plan, device, offload, speed, self._console)
        if checked is None:
            self._console.print(f"{run.root} already holds all {len(plan.samples)} samples.")
        if vlm:
            jobs = [UnmadeJob.planned(plan, sample) for sample in pending_samples(run, plan)]
            if self._dry_run:
                return self._count(vlm, settings, [*jobs, *self._as_planned(vlm, plan)])
            self._announce(vlm)
            if jobs:
                found = vlm.estimate(settings, jobs)
                self._console.print(f"{'Calls':8} {found}")
                vlm.check(found.most.most_images)
        if not self._dry_run:
            self._rate_after(lambda: run_study(run, plan, checked, self._console, by_rules=vlm is None))

    def take_in(self, intake: Intake) -> None:
        run, vlm, settings, found = self.run, self._vlm, intake.settings, intake.found
        intake.check(run)
        if not vlm and settings.holds == "stills":
            raise ValueError("these are still images, which only a VLM can judge; name one with --rater")
        if not vlm and settings.holds == "videos" and not any(one.instance.rules for one in found.values()):
            raise ValueError("these instances have no rules; name a VLM with --rater, or give --rules FILE")
        tasks = {sample.task for sample in found}
        self._console.print(
            f"{'Found':8} {settings.holds} of {settings.model} for {len(found)} of {len(intake.samples)} samples, in "
            + (f"the task {tasks.pop()}" if len(tasks) == 1 else f"{len(tasks)} tasks")
            + (f", at steps {', '.join(map(str, settings.at))}" if settings.at else "")
            + (f"; {len(intake.strays)} more fit no instance, such as {intake.strays[0]}" if intake.strays else "")
        )
        if self._dry_run:
            if vlm:
                self._count(vlm, settings, [Job.of(sample, one.instance, one.clips) for sample, one in found.items()])
            return
        if vlm:
            self._announce(vlm)
        self._rate_after(lambda: self._adopt(intake))

    def rate(self) -> None:
        run, vlm = self.run, self._vlm
        settings = run.record().settings  # refuses a stray path before anything is written there
        if not self._dry_run:
            if vlm:
                self._announce(vlm)
            self._rate_after(lambda: None)
        elif vlm:
            self._count(vlm, settings, list(vlm.stored_jobs().values()))
        else:
            self._console.print("Rules make no calls.")

    def _rate_after(self, fill: Callable[[], None]) -> None:
        """Fill the run and rate it under one lock, then report."""
        with self.run.lock("rating").acquire(timeout=0):
            fill()
            if self._vlm:
                ending = self._vlm.rate()
            else:
                rate_by_rules(self.run, self._console)
                ending = Ending()
        finish(self.run.root, ending, self._console)

    def _adopt(self, intake: Intake) -> None:
        if changed := intake.adopt(self.run):
            self._console.print(f"The files of {changed} samples have changed, and replace the run's copies.")

    def _as_planned(self, vlm: VlmRater, plan: Plan) -> list[Job]:
        """The run's jobs, with any rubric or reference that this command would change."""
        jobs = vlm.stored_jobs()
        for sample in jobs.keys() & plan.samples.keys():
            job, instance = jobs[sample], plan.samples[sample]
            reference = (
                job.reference
                if instance.criteria.reference == job.instance.criteria.reference
                else instance.final_frame
            )
            jobs[sample] = replace(job, instance=instance.record(job.instance.box), reference=reference)
        return list(jobs.values())

    def _announce(self, vlm: VlmRater) -> None:
        self._console.print(f"{'Rater':8} {vlm}")

    def _count(self, vlm: VlmRater, settings: Settings | OutsideSettings, jobs: list[Job]) -> None:
        self._announce(vlm)
        found = vlm.estimate(settings, jobs)
        self._console.print(f"{'Calls':8} {found}")
        if found.errors:
            raise ValueError(f"{len(found.errors)} files cannot be rated: {'; '.join(found.errors[:SHOWN_ERRORS])}")

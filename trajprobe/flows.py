"""The order of work in each command that rates: check, say what will happen, do it, and report."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import typer

from trajprobe.output import finish, finish_capture
from trajprobe.probes.crew import present, sole_rater
from trajprobe.probes.decoding import Decoding
from trajprobe.probes.files import is_full_disk
from trajprobe.probes.latents import drop_latents, droppable
from trajprobe.probes.launch.engine import Engine, watch
from trajprobe.probes.outside.intake import Intake
from trajprobe.probes.plan import Plan
from trajprobe.probes.preflight import preflight, size_text
from trajprobe.probes.progress import plain_console
from trajprobe.probes.rate import rate_by_rules
from trajprobe.probes.records import OutsideSettings, Settings
from trajprobe.probes.share import Setup, Share
from trajprobe.probes.store import RunFolder
from trajprobe.probes.study import check_study, enter_study, joined
from trajprobe.probes.todo import Todo
from trajprobe.probes.vlm.estimate import UnmadeJob
from trajprobe.probes.vlm.job import Job
from trajprobe.probes.vlm.options import RaterChoice
from trajprobe.probes.vlm.rater import Ending, VlmRater

SHOWN_ERRORS = 5
WORTH_DROPPING = 1e8  # bytes


class Flow:
    """Only the rater that this command names is used: one that is stored in the run never gets a call unasked."""

    def __init__(self, run: RunFolder, choice: RaterChoice, *, dry_run: bool) -> None:
        self.run, self._dry_run, self._console = run, dry_run, plain_console(stderr=True)
        if choice.rater is None and run.exists() and (record := run.record()).vlm:
            raise ValueError(
                f"{run.root} shows the results of {record.rater}; name it with --rater as before, or give --rater rules"
            )
        self._vlm = None if choice.by_rules else VlmRater(run, choice, self._console)

    def study(self, plan: Plan, setup: Setup, engine: Engine, *, decode: bool) -> None:
        run, vlm, say = self.run, self._vlm if decode and engine.leads else None, self._console.print
        plan, settings = check_study(run, plan), plan.settings
        if engine.leads and not setup.keep_latents:
            self._drop_latents()  # first, since it may be what makes room
        todo = Todo.among(run, plan.samples, decode=decode)
        share = Share(run.root, plan, replace(setup, by_rules=self._vlm is None), todo)
        machine = engine.check(share) if todo else {}
        if not engine.leads:
            return self._help(share, engine)
        for heading, text in preflight(share, machine).items() if todo else ():
            say(f"{heading:8} {text}")
        if not todo:
            say(
                f"{run.root} already holds all {len(plan.samples)} samples"
                + " that can be made" * bool(plan.faults)
                + "."
            )
        if faults := list(dict.fromkeys(plan.faults.values())):
            say(f"{len(plan.faults)} samples cannot be made, and count as errors: {'; '.join(faults[:SHOWN_ERRORS])}")
        if vlm:
            jobs = [UnmadeJob.planned(plan, sample) for sample in todo.missing]
            if self._dry_run:
                self._count(vlm, settings, [*jobs, *self._as_planned(vlm, plan)])
            else:
                self._announce(vlm)
                if jobs:
                    found = vlm.estimate(settings, jobs)
                    say(f"{'Calls':8} {found}")
                    vlm.check(found.most.most_images)
        if self._dry_run:
            raise typer.Exit(bool(faults))
        with self._resumable(), joined(run, settings):
            enter_study(run, plan)
            if todo:
                engine.make(share, self._console)
            self._conclude(todo, setup)

    def decode(self, weights: Path | None, setup: Setup) -> None:
        run, record = self.run, self.run.record()
        if not isinstance(settings := record.settings, Settings):
            raise ValueError(f"{run.root} holds files that were made elsewhere, and no latents")
        if not setup.keep_latents:
            self._drop_latents()
        todo = Todo.among(run, [sample for sample in record.samples if run.latents(sample).exists()])
        job = (
            Decoding.checked(run, settings, weights, replace(setup, by_rules=self._vlm is None), todo) if todo else None
        )
        self._console.print(str(job) if job else f"{run.root} has no latents that are not decoded.")
        if self._dry_run:
            return
        if self._vlm:
            self._announce(self._vlm)
        with self._resumable(), present(run, "command"):
            if job:
                job.make(self._console)
                watch(run, todo, self._console)
            self._conclude(todo, setup)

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
        with self._resumable(), joined(run, settings), sole_rater(run, None):
            self._adopt(intake)
            self._rate()

    def rate(self) -> None:
        run, vlm = self.run, self._vlm
        settings = run.record().settings  # refuses a stray path before anything is written there
        if not self._dry_run:
            if vlm:
                self._announce(vlm)
            with self._resumable(), present(run, "command"), sole_rater(run, None):
                self._rate()
        elif vlm:
            self._count(vlm, settings, list(vlm.stored_jobs().values()))
        else:
            self._console.print("Rules make no calls.")

    def _help(self, share: Share, engine: Engine) -> None:
        """The part of a launcher's other processes. The first waits for them as it does for workers."""
        if share.todo and not self._dry_run:
            with joined(self.run, share.plan.settings, "worker"):
                enter_study(self.run, share.plan)
                engine.make(share, self._console)

    def _conclude(self, todo: Todo, setup: Setup) -> None:
        """Once the workers have ended. Whatever they have made is rated and reported, even if that is not all."""
        run, say = self.run, self._console.print
        left = todo.still_open(run)
        if todo.decode and (run.has_samples() or len(left) < len(todo)):
            with sole_rater(run, lambda: say(f"Waiting for another command, which is rating {run.root}.")):
                self._rate()
        elif not todo.decode:
            finish_capture(run.root)
        if left:
            raise ValueError(
                f"the workers ended with {len(left)} of {len(todo)} samples not made. "
                "Nothing finished is lost; run the command again to go on."
            )
        kept = sum(droppable(run, run.record().samples).values()) if todo and setup.keep_latents else 0
        if kept >= WORTH_DROPPING:
            say(f"The latents take {size_text(kept)}. `probe-trajectory decode RUN --drop-latents` deletes them.")

    def _rate(self) -> None:
        """The caller is the run's sole rater."""
        if self._vlm:
            ending = self._vlm.rate()
        else:
            rate_by_rules(self.run, self._console)
            ending = Ending()
        finish(self.run.root, ending, self._console)

    def _drop_latents(self) -> None:
        run, dropped = self.run, []
        for sample, size in droppable(run, run.record().samples if run.exists() else []).items():
            try:
                if not self._dry_run:
                    drop_latents(run, sample)
                dropped.append(size)
            except ValueError as error:
                self._console.print(f"The latents of {sample.path} are kept: {error}")
        if dropped:
            verb = "Would drop" if self._dry_run else "Dropped"
            self._console.print(f"{verb} the latents of {len(dropped)} decoded samples, {size_text(sum(dropped))}.")

    @contextmanager
    def _resumable(self) -> Iterator[None]:
        advice = "Nothing finished is lost; run the command again to go on."
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            self._console.print(f"Stopped. {advice}")
            raise
        except OSError as error:
            if not is_full_disk(error):
                raise
            raise ValueError(f"cannot write to {self.run.root}: {error.strerror}. Make room. {advice}") from error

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

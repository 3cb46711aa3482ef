"""The order of work in the commands that make samples before they rate them: a study, and `decode`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import typer

from trajprobe.flows import GO_ON, SHOWN_ERRORS, Flow
from trajprobe.output import finish_capture
from trajprobe.probes.crew import present, sole_rater
from trajprobe.probes.decoding import Decoding
from trajprobe.probes.latents import drop_latents, droppable
from trajprobe.probes.launch.engine import Engine, watch
from trajprobe.probes.plan import Plan
from trajprobe.probes.preflight import preflight, size_text
from trajprobe.probes.records import Settings
from trajprobe.probes.share import Setup, Share
from trajprobe.probes.study import check_study, enter_study, joined, update_instances
from trajprobe.probes.todo import Todo
from trajprobe.probes.vlm.estimate import UnmadeJob
from trajprobe.probes.vlm.job import Job
from trajprobe.probes.vlm.rater import VlmRater

WORTH_DROPPING = 1e8  # bytes


class StudyFlow(Flow):
    def study(self, plan: Plan, setup: Setup, engine: Engine, *, decode: bool) -> None:
        share = self.share(plan, setup, engine, decode=decode)
        machine = engine.check(share) if share.todo else {}
        if not engine.leads:
            return self.help(share, engine)
        self.tell([(self, share)], machine)
        with self.resumable(), self.entered(share, engine):
            self.conclude(share.todo, setup)

    def share(self, plan: Plan, setup: Setup, engine: Engine, *, decode: bool) -> Share:
        """The checked plan, and what is left of it to do."""
        run, plan = self.run, check_study(self.run, plan)
        if engine.leads and not setup.keep_latents:
            self._drop_latents()  # first, since it may be what makes room
        todo = Todo.among(run, plan.samples, decode=decode)
        return Share(run.root, plan, replace(setup, by_rules=self._by_rules), todo)

    @contextmanager
    def entered(self, share: Share, engine: Engine, title: str = "") -> Iterator[None]:
        """Join the run and have the workers make the share. The block begins when they have ended."""
        run, plan = self.run, share.plan
        with joined(run, plan.settings, awaited=engine.has_queued(run)):
            enter_study(run, plan)
            if share.todo:
                if title:
                    self._console.print(title)
                engine.make(share, self._console)
                update_instances(run, plan)  # an earlier command's workers may have added some, with its rules
            yield

    def decode(self, weights: Path | None, setup: Setup) -> None:
        run, record = self.run, self.run.record()
        if not isinstance(settings := record.settings, Settings):
            raise ValueError(f"{run.root} holds files that were made elsewhere, and no latents")
        if not setup.keep_latents:
            self._drop_latents()
        todo = Todo.among(run, [sample for sample in record.samples if run.latents(sample).exists()])
        job = Decoding.checked(run, settings, weights, replace(setup, by_rules=self._by_rules), todo) if todo else None
        self._console.print(str(job) if job else f"{run.root} has no latents that are not decoded.")
        if self._dry_run:
            return
        if self._vlm:
            self._announce(self._vlm)
        with self.resumable(), present(run, "command"):
            if job:
                job.make(self._console)
                watch(run, todo, self._console)
            self.conclude(todo, setup)

    def tell(self, work: Sequence[tuple[StudyFlow, Share]], machine: dict[str, str], finished: str = "") -> None:
        """Say what will happen to these runs. A dry run ends here."""
        shares, say = [share for _, share in work], self._console.print
        plan = shares[0].plan
        if any(share.todo for share in shares):
            for heading, text in preflight(shares, machine, finished).items():
                say(f"{heading:8} {text}")
        else:
            say(f"{self.run.root} already holds all {len(plan.samples)} {'sound ' if plan.faults else ''}samples.")
        if faults := list(dict.fromkeys(plan.faults.values())):
            say(f"{len(plan.faults)} samples cannot be made, and count as errors: {'; '.join(faults[:SHOWN_ERRORS])}")
        if self._vlm and shares[0].todo.decode:
            self._announce(self._vlm)
            if images := max(flow._tell_calls(share) for flow, share in work):
                self._vlm.check(images)
        if self._dry_run:
            raise typer.Exit(bool(plan.faults))

    def _tell_calls(self, share: Share) -> int:
        """Returns the most images in a call, if the rater is to be tried before samples are made."""
        plan, vlm = share.plan, self._vlm
        assert vlm
        jobs = [UnmadeJob.planned(plan, sample) for sample in share.todo.missing]
        if self._dry_run:
            self._count(vlm, plan.settings, [*jobs, *self._as_planned(vlm, plan)])
        if self._dry_run or not jobs:
            return 0
        found = vlm.estimate(plan.settings, jobs)
        self._console.print(f"{'Calls':8} {found}")
        return found.most.most_images

    def help(self, share: Share, engine: Engine) -> None:
        """The part of a launcher's other processes. The first waits for them as it does for workers."""
        if share.todo and not self._dry_run:
            with joined(self.run, share.plan.settings, "worker"):
                enter_study(self.run, share.plan)
                engine.make(share, self._console)

    def conclude(self, todo: Todo, setup: Setup) -> None:
        """Once the workers have ended. Whatever they have made is rated and reported, even if that is not all."""
        run, say = self.run, self._console.print
        left = todo.still_open(run)
        if todo.decode and (run.has_samples() or len(left) < len(todo)):
            with sole_rater(run, lambda: say(f"Waiting for another command, which is rating {run.root}.")):
                self._rate()
        elif not todo.decode:
            finish_capture(run.root)
        if left:
            raise ValueError(f"the workers ended with {len(left)} of {len(todo)} samples not made. {GO_ON}")
        kept = sum(droppable(run, run.record().samples).values()) if todo and setup.keep_latents else 0
        if kept >= WORTH_DROPPING:
            say(f"The latents take {size_text(kept)}. `probe-trajectory decode RUN --drop-latents` deletes them.")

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

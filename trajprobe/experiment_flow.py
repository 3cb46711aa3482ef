"""The order of work in an experiment, which makes several runs with one model and reports on them together."""

import sys
from dataclasses import dataclass
from pathlib import Path

from trajprobe.analysis import branches
from trajprobe.analysis.best_of import best_of, by_instance, ranked
from trajprobe.analysis.pooling import pool
from trajprobe.analysis.report import update_report, write_tables
from trajprobe.analysis.results import Tables, table7
from trajprobe.analysis.run import load_run
from trajprobe.options import Form, Group
from trajprobe.output import end, show
from trajprobe.probes.crew import present
from trajprobe.probes.files import discard
from trajprobe.probes.launch.engine import Engine
from trajprobe.probes.launch.local import Rank
from trajprobe.probes.plan import Plan
from trajprobe.probes.pruning import Pruning
from trajprobe.probes.records import Sample
from trajprobe.probes.share import Setup, Share
from trajprobe.probes.store import RunFolder
from trajprobe.probes.vlm.rater import Ending
from trajprobe.study_flow import StudyFlow


class _Part(StudyFlow):
    """One of the runs. It gets its own CSV files, and leaves the page and the printing to the experiment."""

    ending = Ending()

    def _rate(self) -> None:
        self.ending = self._read()
        if self.ending.has_results:
            write_tables(pool(self.run.root), self.run.root)

    @property
    def stopped(self) -> bool:
        return bool(self.ending.problem or self.ending.out_of_budget)


@dataclass
class Experiment:
    root: Path
    rating: Group
    dry_run: bool
    setup: Setup
    engine: Engine

    def intervene(self, plans: list[Plan], form: Form) -> None:
        """All branches are made before any is rated, since a local VLM needs the GPU for itself."""
        base, engine = _Part(self.root, self.rating, self.dry_run), self.engine
        wanted = [branch for plan in plans if (branch := plan.settings.branch)]
        parts = [base.beside(base.run.branch(branch).root) for branch in wanted]
        shares = [self._share(part, plan) for part, plan in zip(parts, plans, strict=True)]
        work = list(zip(parts, shares, strict=True))
        machine = next((engine.check(share) for share in shares if share.todo), {})
        if not engine.leads:
            for part, share in work:
                part.help(share, engine)
            return
        base.tell(work, machine)
        with base.resumable(), present(base.run, "command"):
            with engine.holding():
                for count, (part, share) in enumerate(work, 1):
                    with part.entered(share, engine, f"{wanted[count - 1].name} ({count} of {len(work)})"):
                        if share.todo.still_open(part.run):
                            break
            for part, share in work[:count]:
                with present(part.run, "command"):
                    part.conclude(share.todo, share.setup)
                if part.stopped:
                    break
            found = branches.contrasts(self.root, only=wanted)
            self._finish(branches.intervention_results(found) if found else None, part, form)

    def prune(self, pruning: Pruning) -> None:
        if isinstance(engine := self.engine, Rank):
            raise ValueError("--prune-at chooses seeds midway, which a launcher cannot follow; use --gpus or --slurm")
        part = early = _Part(self.root, self.rating, self.dry_run)
        share = self._share(early, pruning.early)
        finishing, known = early.beside(early.run.finished.root), early.run.exists() and not share.todo
        likely = (self._promising(pruning) if known else []) or pruning.first_seeds
        work = [(early, share), (finishing, self._share(finishing, pruning.late(self.root, likely)))]
        machine = next((engine.check(one) for _, one in work if one.todo), None)
        early.tell(work, machine or {}, f"{pruning.keep} of each instance's seeds")
        with early.resumable(), engine.holding(share.setup.by_rules), early.entered(share, engine):
            early.conclude(share.todo, share.setup)
            if not early.stopped and (chosen := self._promising(pruning)):
                part = finishing
                late = self._share(part, pruning.late(self.root, chosen))
                if late.todo and machine is None:
                    engine.check(late)
                with part.entered(late, engine, "Finishing"):
                    part.conclude(late.todo, late.setup)
            if part is early and not early.stopped:
                show(table7(self.root))
                raise ValueError(f"no instance has all its seeds read at step {pruning.step}, so none can be chosen")
            self._finish(None if part is early else best_of(self.root), part, "text")

    def _promising(self, pruning: Pruning) -> list[Sample]:
        instances = by_instance(load_run(self.root), pruning.whole.samples)
        return [sample for seeds in instances for sample in ranked(seeds, pruning.step)[: pruning.keep]]

    def _share(self, part: _Part, plan: Plan) -> Share:
        return part.share(plan, self.setup, self.engine, decode=True)

    def _finish(self, found: Tables | None, last: _Part, form: Form) -> None:
        page, failed = update_report(pool(self.root)), 0
        if found:
            failed = show(found, form)
            print(f"Report: {page}", file=sys.stdout if form == "text" else sys.stderr)
        if found and not (self.setup.keep_latents or failed or last.stopped):
            discard(RunFolder(self.root).tapes)
        end(last.ending, failed)

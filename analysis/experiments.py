"""What a run's report shows of the experiments on it."""

from dataclasses import dataclass

from trajprobe.analysis.best_of import BestOf
from trajprobe.analysis.branches import Contrast, contrasts, intervention_tables
from trajprobe.analysis.display import Table
from trajprobe.analysis.notices import MINI_CAVEAT, notices
from trajprobe.analysis.run import Run


@dataclass(frozen=True)
class Experiments:
    """`problem` is why they cannot be shown, which must not cost the run its own results."""

    contrasts: list[Contrast]
    best: BestOf | None
    problem: str | None = None

    @classmethod
    def on(cls, run: Run) -> Experiments:
        try:
            return cls(contrasts(run.path), BestOf.of(run))
        except ValueError as error:
            return cls([], None, str(error))

    @property
    def runs(self) -> list[Run]:
        """Those within the run's folder."""
        inner = self.best.runs[1:] if self.best else []
        return inner + (self.contrasts[0].pool.runs if self.contrasts else [])

    @property
    def tables(self) -> list[Table]:
        return [*intervention_tables(self.contrasts), *([self.best.table()] if self.best else [])]

    @property
    def notices(self) -> list[str]:
        found = notices(self.contrasts[0].pool) if self.contrasts else []
        return [text for text in [self.problem, *found] if text and text != MINI_CAVEAT]

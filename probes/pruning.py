"""The two plans of a pruned study: every seed as far as one step, and the promising ones to the end."""

from dataclasses import dataclass, replace
from pathlib import Path

from trajprobe.probes.plan import Plan
from trajprobe.probes.records import Sample


@dataclass(frozen=True)
class Pruning:
    """`whole` is the study as it would be without pruning. Its probed steps count only if they were `chosen`."""

    whole: Plan
    step: int
    keep: int
    chosen: bool

    @classmethod
    def asked(cls, whole: Plan, step: int, keep: int | None, *, chosen: bool) -> Pruning:
        settings, seeds = whole.settings, len({sample.seed for sample in whole.asked})
        if settings.stop_after or settings.ensemble or settings.view != "x0":
            raise ValueError("--prune-at takes no --stop-after, --ensemble or --view noisy")
        if seeds < 2:
            raise ValueError("--prune-at chooses among seeds; give several, such as --seeds 0-7")
        if not 1 <= step < settings.final:
            raise ValueError(
                f"--prune-at must be at least 1, and before the last of {settings.final} steps, not {step}"
            )
        if not 1 <= (keep := max(seeds // 4, 1) if keep is None else keep) <= seeds:
            raise ValueError(f"--keep must be from 1 to the {seeds} seeds, not {keep}")
        return cls(whole, step, keep, chosen)

    @property
    def early(self) -> Plan:
        at = [*(step for step in self._probed if step < self.step), self.step]
        settings = self.whole.settings.model_copy(update={"at": at, "stop_after": self.step})
        return replace(self.whole, settings=settings, taped=self.step)

    def late(self, base: Path, samples: list[Sample]) -> Plan:
        at = [step for step in self._probed if step > self.step] or [self.whole.settings.final]
        settings = self.whole.settings.model_copy(update={"at": at, "pruned_at": self.step, "layers": None})
        instances = {sample: self.whole.samples[sample] for sample in samples}
        return replace(
            self.whole, settings=settings, asked=samples, samples=instances, faults={}, base=base, taped=self.step
        )

    @property
    def first_seeds(self) -> list[Sample]:
        """As many samples as will be finished, for planning before they are chosen."""
        seeds = sorted({sample.seed for sample in self.whole.asked})[: self.keep]
        return [sample for sample in self.whole.samples if sample.seed in seeds]

    @property
    def _probed(self) -> list[int]:
        return self.whole.settings.at if self.chosen else []

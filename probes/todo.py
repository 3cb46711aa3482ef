"""Which samples a run still lacks, and in what order a worker takes them."""

from collections.abc import Iterable
from dataclasses import dataclass

from trajprobe.probes.records import Sample
from trajprobe.probes.store import RunFolder


@dataclass(frozen=True)
class Todo:
    """The samples that were missing when a command began, each with the time of its last failure, if any."""

    missing: dict[Sample, int | None]
    decode: bool

    @classmethod
    def among(cls, run: RunFolder, samples: Iterable[Sample], *, decode: bool = True) -> Todo:
        return cls({one: _failed(run, one) for one in samples if not _is_made(run, one, decode)}, decode)

    def __len__(self) -> int:
        return len(self.missing)

    def is_made(self, run: RunFolder, sample: Sample) -> bool:
        return _is_made(run, sample, self.decode)

    def is_open(self, run: RunFolder, sample: Sample) -> bool:
        """A command tries each sample once, however many workers it has."""
        return not self.is_made(run, sample) and _failed(run, sample) in (None, self.missing[sample])

    def still_open(self, run: RunFolder, among: Iterable[Sample] | None = None) -> list[Sample]:
        return [sample for sample in (self.missing if among is None else among) if self.is_open(run, sample)]

    def order(self, rank: int, workers: int) -> list[Sample]:
        """A worker's own share, and then the others' from their far end, in case one is slow, late or dead.

        Those that have failed before come last, so that they cannot keep the rest from ever being tried.
        """
        samples = list(self.missing)
        shares = [samples[(rank + offset) % workers :: workers] for offset in range(workers)]
        taken = [*shares[0], *(sample for share in shares[1:] for sample in reversed(share))]
        return sorted(taken, key=lambda sample: self.missing[sample] is not None)


def _is_made(run: RunFolder, sample: Sample, decode: bool) -> bool:
    # In this order, since latents are dropped only once the clips are there.
    return (not decode and run.latents(sample).exists()) or run.clips(sample).exists()


def _failed(run: RunFolder, sample: Sample) -> int | None:
    try:
        return run.failure(sample).stat().st_mtime_ns
    except FileNotFoundError:
        return None

"""Record the samples that fail, and tell when the fault is the run's and not theirs."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

from trajprobe.probes.files import is_full_disk, write_whole
from trajprobe.probes.records import Failure, Sample
from trajprobe.probes.schema import describe
from trajprobe.probes.store import RunFolder

IN_A_ROW = 3
IN_ALL, SHARE = 10, 0.25  # of those tried


class TooManyFailures(Exception):
    pass


class Failures:
    """The seeds of one instance count as one, since it may be at fault, unless the work has no other instance."""

    def __init__(self, run: RunFolder, samples: Iterable[Sample], say: Callable[[str], None]) -> None:
        self._run, self._say = run, say
        self._open: dict[Sample, Failure] = {}
        instances = len({(sample.task, sample.instance) for sample in samples})
        self._unit = "instances" if instances > 1 else "samples"
        self._in_a_row = min(IN_A_ROW, instances) if instances > 1 else IN_A_ROW
        self._tried, self._failed = set[object](), defaultdict[str, set[object]](set)
        self._streak: tuple[str | None, set[object]] = None, set()

    def __contains__(self, sample: Sample) -> bool:
        return sample in self._open

    @contextmanager
    def attempt(self, stage: Literal["input", "capture", "decode"], *samples: Sample) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # out of memory, NaN, a damaged file: the other samples may still succeed
            if is_full_disk(error):
                raise
            self._open |= dict.fromkeys(samples, Failure(stage=stage, error=describe(error)))

    def conclude(self, sample: Sample) -> None:
        self._tried.add(one := sample if self._unit == "samples" else (sample.task, sample.instance))
        if (failure := self._open.pop(sample, None)) is None:
            self._streak = None, set()
            self._run.failure(sample).unlink(missing_ok=True)
            return
        write_whole(self._run.failure(sample), failure.to_bytes())
        self._say(f"{sample.path}: {failure.stage} failed: {failure.error}")
        kind, (last, streak) = _kind(failure), self._streak
        self._streak = kind, (streak := {one, *(streak if kind == last else ())})
        self._failed[kind].add(one)
        if len(streak) >= self._in_a_row:
            raise TooManyFailures(f"{len(streak)} {self._unit} in a row have failed in the same way")
        if (failed := len(self._failed[kind])) >= max(IN_ALL, SHARE * len(self._tried)):
            raise TooManyFailures(f"{failed} of {len(self._tried)} {self._unit} have failed in the same way")


def _kind(failure: Failure) -> str:
    """Its first words, without the paths and numbers that differ from sample to sample."""
    words = [word for word in failure.error.split() if not re.search(r"[\d/\\]", word)]
    return " ".join([failure.stage, *words[:4]])

"""Record the samples that fail, and tell when the fault is the run's and not theirs."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from trajprobe.probes.files import is_full_disk, write_whole
from trajprobe.probes.records import Failure, Sample
from trajprobe.probes.schema import describe
from trajprobe.probes.store import RunFolder

IN_A_ROW = 3
IN_ALL, SHARE = 10, 0.25  # of the samples tried


class TooManyFailures(Exception):
    pass


class Failures:
    def __init__(self, run: RunFolder, say: Callable[[str], None]) -> None:
        self._run, self._say = run, say
        self._open: dict[Sample, Failure] = {}
        self._kinds: list[str | None] = []
        self._counts = Counter[str]()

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
        if (failure := self._open.pop(sample, None)) is None:
            self._kinds.append(None)
            self._run.failure(sample).unlink(missing_ok=True)
            return
        write_whole(self._run.failure(sample), failure.to_bytes())
        self._say(f"{sample.path}: {failure.stage} failed: {failure.error}")
        self._kinds.append(kind := _kind(failure))
        self._counts[kind] += 1
        if self._kinds[-IN_A_ROW:] == [kind] * IN_A_ROW:
            raise TooManyFailures(f"{IN_A_ROW} samples in a row have failed in the same way")
        if self._counts[kind] >= max(IN_ALL, SHARE * len(self._kinds)):
            raise TooManyFailures(f"{self._counts[kind]} of {len(self._kinds)} samples have failed in the same way")


def _kind(failure: Failure) -> str:
    """Its first words, without the paths and numbers that differ from sample to sample."""
    words = [word for word in failure.error.split() if not re.search(r"[\d/\\]", word)]
    return " ".join([failure.stage, *words[:4]])

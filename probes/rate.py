"""Rate a run by the rules: read every clip that has no reading yet."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from rich.console import Console

from trajprobe.models.fit import Box, crop
from trajprobe.probes.media import read_frames, read_image, write_image
from trajprobe.probes.progress import progress
from trajprobe.probes.records import Sample
from trajprobe.probes.rules import RATER, Reader, reader_for
from trajprobe.probes.schema import describe
from trajprobe.probes.store import RunFolder, rating_key, whole


class RuleRater:
    """Errors are logged as errors, and tried again next time."""

    def __init__(self, run: RunFolder) -> None:
        self._run, self._known = run, run.ratings()
        run.update(rater=RATER)

    def rate(self, sample: Sample) -> None:
        run, instance = self._run, self._run.instance_record(sample)
        if instance is None or instance.rules is None:
            return
        rules, box = instance.rules, instance.box

        @cache
        def reader() -> Reader:
            return reader_for(_inside(read_image(run.first_frame(sample)), box), rules)

        for clip in run.stored_clips(sample).values():
            key = rating_key(clip.digest, instance, RATER)
            if key in self._known and self._known[key].reading:
                continue
            try:
                reading, overlay = reader().read(partial(_frames, clip.checked(), box))
            except Exception as error:  # one clip's fault must not end a run, nor ever become a label
                self._known[key] = run.log(key, RATER, error=describe(error))
                continue
            with whole(run.overlay(key)) as picture:
                write_image(picture, overlay)
            self._known[key] = run.log(key, RATER, reading=reading)


def rate_by_rules(run: RunFolder, console: Console) -> None:
    rater, samples = RuleRater(run), run.record().samples
    with progress(console, "Rating", len(samples)) as report:
        for done, sample in enumerate(samples, 1):
            rater.rate(sample)
            report(done)


def _frames(path: Path, box: Box | None) -> Iterator[np.ndarray]:
    return (_inside(frame, box) for frame in read_frames(path))


def _inside(frame: np.ndarray, box: Box | None) -> np.ndarray:
    return crop(frame, box) if box else frame

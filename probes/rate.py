"""The rating stage: read every clip that has no reading yet."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from trajprobe.models.fit import Box, crop
from trajprobe.probes.media import read_frames, read_image, write_image
from trajprobe.probes.records import ClipsRecord, Sample
from trajprobe.probes.rules import RATER, Reader, reader_for
from trajprobe.probes.store import RunFolder, file_digest, rating_key, whole


def describe(error: Exception) -> str:
    """An error on one line. Ours are ValueErrors that explain themselves; others need their kind."""
    text = " ".join(str(error).split())
    return text if type(error) is ValueError else f"{type(error).__name__}: {text}"


class Rater:
    """Rates one run by the rules. Errors are logged as errors, and tried again next time."""

    def __init__(self, run: RunFolder) -> None:
        self._run, self._known = run, run.ratings()
        run.update(rater=RATER)

    def rate(self, sample: Sample) -> None:
        run, instance = self._run, self._run.instance_record(sample)
        if instance is None or instance.rules is None or not run.clips(sample).exists():
            return
        rules, box = instance.rules, instance.box

        @cache
        def reader() -> Reader:
            return reader_for(crop(read_image(run.instance(sample) / "first_frame.png"), box), rules)

        for step, digest in ClipsRecord.read(run.clips(sample) / "clips.json").clips.items():
            key, path = rating_key(digest, instance, RATER), run.clip(sample, step)
            if key in self._known and self._known[key].reading:
                continue
            try:
                if not path.is_file() or file_digest(path) != digest:
                    raise ValueError(f"{path.name} is missing or damaged; delete {path.parent} to decode it again")
                reading, overlay = reader().read(partial(_frames, path, box))
            except Exception as error:  # one clip's fault must not end a run, nor ever become a label
                self._known[key] = run.log(key, RATER, error=describe(error))
                continue
            with whole(run.overlay(key)) as picture:
                write_image(picture, overlay)
            self._known[key] = run.log(key, RATER, reading)


def _frames(path: Path, box: Box) -> Iterator[np.ndarray]:
    return (crop(frame, box) for frame in read_frames(path))

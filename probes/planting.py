"""The videos that `intervene --plant` puts in place of a model's prediction."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from trajprobe.models.fit import Box, Fit
from trajprobe.probes.files import file_digest
from trajprobe.probes.media import VIDEO_SUFFIXES, check_file, read_frames
from trajprobe.probes.records import Sample
from trajprobe.probes.store import key_of
from trajprobe.probes.suites.instance import absolute, normal_name, walk

Video = Callable[[], Iterable[np.ndarray]]
_SHAPE_TOLERANCE = 0.05


def find_plants(path: Path, instances: list[Sample]) -> tuple[str, dict[Sample, Video]]:
    """A name that follows the files' content, and the video of each instance that has one."""
    if not path.exists():
        raise ValueError(f"--plant takes wrong, a video or a folder of videos, and {path} does not exist")
    if path.is_dir():
        files = [here / name for here, names in walk(path) for name in names if _is_video(name)]
        stems: dict[str, list[Path]] = {}
        for file in files:
            stems.setdefault(normal_name(file.stem), []).append(file)
        tasks = {one.task for one in instances}
        found = {one: own for one in instances if (own := _own(one, stems.get(one.instance, []), tasks))}
    elif len(instances) > 1:
        raise ValueError(f"{path} is one video, for {len(instances)} instances; give --limit 1, or a folder of videos")
    else:
        check_file(path)
        files, found = [path], {instances[0]: path}
    if not found:
        raise ValueError(f"{path} has no video that is named after an instance, such as {instances[0].instance}.mp4")
    names = {
        file: file.relative_to(absolute(path)).as_posix() if path.is_dir() else instances[0].instance for file in files
    }
    content = sorted((normal_name(name), file_digest(file)) for file, name in names.items())
    return key_of(content)[:8], {one: partial(read_frames, file) for one, file in found.items()}


def fitted_video(video: Video, first_frame: np.ndarray, box: Box, count: int) -> Iterator[np.ndarray]:
    """So many frames, evenly from first to last, in the place of the instance's picture or else the whole frame."""
    size = first_frame.shape[1], first_frame.shape[0]
    total, (height, width) = _measure(video)
    fitting = [one for one in (box, (0, 0, *size)) if abs(width / height * one[3] / one[2] - 1) < _SHAPE_TOLERANCE]
    if not fitting:
        raise ValueError(f"the video to plant is {width}x{height}, and must have the shape of {box[2]}x{box[3]}")
    fit = Fit(size, fitting[-1] if (width, height) == size else fitting[0], first_frame[0, 0])
    repeats = np.bincount(np.linspace(0, total - 1, count).round().astype(int), minlength=total)
    return (one for frame, times in zip(video(), repeats, strict=True) if times for one in [fit(frame)] * times)


def _measure(video: Video) -> tuple[int, tuple[int, ...]]:
    shapes = [frame.shape[:2] for frame in video()]
    return len(shapes), shapes[0]


def _is_video(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def _own(sample: Sample, files: list[Path], tasks: set[str]) -> Path | None:
    """Among an instance's namesakes, since tasks may number their instances alike."""
    files = [file for file in files if normal_name(file.parent.name) not in tasks - {sample.task}]
    if len(files) > 1:
        raise ValueError(f"{files[0]} and {files[1]} are both named after {sample.task}/{sample.instance}")
    return files[0] if files else None

"""The videos that `intervene --plant` puts in place of a model's prediction."""

from collections import Counter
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
        files = _videos_in(absolute(path))
    elif len(instances) > 1:
        raise ValueError(f"{path} is one video, for {len(instances)} instances; give --limit 1, or a folder of videos")
    else:
        check_file(path)
        files = {f"{instances[0].task}/{instances[0].instance}": absolute(path)}
    names, found = Counter(one.instance for one in instances), dict[Sample, Video]()
    for one in instances:
        if one.instance in files and names[one.instance] > 1:
            raise ValueError(f"{files[one.instance]} fits several tasks; move it into a folder named after its task")
        if file := files.get(f"{one.task}/{one.instance}") or files.get(one.instance):
            found[one] = partial(read_frames, file)
    if not found:
        raise ValueError(f"{path} has no video that is named after an instance, such as {instances[0].instance}.mp4")
    return key_of({name: file_digest(file) for name, file in files.items()})[:8], found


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


def _videos_in(folder: Path) -> dict[str, Path]:
    """By their paths within it, without the ending."""
    found: dict[str, Path] = {}
    for file in (here / name for here, names in walk(folder) for name in names):
        name = normal_name(file.relative_to(folder).with_suffix("").as_posix())
        if file.suffix.lower() in VIDEO_SUFFIXES and found.setdefault(name, file) != file:
            raise ValueError(f"{found[name]} and {file} are named after the same instance")
    return found

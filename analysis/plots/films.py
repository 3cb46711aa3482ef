"""A sample's snapshots as rows of frames."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from operator import truediv
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from PIL import Image

from trajprobe.analysis.plots.style import PAGE_WIDTH, SMALL, STATE_COLOURS, prepared, write
from trajprobe.analysis.pooling import Pool, Poolable, pool
from trajprobe.analysis.rows import Row
from trajprobe.analysis.tracks import Track
from trajprobe.hooks.steps import choose_steps
from trajprobe.models.fit import Box, crop
from trajprobe.probes.media import DECODERS, read_image, read_timed

_SIDE = 448  # pixels
_GAP = 0.025  # picture widths
_MOST_ROWS = 10


def filmstrip(
    results: Poolable,
    ax: Axes | None = None,
    *,
    instance: str | None = None,
    seed: int | None = None,
    steps: Iterable[int] | None = None,
    frames: int = 5,
) -> Axes:
    """A row of evenly spaced frames for each step, with the rule rater's evidence and the state.

    `instance` is a name, or TASK/NAME. By default the sample is one whose answer changes most.
    """
    track = chosen_sample(pool(results), instance, seed)
    if frames < 1:
        raise ValueError("a filmstrip needs at least one frame")
    rows, root = _rows(track, steps), track.member.path
    assert track.rows
    box = track.rows.instance.box
    with ThreadPoolExecutor(DECODERS) as threads:
        films = list(threads.map(lambda row: _frames(root / row["clip"], frames, box) if "clip" in row else {}, rows))
    if not (longest := max(films, key=len)):
        raise ValueError(f"{track} has no clip at these steps")
    evidence = any("overlay" in row for row in rows)
    headings = [f"{time:.2f} s" for time in longest] + ["evidence"] * evidence
    height = truediv(*next(iter(longest.values())).shape[:2])  # of a picture, whose width is 1
    across, down = len(headings) * (1 + _GAP) - _GAP, len(rows) * (height + _GAP) - _GAP
    inch = min((PAGE_WIDTH - 1.4) / across, 7.5 / down)
    ax = prepared(ax, inch * across + 1.4, inch * down + 0.5, f"{track.model}: {track}")
    lefts, tops = np.arange(len(headings)) * (1 + _GAP), np.arange(len(rows)) * (height + _GAP)
    for row, film, top in zip(rows, films, tops, strict=True):
        pictures = list(zip(lefts, film.values(), strict=False))
        pictures += [(lefts[-1], read_image(root / row["overlay"]))] if "overlay" in row else []
        for left, picture in pictures:
            ax.imshow(picture, extent=(left, left + 1, top + height, top), interpolation="hanning", in_layout=False)
        state = row.get("state") or row["status"]
        bar = Rectangle((across + _GAP, top), 3 * _GAP, height, fc=STATE_COLOURS.get(state, "white"), clip_on=False)
        ax.add_artist(bar)
        write(ax, across + 6 * _GAP, top + height / 2, state, SMALL + 0.5, ha="left", in_layout=True)
    ax.set(xlim=(0, across), ylim=(down, 0))
    ax.set_xticks(lefts + 0.5, headings)
    names = [f"Step {row['step']}" + (f"\nσ {row['sigma']:.3f}" if "sigma" in row else "") for row in rows]
    ax.set_yticks(tops + height / 2, names)
    ax.tick_params(labelsize=SMALL + 0.5)
    return ax


def chosen_sample(found: Pool, instance: str | None = None, seed: int | None = None) -> Track:
    fitting = [
        track
        for track in found.tracks
        if track.rows and track.rows.digests and track.member.steps
        if instance in (None, track.instance, f"{track.task}/{track.instance}") and seed in (None, track.seed)
    ]
    if not fitting:
        which = (f" named {instance!r}" if instance else "") + (f" with seed {seed}" if seed is not None else "")
        raise ValueError(f"no sample{which} has clips of its steps")
    if instance and len(tasks := sorted({track.task for track in fitting})) > 1:
        raise ValueError(f"several tasks have an instance {instance!r}; write it as {tasks[0]}/{instance}")
    return max(fitting, key=_interest)


def _interest(track: Track) -> tuple[bool, int, int]:
    labels = [pair.label for pair in track.pairs]
    return "wrong_to_right" in labels, len(set(track.states.values())), len(set(labels))


def _rows(track: Track, steps: Iterable[int] | None) -> list[Row]:
    probed = list(track.readings)
    if steps is None:
        usual = [step for step in choose_steps(None, probed[-1]) if step in probed]
        steps = probed if len(probed) <= _MOST_ROWS else usual if len(usual) > 2 else probed[:: len(probed) // 7]
    chosen = choose_steps(steps, probed[-1])
    if lacking := [step for step in chosen if step not in probed]:
        raise ValueError(f"step {lacking[0]} was not captured; the steps are {', '.join(map(str, probed))}")
    return [track.readings[step] for step in chosen]


def _frames(path: Path, count: int, box: Box | None) -> dict[float, np.ndarray]:
    """By time, up to the last frame. The clip is read twice, so that it need not be held."""
    last = sum(1 for _ in read_timed(path)) - 1
    wanted = set(np.linspace(last, 0, count).round().astype(int).tolist())
    pictures = {frame.time: frame.rgb() for index, frame in enumerate(read_timed(path)) if index in wanted}
    return {time: _small(crop(picture, box) if box else picture) for time, picture in pictures.items()}


def _small(picture: np.ndarray) -> np.ndarray:
    image = Image.fromarray(picture)
    image.thumbnail((_SIDE, _SIDE))
    return np.asarray(image)

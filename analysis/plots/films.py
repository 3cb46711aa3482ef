"""A sample's snapshots as rows of frames."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from PIL import Image, ImageOps

from trajprobe.analysis.plots.style import PAGE_WIDTH, SMALL, STATE_COLOURS, prepared, write
from trajprobe.analysis.pooling import Pool, Poolable, pool
from trajprobe.analysis.rows import Row
from trajprobe.analysis.tracks import Track
from trajprobe.hooks.steps import choose_steps
from trajprobe.models.fit import Box, crop
from trajprobe.probes.media import DECODERS, read_image, read_timed

_TILE, _GAP = 256, 6  # pixels
_MOST_ROWS = 10
_BLANK = 238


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
    headings = [f"{time:.2f} s" for time in longest]
    tiles = [[*film.values()] for film in films]
    overlays = [read_image(root / row["overlay"]) if "overlay" in row else None for row in rows]
    has_evidence = any(one is not None for one in overlays)
    sheet, width, height = _sheet(tiles, overlays if has_evidence else None, len(headings))
    columns = len(headings) + has_evidence
    inches = min((PAGE_WIDTH - 1.4) * sheet.shape[0] / sheet.shape[1], 7.5)
    ax = prepared(ax, inches * sheet.shape[1] / sheet.shape[0] + 1.4, inches + 0.5, f"{track.model}: {track}")
    ax.imshow(sheet, interpolation="none", extent=(0, sheet.shape[1], sheet.shape[0], 0))
    middles = [y * (height + _GAP) + height / 2 for y in range(len(rows))]
    ax.set_xticks([x * (width + _GAP) + width / 2 for x in range(columns)], headings + ["evidence"] * has_evidence)
    ax.set_yticks(
        middles, [f"Step {row['step']}" + (f"\nσ {row['sigma']:.3f}" if "sigma" in row else "") for row in rows]
    )
    ax.tick_params(labelsize=SMALL + 0.5)
    for row, y in zip(rows, middles, strict=True):
        state, x = row.get("state") or row["status"], sheet.shape[1] + _GAP
        bar = Rectangle((x, y - height / 2), 3 * _GAP, height, fc=STATE_COLOURS.get(state, "white"), clip_on=False)
        ax.add_artist(bar)
        write(ax, x + 5 * _GAP, y, state, SMALL + 0.5, ha="left", in_layout=True)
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
    return {time: crop(picture, box) if box else picture for time, picture in pictures.items()}


def _sheet(
    films: list[list[np.ndarray]], overlays: list[np.ndarray | None] | None, frames: int
) -> tuple[np.ndarray, int, int]:
    """One picture of them all, and the width and height of each."""
    first = next(film[0] for film in films if film)
    width, height = (round(_TILE * side / max(first.shape[:2])) for side in first.shape[1::-1])
    columns = frames + bool(overlays)
    sheet = Image.new("RGB", (columns * (width + _GAP) - _GAP, len(films) * (height + _GAP) - _GAP), "white")
    for y, film in enumerate(films):
        pictures = [*film, *[None] * (frames - len(film)), *(overlays[y : y + 1] if overlays else [])]
        for x, picture in enumerate(pictures):
            tile = Image.fromarray(np.full((height, width, 3), _BLANK, np.uint8) if picture is None else picture)
            place = x * (width + _GAP), y * (height + _GAP)
            sheet.paste(ImageOps.pad(tile, (width, height), color="white"), place)
    return np.asarray(sheet), width, height

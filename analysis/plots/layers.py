"""A sample's activation maps as a grid, with a row for each layer."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from PIL import Image

from trajprobe.analysis.plots.style import PAGE_WIDTH, SMALL, TEXT, prepared

_GAP = 0.04  # picture widths
_MOST_ROWS, _MOST_COLUMNS = 8, 7
_SIDE = 256  # pixels
_EDGE = 50  # levels of 255 per pixel, from which an outline is at its strongest
_CLIPPED = 1  # percent at each end of a row's colours, since a few tokens can have many times the norm of the rest


def layer_heatmaps(
    maps: Mapping[int, np.ndarray],
    layers: Sequence[int],
    ax: Axes | None = None,
    *,
    step: int | None = None,
    frame: int | None = None,
    rows: Iterable[int] | None = None,
    image: ArrayLike | None = None,
) -> Axes:
    """Layers by latent frames at one `step`; without it, layers by steps, for one latent `frame` or their mean.

    `maps` has one video's array of (layers, frames, height, width) for each step, and `layers` their numbers.
    `rows` picks layers; by default up to 8 are shown, evenly spaced, in up to 7 columns. Each row has its own range of
    colours, since norms grow with depth. `image`, the first frame, is drawn in outline.
    """
    title, columns = _columns(maps, len(layers), step, frame)
    shown = _spaced(layers, _MOST_ROWS) if rows is None else list(rows)
    if not shown or not set(shown) <= set(layers):
        raise ValueError(f"cannot show the layers {shown}; the recorded ones are {list(layers)}")
    headings = _spaced(list(columns), _MOST_COLUMNS)
    grid = np.stack([columns[name] for name in headings], 1)[[list(layers).index(layer) for layer in shown]]
    if not np.isfinite(grid).all():
        raise ValueError("these maps hold values that are not finite")
    height = grid.shape[2] / grid.shape[3]  # of a picture, whose width is 1
    lefts, tops = np.arange(len(headings)) * (1 + _GAP), np.arange(len(shown)) * (height + _GAP)
    across, down = lefts[-1] + 1, tops[-1] + height
    inch = min((PAGE_WIDTH - 1.6) / across, 7.5 / down, 1.5)
    ax = prepared(ax, max(inch * across + 1.6, 3.5), inch * down + 0.7, title)
    outline, names = None if image is None else _outline(image), []
    for layer, row, top in zip(shown, grid, tops, strict=True):
        low, high = np.percentile(row, [_CLIPPED, 100 - _CLIPPED])
        names.append(f"Layer {layer}\n{_short(low)}–{_short(high)}")
        for left, norms in zip(lefts, (row - low) / (high - low or 1), strict=True):
            place = (left, left + 1, top + height, top)
            heat = ax.imshow(norms, "viridis", vmin=0, vmax=1, extent=place, interpolation="nearest", in_layout=False)
            if outline is not None:
                ax.imshow(outline, extent=place, in_layout=False)
    ax.set(xlim=(0, across), ylim=(down, 0))
    ax.set_xticks(lefts + 0.5, headings)
    ax.set_yticks(tops + height / 2, names)
    ax.tick_params(labelsize=SMALL + 0.5)
    bar = ax.figure.colorbar(heat, cax=ax.inset_axes((1 + 0.1 / (inch * across), 0, 0.12 / (inch * across), 1)))
    bar.set_ticks([0, 1], labels=["low", "high"], fontsize=SMALL)
    bar.set_label("Norm, in the row's range", fontsize=TEXT, labelpad=-10)
    bar.ax.spines["outline"].set_visible(False)
    return ax


def _columns(
    maps: Mapping[int, np.ndarray], layers: int, step: int | None, frame: int | None
) -> tuple[str, dict[str, np.ndarray]]:
    """The title, and an array of (layers, height, width) for each heading."""
    shapes = {np.shape(one) for one in maps.values()} if isinstance(maps, Mapping) else set()
    if len(shapes) != 1 or len(shape := shapes.pop()) != 4 or shape[0] != layers:
        raise ValueError(f"give one video's maps: for each step, an array of ({layers} layers, frames, height, width)")
    if frame is not None and not 1 <= frame <= shape[1]:
        raise ValueError(f"there is no latent frame {frame}; they are 1 to {shape[1]}")
    frames = list(range(shape[1])) if frame is None else [frame - 1]
    if step is None:
        which = "mean over latent frames" if frame is None else f"latent frame {frame}"
        return f"Token norms, {which}", {f"Step {one}": maps[one][:, frames].mean(1) for one in sorted(maps)}
    if step not in maps:
        raise ValueError(f"step {step} has no maps; the steps that do are {sorted(maps)}")
    return f"Token norms at step {step}, by latent frame", {f"Frame {one + 1}": maps[step][:, one] for one in frames}


def _spaced(items: Sequence, most: int) -> list:
    return [items[index] for index in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def _short(value: float) -> str:
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def _outline(image: ArrayLike) -> np.ndarray:
    """White where it has edges, and clear elsewhere: a blend would change the colours that are to be read."""
    if (pixels := np.asarray(image)).dtype != np.uint8 or pixels.shape[2:] not in ((), (3,), (4,)) or pixels.ndim < 2:
        raise ValueError("the image must be a PIL image or a uint8 array of (height, width, 3)")
    picture = Image.fromarray(pixels).convert("RGB")
    picture.thumbnail((_SIDE, _SIDE))
    slope = np.hypot(*np.gradient(np.asarray(picture, float), axis=(0, 1))).max(2)
    return np.dstack([np.ones((*slope.shape, 3)), 0.8 * np.clip(slope / _EDGE, 0, 1) ** 2])

"""Figures that are grids of counts."""

from collections import Counter, defaultdict
from itertools import product
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.patches import Patch

from trajprobe.analysis.measures import STATES
from trajprobe.analysis.plots.style import INK, PAGE_WIDTH, SMALL, STATE_COLOURS, TEXT, prepared, subject, write
from trajprobe.analysis.pooling import Pool, Poolable, pool
from trajprobe.analysis.tables import HEADINGS, transitions
from trajprobe.analysis.tracks import Track

_DARK = 42  # the percentage from which a cell takes white type
_MANY = 10  # intervals or steps, past which a figure leaves out detail
_ACROSS = 6  # matrices in a row
_NOT_RATED = "not rated"


def transition_heatmap(results: Poolable, ax: Axes | None = None, *, several_is_wrong: bool = False) -> Axes:
    """Table 7: each interval's labels in percent, with their counts and 95% intervals."""
    found = pool(results)
    rows = transitions(found, several_is_wrong)
    if not (pairs := sum(row.n for row in rows)):
        raise ValueError("no step pairs are labelled")
    roomy = len(rows) <= _MANY
    title = f"{subject(found)}: {pairs} step pairs" + ", “several” counted as wrong" * several_is_wrong
    if unplaced := sum(row.unplaced for row in rows):
        title += f", {unplaced} of them in no column"
    ax = prepared(ax, PAGE_WIDTH, 0.8 + max(len(rows), 3) * (0.42 if roomy else 0.19), title)
    mesh = _shade(ax, np.array([[cell.percent for cell in row.cells.values()] for row in rows], float))
    for y, row in enumerate(rows):
        for x, cell in enumerate(row.cells.values()):
            if cell.percent is None or cell.ci95 is None:
                write(ax, x, y, "–")
                continue
            dark = cell.percent > _DARK
            write(ax, x, y - 0.15 * roomy, f"{cell.percent:.1f} ({cell.count})", TEXT if roomy else SMALL, dark)
            if roomy:
                write(ax, x, y + 0.23, "[{:.1f}, {:.1f}]".format(*cell.ci95), SMALL - 0.5, dark)
    ax.set_xticks(range(len(HEADINGS)), list(HEADINGS.values()))
    ax.set_yticks(range(len(rows)), list(map(str, rows)))
    ax.set_ylabel("Denoising steps", fontsize=TEXT)
    bar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.02, 0, 0.025, 1)), ticks=[0, 1, 5, 10, 25, 50, 100])
    bar.set_label("% of the interval's pairs", fontsize=TEXT)
    bar.ax.tick_params(labelsize=SMALL, length=2)
    bar.ax.spines["outline"].set_visible(False)
    return ax


def state_matrices(results: Poolable, ax: Axes | None = None) -> Axes:
    """For each interval, how many samples go from each state (rows) to each state (columns)."""
    found = _with_states(results)
    counts: dict[tuple[int, int], Counter] = defaultdict(Counter)
    for track in found.tracks:
        for before, after in track.member.intervals:
            if before in track.states and after in track.states:
                counts[before, after][track.states[before], track.states[after]] += 1
    side, across = len(STATES), min(len(found.intervals), 3 if len(found.intervals) <= _ACROSS else _ACROSS)
    down, size = ceil(len(found.intervals) / across), TEXT if across < _ACROSS else SMALL - 1.5
    step_x, step_y = side + 1, side + 2
    title = f"{subject(found)}: samples by state before (rows) and after (columns)"
    ax = prepared(ax, PAGE_WIDTH, 1.0 + down * (1.45 if across < _ACROSS else 0.95), title)
    shares = np.full((down * step_y - 1, across * step_x - 1), np.nan)
    for index, steps in enumerate(found.intervals):
        top, left, n = index // across * step_y + 1, index % across * step_x, counts[steps].total()
        write(ax, left + (side - 1) / 2, top - 0.95, "Steps {}→{}".format(*steps), max(size, SMALL))
        for (y, one), (x, other) in product(enumerate(STATES, top), enumerate(STATES, left)):
            shares[y, x] = share = 100 * counts[steps][one, other] / max(n, 1)
            if share:
                write(ax, x, y, str(counts[steps][one, other]), size, share > _DARK)
    _shade(ax, shares)
    places = range(side)
    ax.set_xticks([block * step_x + x for block in range(across) for x in places], STATES * across, size=size)
    ax.set_yticks([block * step_y + 1 + y for block in range(down) for y in places], STATES * down, size=size)
    for label in ax.get_xticklabels():
        label.set(rotation=40, ha="right", rotation_mode="anchor")
    return ax


def sample_states(results: Poolable, ax: Axes | None = None) -> Axes:
    """A row for each sample, with its state at each step. Samples with the same course lie together."""
    found = _with_states(results)
    steps, colours = found.steps, STATE_COLOURS | {_NOT_RATED: "#f6f6f6"}
    codes = {state: code for code, state in enumerate(("right", "several", "unreadable", "wrong", _NOT_RATED))}

    def course(track: Track) -> tuple[tuple[int, ...], tuple[int, ...]]:
        changes = tuple(steps.index(pair.to_step) for pair in track.pairs if pair.label == "wrong_to_wrong")
        return tuple(codes[track.states.get(step, _NOT_RATED)] for step in reversed(steps)), changes

    courses, counts = zip(*sorted(Counter(map(course, found.tracks)).items()), strict=True)
    grid, edges = np.array([states[::-1] for states, _ in courses]), np.cumsum([0, *counts])
    ax = prepared(ax, PAGE_WIDTH, 3.8, f"{subject(found)}: the state of each of {len(found.tracks)} samples")
    palette = ListedColormap([colours[state] for state in codes])
    ax.pcolormesh(
        np.arange(len(steps) + 1) - 0.5, edges, grid, cmap=palette, vmin=0, vmax=len(codes), ec="face", lw=0.4
    )
    ax.vlines(np.arange(1, len(steps)) - 0.5, 0, edges[-1], "white", lw=0.8 if len(steps) <= _MANY else 0.2)
    keys = [Patch(fc=colours[one], label=one) for one in colours if one != _NOT_RATED or codes[one] in grid]
    if marks := [(x - 0.5, edges[y], edges[y + 1]) for y, (_, changes) in enumerate(courses) for x in changes]:
        x, top, bottom = np.transpose(marks)
        ax.vlines(x, top, bottom, INK, lw=5 if len(steps) <= _MANY else 1.5)
        keys.append(Patch(fc=INK, label="wrong→wrong′"))
    shown = [index for index, step in enumerate(steps) if len(steps) <= 2 * _MANY or step == 1 or step % 5 == 0]
    ax.set_xticks(shown, [str(steps[index]) for index in shown])
    ax.set_ylim(edges[-1], 0)
    ax.locator_params(axis="y", integer=True)
    ax.set_xlabel("Denoising step", fontsize=TEXT)
    ax.set_ylabel("Samples, sorted by their states", fontsize=TEXT)
    ax.legend(handles=keys, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=TEXT, handlelength=1)
    return ax


def _with_states(results: Poolable) -> Pool:
    if not (found := pool(results)).has_states or not found.tracks:
        raise ValueError("this figure needs the states of snapshots at several steps")
    return found


def _shade(ax: Axes, percent: np.ndarray) -> QuadMesh:
    """On a square-root scale, since the rare cells are the ones of interest."""
    x, y = (np.arange(size + 1) - 0.5 for size in reversed(percent.shape))
    mesh = ax.pcolormesh(x, y, percent, cmap="Blues", norm=PowerNorm(0.5, 0, 100), ec="white", lw=1)
    ax.set_ylim(y[-1], y[0])
    return mesh

"""Figures of estimates with their intervals."""

from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation

from trajprobe.analysis.estimates import Estimate
from trajprobe.analysis.plots.style import INK, LABEL_STYLES, PAGE_WIDTH, SMALL, TEXT, prepared, subject, write
from trajprobe.analysis.pooling import Pool, Poolable, Source, pool
from trajprobe.analysis.results import compare
from trajprobe.analysis.tables import HEADINGS, transitions
from trajprobe.hooks.steps import choose_steps

_SIGMAS = (0.99, 0.95, 0.9, 0.75, 0.5, 0.25, 0.1, 0.02, 0)
_NUDGES = {"right_to_wrong": -3, "wrong_to_wrong": 3}  # in points, so that equal rates do not hide each other
_MARGIN = 0.005  # keeps σ = 0 and σ = 1 on a logit axis


def rates_by_sigma(results: Poolable, ax: Axes | None = None) -> Axes:
    """Each label's rate with its 95% interval, at the noise level σ at which the pair ends.

    σ is on a logit scale, which is linear in the log of the signal-to-noise ratio. The band is the interval in which
    one expert hands over to the next. Where σ is not known, or differs between the runs, the axis shows steps.
    """
    found = pool(results)
    if not (rows := sorted((row for row in transitions(found) if row.n), key=lambda row: row.to_step or 0)):
        raise ValueError("no step pairs are labelled")
    schedule, steps = _schedule(found), found.steps
    places = {step: _logit(schedule[step][0]) if schedule else float(np.log(max(step, 0.5))) for step in steps}
    ax = prepared(
        ax, PAGE_WIDTH, 3.5, f"{subject(found)}: each label at the end of its interval", "left", "bottom", "top"
    )
    few, x = len(rows) <= 10, [places[row.to_step or 0] for row in rows]
    for label, (colour, marker) in LABEL_STYLES.items():
        y = np.array([row.cells[label].percent for row in rows], float)
        low, high = np.array([row.cells[label].ci95 for row in rows], float).T
        aside = ax.transData + ScaledTranslation(_NUDGES.get(label, 0) * few / 72, 0, ax.figure.dpi_scale_trans)
        ax.plot(
            x,
            y,
            marker=marker,
            ms=4 if few else 2,
            c=colour,
            lw=1.2,
            label=HEADINGS[label],
            transform=aside,
            clip_on=False,
        )
        if few:
            ax.vlines(x, low, high, colour, lw=0.8, alpha=0.7, transform=aside)
        else:
            ax.fill_between(x, low, high, fc=colour, alpha=0.12)
    for before, after in pairwise(steps if schedule else []):
        if (one := schedule[before][1]) != (other := schedule[after][1]):
            name = f"expert switch,\n{one} to {other}".replace("_", " ")
            ax.axvspan(places[before], places[after], fc="#e8e8e8", zorder=0, label=name)
    ax.set_yscale("function", functions=(lambda y: np.sign(y) * np.sqrt(np.abs(y)), lambda y: np.sign(y) * y**2))
    ax.set_ylim(-0.1, 100)
    ax.set_yticks([0, 1, 5, 10, 25, 50, 75, 100])
    pad = 0.04 * (max(x) - min(x)) or 1
    ax.set_xlim(min(x) - pad, max(x) + pad)
    shown = [row.to_step or 0 for row in rows if few or row.to_step in choose_steps(None, steps[-1])]
    ax.set_xticks([places[step] for step in shown], list(map(str, shown)), minor=bool(schedule))
    if schedule:
        sigmas = [sigma for sigma in _SIGMAS if min(x) - pad <= _logit(sigma) <= max(x) + pad]
        sigmas = sigmas if len(sigmas) > 1 else [round(schedule[step][0], 3) for step in shown]
        ax.set_xticks(list(map(_logit, sigmas)), list(map(str, sigmas)))
        ax.xaxis.remove_overlapping_locs = False
        ax.tick_params("x", which="minor", bottom=False, labelbottom=False, top=True, labeltop=True, labelsize=TEXT)
        write(ax, -0.01, 1.05, "Step", ha="right", transform=ax.transAxes)
    ax.set_xlabel("Noise level σ (logit scale)" if schedule else "Denoising step", fontsize=TEXT)
    ax.set_ylabel("% of pairs (square-root scale)", fontsize=TEXT)
    ax.grid(axis="y", color="#e3e3e3", lw=0.5)
    ax.set_axisbelow(True)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=TEXT)
    return ax


def differences(first: Source, second: Source, ax: Axes | None = None, *, mixed: bool = False) -> Axes:
    """The second run minus the first, paired by instance, with 95% intervals."""
    table = compare(first, second, mixed=mixed).tables[0]
    ax = prepared(ax, PAGE_WIDTH, 0.9 + 0.23 * len(table.lines), table.title.replace(", ×100", ""), "bottom")
    for y, line in enumerate(table.lines):
        change = line.cells[-1]
        assert isinstance(change, Estimate) and change.ci95 and change.percent is not None
        ax.plot(change.ci95, [y, y], c=INK, lw=1)
        ax.plot(change.percent, y, "o", ms=4, c=LABEL_STYLES["wrong_to_right"][0])
        text = " ".join(table.text(change))
        write(ax, 1.02, y, text, SMALL, ha="left", transform=ax.get_yaxis_transform(), in_layout=True)
    ax.axvline(0, c="#999999", lw=0.7, zorder=0)
    ax.set_yticks(range(len(table.lines)), [line.names[0] for line in table.lines])
    ax.tick_params(axis="y", length=0)
    ax.set_ylim(len(table.lines) - 0.5, -0.5)
    ax.set_xlabel("Difference in points, with its 95% interval", fontsize=TEXT)
    return ax


def _schedule(found: Pool) -> dict[int, tuple[float, str | None]]:
    """σ and the expert at each step, if every decoded sample has the same."""
    facts = {id(track.rows.facts): track.rows.facts for track in found.tracks if track.rows and track.rows.digests}
    schedules = {
        tuple((round(one[step]["sigma"], 4), one[step]["expert"]) for step in found.steps if step in one)
        for one in facts.values()
    }
    if len(found.runs) < len(found.members) or len(schedules) != 1 or len(only := schedules.pop()) < len(found.steps):
        return {}
    return dict(zip(found.steps, only, strict=True))


def _logit(sigma: float) -> float:
    return float(np.log((1 - sigma + _MARGIN) / (sigma + _MARGIN)))

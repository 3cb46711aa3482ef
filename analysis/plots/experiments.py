"""Figures of interventions, and of best-of-N."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from trajprobe.analysis.best_of import BestOf, Policy, found_in
from trajprobe.analysis.branches import Contrast, contrasts_in, series
from trajprobe.analysis.estimates import Estimate
from trajprobe.analysis.plots.style import INK, PAGE_WIDTH, SMALL, TEXT, prepared
from trajprobe.analysis.run import Run

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's
_STYLES = {"recovery": ("o", "-"), "damage": ("v", ":")}


def recovery_curve(run: str | Path | Run, ax: Axes | None = None, *, rater: str | None = None) -> Axes:
    """Recovery and damage by the step after which each intervention was made, with 95% intervals."""
    return draw_recovery(contrasts_in(run, rater), ax)


def success_by_compute(run: str | Path | Run, ax: Axes | None = None, *, rater: str | None = None) -> Axes:
    """Plain best-of-N with its 95% intervals, and a line for pruning at each step, along which more seeds are kept."""
    return draw_success(found_in(run, rater), ax)


def draw_recovery(found: list[Contrast], ax: Axes | None = None) -> Axes:
    model, groups = found[0].run.record.settings.model, series(found)
    ax = prepared(ax, PAGE_WIDTH, 3.3, f"{model}: the end of a branch, beside its control", "left", "bottom")
    steps = sorted({one.branch.step for one in found})
    for number, (name, group) in enumerate(groups.items()):
        for side, (measure, (marker, dashes)) in enumerate(_STYLES.items()):
            aside = 0.4 * ((2 * number + side + 0.5) / (2 * len(groups)) - 0.5)  # so that intervals stay apart
            points = [(steps.index(one.branch.step) + aside, one.estimates[measure]) for one in group]
            colour = _COLOURS[number % len(_COLOURS)]
            _plot(
                ax, points, colour, marker=marker, ls=dashes, label=f"{name}: {measure}", mfc="white" if side else None
            )
    ax.set_xticks(range(len(steps)), list(map(str, steps)))
    ax.set_xlim(-0.5, len(steps) - 0.5)
    ax.set_ylim(-2, 102)
    return _labelled(ax, "Edited after step", "% of samples")


def draw_success(found: BestOf, ax: Axes | None = None) -> Axes:
    title = f"{found.run.record.settings.model}: best of {found.count} seeds on {len(found.instances)} instances"
    ax = prepared(ax, PAGE_WIDTH, 3.3, title, "left", "bottom")

    def points(policies: list[Policy]) -> list[tuple[float, Estimate]]:
        return [(one.compute, one.success) for one in policies]

    plain = [one for one in found.policies if not one.step]
    _plot(ax, points([one for one in plain if one.finished]), INK, marker="s", label="plain")
    if patient := [one for one in plain if not one.finished]:
        _plot(ax, points(patient), INK, marker="*", ms=8, ls="", label="plain, until right")
    shades = matplotlib.colormaps["viridis"](np.linspace(0.9, 0.25, len(found.steps)))
    for step, shade in zip(found.steps, shades, strict=True):
        chosen = points([one for one in found.policies if one.step == step])
        _plot(ax, chosen, tuple(shade), len(found.steps) == 1, marker="o", label=f"pruned at step {step}")
    ax.set_xlim(left=0)
    return _labelled(ax, f"Compute, % of plain best-of-{found.count}'s", "Success, % of instances")


def _plot(ax: Axes, points: list[tuple[float, Estimate]], colour: object, bars: bool = True, **style: object) -> None:
    known = np.array([(x, one.percent, *one.ci95) for x, one in points if one.ci95], float).reshape(-1, 4).T
    ax.plot(*known[:2], **{"c": colour, "ms": 4, "lw": 1.2, "clip_on": False} | style)  # type: ignore[arg-type]
    if bars:
        ax.vlines(known[0], *known[2:], color=colour, lw=0.8, alpha=0.5)


def _labelled(ax: Axes, across: str, up: str) -> Axes:
    ax.set_xlabel(across, fontsize=TEXT)
    ax.set_ylabel(up, fontsize=TEXT)
    ax.grid(axis="y", color="#e3e3e3", lw=0.5)
    ax.set_axisbelow(True)
    many = len(ax.get_legend_handles_labels()[0]) > 16
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=SMALL if many else TEXT, ncols=1 + many)
    return ax

"""What the figures share: colours, type, and how they get an axis and are saved."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
lazy from matplotlib import pyplot

from trajprobe.analysis.pooling import Pool

# Okabe and Ito's colours. The states also differ in lightness, so they survive printing in grey.
STATE_COLOURS = {"right": "#0072b2", "wrong": "#e69f00", "several": "#f1d3e3", "unreadable": "#8c8c8c"}
LABEL_STYLES = {
    "unreadable": ("#777777", "s"),
    "stable": ("#56b4e9", "o"),
    "right_to_wrong": ("#d55e00", "v"),
    "wrong_to_right": ("#0072b2", "^"),
    "wrong_to_wrong": ("#cc79a7", "D"),
}
INK, SMALL, TEXT = "#1c2128", 7, 8.5
PAGE_WIDTH = 6.5  # inches

_SAVING: dict[Any, Any] = {"pdf.fonttype": 42, "svg.hashsalt": "trajprobe"}  # publishers refuse Type 3 fonts
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
_unmanaged = ContextVar("unmanaged", default=False)


@contextmanager
def off_screen() -> Iterator[None]:
    """Within it, new figures are not pyplot's, so they need no display and no closing."""
    token = _unmanaged.set(True)
    try:
        yield
    finally:
        _unmanaged.reset(token)


def prepared(ax: Axes | None, width: float, height: float, title: str, *spines: str) -> Axes:
    """The given axis, or one in a new figure of this size, with only these spines."""
    if ax is None:
        if _unmanaged.get():
            figure = Figure((width, height), layout="constrained")
        else:
            figure = pyplot.figure(figsize=(width, height), layout="constrained")
        ax = figure.add_subplot()
    lines = textwrap.fill("".join(filter(str.isprintable, title)), round(12 * width), max_lines=3)
    ax.set_title(lines, loc="left", fontsize=TEXT + 0.5, parse_math=False)
    ax.tick_params(labelsize=TEXT, length=3 if spines else 0)
    for name, spine in ax.spines.items():
        spine.set_visible(name in spines)
    return ax


def write(ax: Axes, x: float, y: float, text: str, size: float = TEXT, dark: bool = False, **more: Any) -> None:
    style: dict[str, Any] = {
        "ha": "center",
        "va": "center",
        "color": "white" if dark else INK,
        "in_layout": False,
    } | more
    ax.text(x, y, text, fontsize=size, parse_math=False, **style)


def subject(pool: Pool) -> str:
    models = ", ".join(pool.models)
    return ", ".join([models, *(value for value in pool.labels.values() if value != models)])


def save(ax: Axes, target: str | Path | BinaryIO, form: str | None = None, dpi: int = 300) -> None:
    """Save an axis's figure for print, as PDF, SVG or PNG by the name's ending. The same data give the same bytes."""
    if isinstance(target, str | Path):
        form = form or Path(target).suffix.removeprefix(".").lower() or None
    figure = ax.get_figure(root=True)
    assert figure
    with matplotlib.rc_context(_SAVING):
        figure.savefig(target, format=form, dpi=dpi, metadata=_UNDATED.get(form or ""))

"""Telling titles, notes and totals from rows of pairs that have a mistake in them."""

import re

from trajprobe.analysis.sheets import grid, spelling
from trajprobe.analysis.sheets.header import Header

_TOTAL = r"(?:grand |sub-?)?(?:totals?|sum|count|mean|average|percent|n)\b.*|.* total|%"
_FIGURE = r"[\d.,%/() ]+(?: \w+)?|=.*"


def has_pair(header: Header, cells: list[str]) -> bool:
    """Whether a label or two steps stand in their columns."""
    steps = [cells[index] for index in header.step_columns]
    return _has_label(header, cells) or (bool(steps) and spelling.reads(spelling.steps, *steps))


def is_aside(header: Header, cells: list[str]) -> bool:
    """Whether a row below the header is a total or a note. In doubt it is not."""
    if _has_label(header, cells):
        return False
    first, *rest = [spelling.plain(cell) for cell in cells if spelling.tidy(cell)] or [""]
    if (re.fullmatch(_TOTAL, first) or spelling.label_in(first)) and all(re.fullmatch(_FIGURE, one) for one in rest):
        return True
    if has_pair(header, cells) or _spells_a_row(header, ",".join(cells)):
        return False
    if not rest and spelling.tidy(cells[0]):
        return True
    return not any(spelling.tidy(cells[index]) for index in header.label_columns) and not any(
        re.match(r"\d", spelling.tidy(cells[index])) for index in header.step_columns
    )


def swallows_rows(header: Header, cells: list[str]) -> bool:
    """Whether a quoted cell has taken in lines that were meant as rows."""
    return any(_spells_a_row(header, line) for cell in cells if "\n" in cell for line in cell.split("\n"))


def _has_label(header: Header, cells: list[str]) -> bool:
    return any(spelling.label_in(cells[index]) for index in header.label_columns)


def _spells_a_row(header: Header, text: str) -> bool:
    """Whether it has a row's parts, though out of place or with another delimiter."""
    parts = [part.strip('" ') for part in re.split(f"[{grid.DELIMITERS}]", text)]
    labels = sum(bool(spelling.label_in(part)) for part in parts)
    if header.intervals:
        return labels >= min(2, len(header.intervals)) and len(parts) > labels
    return labels > 0 and any(spelling.reads(spelling.step, part) or spelling.interval_in(part) for part in parts)

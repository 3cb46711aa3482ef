"""Telling titles, notes and totals from rows of pairs that have a mistake in them."""

import re

from trajprobe.analysis.sheets import grid, spelling
from trajprobe.analysis.sheets.findings import Findings
from trajprobe.analysis.sheets.header import Header, header_of, lacking

_TOTAL = r"(?:grand |sub-?)?(?:totals?|sum|count|mean|average|percent|n)\b.*|.* total|%"
_FIGURE = r"[\d.,%/() ]+(?: \w+)?|=.*"


def holds_pairs(header: Header, line: int, cells: list[str], findings: Findings) -> bool:
    """Whether a row is meant as data. One that cannot safely be read or passed over is a ValueError."""
    if "\n" in "".join(cells) and any(_swallows_rows(header, cell) for cell in cells if "\n" in cell):
        raise ValueError(grid.OPEN_QUOTE)
    if line == header.line:
        return False
    if line < header.line:
        if _has_pair(header, cells) or (not header.intervals and _spells_a_row(header, ",".join(cells))):
            raise ValueError(f"this row is above the header on line {header.line}; keep one header, at the top")
        if not any(map(spelling.label_in, _parts(",".join(cells)))):  # a title
            return False
    elif _has_label(header, cells):
        return True
    elif not _has_pair(header, cells) and not lacking(cells):
        if header_of(line, cells) != header:
            raise ValueError(f"this header has other columns than that on line {header.line}; make them the same")
        return False
    elif not _is_aside(header, cells):
        return True
    findings.note("aside", f"line {line} ({spelling.shown(' '.join(cells))})")
    return False


def _has_pair(header: Header, cells: list[str]) -> bool:
    """Whether a label or two steps stand in their columns."""
    steps = [cells[index] for index in header.step_columns]
    return _has_label(header, cells) or (bool(steps) and spelling.reads(spelling.steps, *steps))


def _is_aside(header: Header, cells: list[str]) -> bool:
    """Whether a row with no label in its place is a total or a note. In doubt it is not."""
    first, *rest = [spelling.plain(cell) for cell in cells if spelling.tidy(cell)] or [""]
    if (re.fullmatch(_TOTAL, first) or spelling.label_in(first)) and all(re.fullmatch(_FIGURE, one) for one in rest):
        return True
    if _has_pair(header, cells) or _spells_a_row(header, ",".join(cells)):
        return False
    if not rest and spelling.tidy(cells[0]):
        return True
    return not any(spelling.tidy(cells[index]) for index in header.label_columns) and not any(
        re.match(r"\d", spelling.tidy(cells[index])) for index in header.step_columns
    )


def _swallows_rows(header: Header, cell: str) -> bool:
    """Whether a quoted cell has taken in lines that were meant as rows."""
    lines = cell.split("\n")
    rows = [parts for line in lines[1:] if len(parts := _parts(line)) > 1]
    return any(_spells_a_row(header, line) for line in lines) or any(_has_pair(header, header.pad(row)) for row in rows)


def _has_label(header: Header, cells: list[str]) -> bool:
    return any(map(spelling.label_in, map(cells.__getitem__, header.label_columns)))


def _parts(text: str) -> list[str]:
    return [part.strip('" ') for part in re.split(f"[{grid.DELIMITERS}]", text)]


def _spells_a_row(header: Header, text: str) -> bool:
    """Whether it has a row's parts, though out of place or with another delimiter."""
    parts = _parts(text)
    labels = sum(bool(spelling.label_in(part)) for part in parts)
    if header.intervals or not labels:
        return labels > 1 or (labels == 1 and len(parts) > len(header.intervals))
    return len(parts) > 2 and any(spelling.reads(spelling.whole, part) or spelling.interval_in(part) for part in parts)

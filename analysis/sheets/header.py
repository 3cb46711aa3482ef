"""Finding the header, and what each of its columns holds."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from trajprobe.analysis.sheets import grid, spelling

SEARCHED_ROWS = 100
_SEARCHED_CHARACTERS = 200_000
_LONGEST_HEADING = 200
_EXAMPLE = "a header is like: instance, from_step, to_step, label"
_NAMES = {  # matched against a heading's letters and digits
    "model": "(video)?model(name|id)?|checkpoint|generator",
    "task": "task(name|id|type)?",
    "instance": "(instance|sample|item|video|clip|example|case|problem|puzzle)(id|name|no|nr|number)?"
    "|id|name|file(name)?",
    "seed": "(random|noise)?seed(id|no|nr|number)?",
    "from_step": "(from|start|first|begin|before|earlier)(step)?|step(from|start|before|a|1|i)",
    "to_step": "(to|end|second|last|next|after|later)(step)?|step(to|end|after|b|2|j)",
    "label": "(pair|transition|human|manual|final|my)?label|labels|transition(type)?|category|class|annotation|verdict"
    "|outcome|result|judge?ment|rating",
    "interval": "(step)?(interval|pair|range)|steps|fromto|transition",
    "level": "(difficulty)?level|lv|lvl|difficulty",
    "from_state": "(from|start)state|state(from|before)",
    "to_state": "(to|end)state|state(to|after)",
    "label_several_as_wrong": "(label)?severalaswrong",
    "domain": "domain",
    "skills": "skills?(tags?)?",
}


@dataclass(frozen=True)
class Header:
    line: int = field(compare=False)
    cells: list[str] = field(compare=False)
    columns: dict[str, int]
    intervals: dict[int, tuple[int, int]]  # by column, in the wide form

    @cached_property
    def step_columns(self) -> list[int]:
        return [self.columns[name] for name in ("from_step", "to_step", "interval") if name in self.columns]

    @cached_property
    def label_columns(self) -> list[int]:
        return sorted(self.intervals, key=self.intervals.__getitem__) or [self.columns["label"]]

    @cached_property
    def read(self) -> set[int]:
        return {*self.columns.values(), *self.intervals}

    def heading(self, index: int) -> str:
        return self.cells[index].strip() if index < len(self.cells) else ""

    def pad(self, cells: list[str]) -> list[str]:
        """A cell for each column that is read, and a last, empty one that stands in for any absent column."""
        cells += [""] * (max(0, self._width - len(cells)) + 1)
        return cells

    @cached_property
    def _width(self) -> int:
        return max(self.read) + 1


def find_header(text: str) -> tuple[Header, str]:
    """The row that is most like a header, and the delimiter that splits it so."""
    cut = max(text.rfind(end, 0, _SEARCHED_CHARACTERS) for end in "\r\n") + 1
    head, rows = text[:cut] if len(text) > _SEARCHED_CHARACTERS else text, []
    for delimiter in grid.delimiters(text):
        with suppress(ValueError):  # quotes that balance under one delimiter need not under another
            for line, cells in islice(grid.lines(head, delimiter), SEARCHED_ROWS):
                rows.append((line, cells, delimiter))
    if not text.strip(grid.DELIMITERS + " \r\n"):
        raise ValueError("the file is empty")
    line, cells, delimiter = max(rows, key=lambda row: _likeness(row[1]), default=(1, [], ""))
    if len(missing := lacking(cells)) == 3:
        raise ValueError(f"no header is in the first {SEARCHED_ROWS} rows; {_EXAMPLE}")
    if missing:
        raise ValueError(f"line {line}: the header has no column for {' or '.join(missing)}; {_EXAMPLE}")
    try:
        return header_of(line, cells), delimiter
    except ValueError as error:
        raise ValueError(f"line {line}: {error}") from error


def lacking(cells: list[str]) -> list[str]:
    """What keeps a row from being a header."""
    found = _candidates(cells)
    wide = bool(_interval_columns(cells)) and not _has_steps(found) and not any(map(spelling.label_in, cells))
    needs = {
        "the instance": "instance" in found,
        "the two steps": wide or _has_steps(found),
        "the label": wide or "label" in found,
    }
    return [need for need, met in needs.items() if not met]


def header_of(line: int, cells: list[str]) -> Header:
    found, intervals = _candidates(cells), {}
    if not _has_steps(found):
        intervals = {index: spelling.steps(cells[index]) for index in _interval_columns(cells)}
        unused = {"from_step", "to_step", "label", "from_state", "to_state", "label_several_as_wrong"}
    else:
        unused = {"interval"} if {"from_step", "to_step"} <= found.keys() else {"from_step", "to_step"}
    if not {"from_state", "to_state"} <= found.keys():
        unused |= {"from_state", "to_state"}
    columns = {name: indices for name, indices in found.items() if name not in unused}
    for name, indices in columns.items():
        if len(indices) > 1:
            rivals = " and ".join(spelling.shown(cells[index]) for index in indices)
            raise ValueError(f'the columns {rivals} could each be the {name}; name just one of them "{name}"')
    return Header(line, cells, {name: index for name, (index,) in columns.items()}, intervals)


def _likeness(cells: list[str]) -> tuple[int, bool, int]:
    """A title such as "Name, 2026-04-10" can pass for a wide header, but a poorer one than the true header."""
    found = _candidates(cells)
    return -len(lacking(cells)), _has_steps(found), len(found) + len(_interval_columns(cells))


def _candidates(cells: list[str]) -> dict[str, list[int]]:
    """The columns that could hold each thing. An exact name rules out the rest."""
    words = {index: _letters(re.sub(r"\([^()]*\)", "", cell)) for index, cell in _short(cells)}
    found: dict[str, list[int]] = {}
    for name, pattern in _NAMES.items():
        taken = found.get("label")  # "Transition" heads the labels, unless another column does
        fitting = [index for index, word in words.items() if re.fullmatch(pattern, word) and [index] != taken]
        if fitting:
            found[name] = [index for index in fitting if _letters(cells[index]) == _letters(name)] or fitting
    return found


def _interval_columns(cells: list[str]) -> list[int]:
    return [index for index, cell in _short(cells) if spelling.interval_in(cell) or spelling.is_date(cell)]


def _short(cells: list[str]) -> list[tuple[int, str]]:
    return [(index, cell) for index, cell in enumerate(cells) if 0 < len(cell) <= _LONGEST_HEADING]


def _letters(cell: str) -> str:
    return re.sub(r"[\W_]", "", spelling.plain(cell))


def _has_steps(found: dict[str, list[int]]) -> bool:
    return "interval" in found or {"from_step", "to_step"} <= found.keys()

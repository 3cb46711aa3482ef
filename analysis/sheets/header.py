"""Finding the header, and what each of its columns holds."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from trajprobe.analysis.sheets import grid, spelling

SEARCHED_ROWS = 100
_NAMES = {  # matched against a heading's letters and digits
    "model": "(video)?model(name|id)?|checkpoint|generator",
    "task": "task(name|id|type)?",
    "instance": "(instance|sample|item|video|clip|example|case|problem|puzzle)(id|name|no|nr|number)?|id|name|file(name)?",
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

    @property
    def step_columns(self) -> list[int]:
        return [self.columns[name] for name in ("from_step", "to_step", "interval") if name in self.columns]

    @property
    def label_columns(self) -> list[int]:
        return list(self.intervals) or [self.columns["label"]]

    @property
    def unread(self) -> list[int]:
        return sorted(set(range(len(self.cells))) - {*self.columns.values(), *self.intervals})


def find_header(text: str) -> tuple[Header, str]:
    """The first row with all the columns that are needed, and the delimiter that splits it so."""
    nearest = []
    for delimiter in grid.delimiters(text):
        tried = []
        with suppress(ValueError):  # the quotes of one delimiter need not balance under another
            for row in islice(grid.lines(text, delimiter), SEARCHED_ROWS):
                tried.append(row)
        for line, cells in tried:
            if not (missing := lacking(cells)):
                try:
                    return header_of(line, cells), delimiter
                except ValueError as error:
                    raise ValueError(f"line {line}: {error}") from error
            nearest.append((len(missing), line, missing))
    if not nearest:
        raise ValueError("the file is empty")
    count, line, missing = min(nearest)
    problem = (
        f"line {line}: the header has no column for {' or '.join(missing)}" if count < 3 else "no header was found"
    )
    raise ValueError(f"{problem}; a header is like: instance, from_step, to_step, label")


def lacking(cells: list[str]) -> list[str]:
    """What keeps a row from being a header."""
    found = _candidates(cells)
    wide = any(spelling.interval_in(cell) or spelling.is_date(cell) for cell in cells)
    wide = wide and not any(map(spelling.label_in, cells))
    needs = {
        "the instance": "instance" in found,
        "the two steps": wide or _has_steps(found),
        "the label": "label" in found or (wide and not _has_steps(found)),
    }
    return [need for need, met in needs.items() if not met]


def header_of(line: int, cells: list[str]) -> Header:
    found, intervals = _candidates(cells), {}
    if not _has_steps(found):
        named = [index for index, cell in enumerate(cells) if spelling.interval_in(cell) or spelling.is_date(cell)]
        intervals = {index: spelling.steps(cells[index]) for index in named}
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


def _candidates(cells: list[str]) -> dict[str, list[int]]:
    """The columns that could hold each thing. An exact name rules out the rest."""
    words = {index: re.sub(r"\(.*\)|[\W_]", "", spelling.plain(cell)) for index, cell in enumerate(cells) if cell}
    found: dict[str, list[int]] = {}
    for name, pattern in _NAMES.items():
        fitting = [index for index, word in words.items() if re.fullmatch(pattern, word)]
        if found.get("label") and len(found["label"]) == 1:  # "transition" can head the labels or the intervals
            fitting = [index for index in fitting if index not in found["label"]]
        exact = [
            index for index in fitting if re.sub(r"[\W_]", "", spelling.plain(cells[index])) == name.replace("_", "")
        ]
        if fitting:
            found[name] = exact or fitting
    return found


def _has_steps(found: dict[str, list[int]]) -> bool:
    return "interval" in found or {"from_step", "to_step"} <= found.keys()

"""A table as it is shown, whichever form it then takes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from trajprobe.analysis.estimates import Estimate

Cell = Estimate | float | str | None
NOTHING = "–"
RECORD_COLUMNS = ["table", "group", "row", "column", "value", "low", "high", "count", "n"]


@dataclass(frozen=True)
class Line:
    """`key` names it for scripts, where its `names` are for reading. The paper's own lines are `quoted`."""

    names: tuple[str, ...]
    cells: list[Cell]
    key: str | None = None
    quoted: bool = False


@dataclass(frozen=True)
class Table:
    """`stubs` head the lines' names, and `columns` their cells. With `fractions`, each count has its own total."""

    key: str
    title: str
    stubs: tuple[str, ...]
    columns: dict[str, str]
    lines: list[Line]
    notes: list[str] = field(default_factory=list)
    fractions: bool = False
    group: str = "all"

    def text(self, cell: Cell) -> tuple[str, str]:
        """The figure, and its interval."""
        if not isinstance(cell, Estimate):
            return NOTHING if cell is None else f"{cell:.1f}" if isinstance(cell, float) else str(cell), ""
        if cell.ci95 is None:
            return "0 of 0" if self.fractions and cell.counted else NOTHING, ""
        figure = f"{cell.percent:+.1f}" if cell.least < 0 else f"{cell.percent:.1f}"
        if cell.counted:
            figure += f" ({cell.count}/{cell.n})" if self.fractions else f" ({cell.count})"
        elif self.fractions:
            figure += f" (n={cell.n})"
        return figure, "[{:.1f}, {:.1f}]".format(*cell.ci95)

    def shown_names(self) -> Iterator[tuple[Line, list[str]]]:
        """Each line with its names, of which those that only repeat the line above are blank."""
        above: tuple[str, ...] = ()
        for line in self.lines:
            last = len(line.names) - 1
            same = [index < last and line.names[: index + 1] == above[: index + 1] for index in range(last + 1)]
            yield line, ["" if repeated else name for name, repeated in zip(line.names, same, strict=True)]
            above = line.names

    def records(self) -> Iterator[dict[str, Any]]:
        """One for each figure of ours."""
        for line in self.lines:
            for column, cell in zip(self.columns, line.cells, strict=True):
                if line.quoted or cell is None or isinstance(cell, str):
                    continue
                row = line.key or " ".join(line.names)
                place = {"table": self.key, "group": self.group, "row": row, "column": column}
                if isinstance(cell, Estimate):
                    low, high = cell.ci95 or (None, None)
                    yield place | {"value": cell.percent, "low": low, "high": high, "count": cell.count, "n": cell.n}
                else:
                    yield place | {"value": cell} | dict.fromkeys(("low", "high", "count", "n"))

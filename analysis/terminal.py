"""Tables, for a terminal."""

import rich.table
from rich import box
from rich.console import Console
from rich.segment import Segment, Segments

from trajprobe.analysis.display import Table

_WIDEST_NAME, _GAP = 32, 4


def print_tables(tables: list[Table], notes: list[str], console: Console) -> None:
    """Side by side where they fit. A figure is never cut or folded to fit: a wide table is printed wide."""
    shelves: list[list[rich.table.Table]] = []
    room, unbounded = 0, console.options.update_width(10_000)
    for table in map(_drawn, tables):
        table.width = console.measure(table, options=unbounded).maximum
        if table.width > room:
            shelves.append([])
            room = console.width
        shelves[-1].append(table)
        room -= table.width + _GAP
    for shelf in shelves:
        beside = rich.table.Table.grid(padding=(0, _GAP))
        beside.add_row(*shelf)
        for line in console.render_lines(beside, unbounded, pad=False):
            console.print(Segments([*line, Segment.line()]), end="")
        console.print()
    for note in dict.fromkeys([*notes, *(note for table in tables for note in table.notes)]):
        console.print(_printable(note))


def _drawn(table: Table) -> rich.table.Table:
    widest = _WIDEST_NAME * (2 if len(table.columns) == 1 else 1)
    columns = [rich.table.Column(_printable(stub), overflow="fold", max_width=widest) for stub in table.stubs]
    for heading in table.columns.values():
        narrow = heading.replace(" ", "\n") if len(heading) > 12 and len(table.columns) > 4 else heading
        columns.append(rich.table.Column(_printable(narrow, keep="\n"), justify="right"))
    drawn = rich.table.Table(
        *columns,
        title=_printable(table.title),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=0,
        min_width=min(len(table.title), 79),
    )
    joint = " " if len(table.columns) == 1 else "\n"
    for line, names in table.shown_names():
        cells = [f" {figure}{joint if interval else ''}{interval}" for figure, interval in map(table.text, line.cells)]
        drawn.add_row(*map(_printable, names), *cells, style="italic" if line.quoted else None)
    return drawn


def _printable(text: str, keep: str = "") -> str:
    """A name from a file must not steer the terminal."""
    return "".join(" " if (sign < " " and sign not in keep) or "\x7f" <= sign <= "\x9f" else sign for sign in text)

"""From a file's rows to its pairs."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

from trajprobe.analysis.rows import Pair
from trajprobe.analysis.sheets import asides, grid, samples, spelling, verdicts
from trajprobe.analysis.sheets.findings import Findings
from trajprobe.analysis.sheets.header import Header, find_header, header_of, lacking
from trajprobe.probes.collector import collector_paused


@dataclass(frozen=True)
class Sheet:
    path: Path
    pairs: list[Pair]  # in the file's order, each once
    given: frozenset[str]  # which of model, task, instance, seed, level, from_state, to_state, domain, skills it has
    domains: dict[tuple[str, str], str]  # by task and instance
    skills: dict[tuple[str, str], list[str]]
    notices: list[str]


@collector_paused()
def read_sheet(path: Path) -> Sheet:
    """Whatever is wrong with the file is one ValueError, which begins with the path."""
    try:
        text = grid.text_of(path)
        header, delimiter = find_header(text)
        return _Reader(path, header, list(grid.lines(text, delimiter))).sheet()
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


class _Reader:
    def __init__(self, path: Path, header: Header, rows: list[grid.Line]) -> None:
        self._path, self._header, self._rows, self._findings = path, header, rows, Findings()
        self._width = len(header.cells)
        for _, cells in rows:
            cells += [""] * (self._width - len(cells)) + [""]  # the last stands in for any absent column
        labels = header.label_columns
        self._labelled = [row for _, row in rows if any(map(spelling.label_in, map(row.__getitem__, labels)))]
        self._columns = {name: at for name, at in header.columns.items() if name == "instance" or self._filled(at)}
        about = [name for name in samples.COLUMNS if name in self._columns]
        self._samples = samples.Samples(about, path.stem, self._findings)
        self._about, self._steps = _getter([self._columns[name] for name in about]), _getter(header.step_columns)
        beside = [self._columns.get(name, -1) for name in verdicts.COLUMNS]
        self._slots = [(index, header.intervals.get(index), _getter([index, *beside])) for index in labels]
        self._whose: dict[tuple[str, ...], samples.Who] = {}
        self._found: dict[tuple[samples.Who, tuple[int, int]], tuple[verdicts.Verdict, int]] = {}

    def sheet(self) -> Sheet:
        for line, cells in self._rows:
            try:
                if self._holds_pairs(line, cells):
                    self._take(line, cells)
            except ValueError as error:
                self._findings.error(line, error)
        self._findings.check()
        if not self._found:
            raise ValueError(f"no pair is labelled below the header on line {self._header.line}")
        self._note_unread()
        levels, domains, skills = map(self._samples.trait, samples.TRAITS)
        pairs = [
            Pair._make((*who, *steps, label, levels.get(who[1:3], [""])[0], before, after, lenient))
            for (who, steps), ((label, before, after, lenient), _) in self._found.items()
        ]
        given = frozenset(self._columns) & {*samples.COLUMNS, "from_state", "to_state"}
        domain_of = {instance: domain for instance, (domain,) in domains.items()}
        return Sheet(self._path, pairs, given, domain_of, skills, self._findings.notices())

    def _holds_pairs(self, line: int, cells: list[str]) -> bool:
        header = self._header
        if "\n" in "".join(cells) and asides.swallows_rows(header, cells):
            raise ValueError(grid.OPEN_QUOTE)
        if line <= header.line:
            if line < header.line and asides.has_pair(header, cells):
                raise ValueError(f"this row is above the header on line {header.line}; move the header to the top")
            return False
        if spelling.label_in(cells[self._slots[0][0]]):
            return True
        if not asides.has_pair(header, cells) and not lacking(cells):
            if header_of(line, cells) != header:
                raise ValueError(f"this header has other columns than that on line {header.line}; make them the same")
            return False
        if asides.is_aside(header, cells):
            self._findings.note("aside", f"line {line} ({spelling.shown(' '.join(cells))})")
            return False
        return True

    def _take(self, line: int, cells: list[str]) -> None:
        if self._header.intervals:
            self._check_strays(cells)
        if not (who := self._whose.get(about := self._about(cells))):
            who = self._whose[about] = self._samples.who(line, about)
        for index, interval, verdict_cells in self._slots:
            steps = interval or spelling.steps(*self._steps(cells))
            if not cells[index].strip():
                self._findings.note("unlabelled", f"line {line}" + (f" ({steps[0]}→{steps[1]})" if interval else ""))
                continue
            verdict, notices = verdicts.verdict(*verdict_cells(cells))
            for kind in notices:
                self._findings.note(kind, f"line {line}")
            entry = verdict, line
            if (earlier := self._found.setdefault((who, steps), entry)) is not entry:
                self._repeat(f"{spelling.shown(who[2])} at {steps[0]}→{steps[1]}", verdict, line, *earlier)

    def _repeat(self, pair: str, verdict: verdicts.Verdict, line: int, first: verdicts.Verdict, where: int) -> None:
        if verdict.label != first.label:
            self._findings.error(line, f"{pair} is {verdict.label} here, but {first.label} on line {where}")
        elif verdict != first:
            self._findings.error(line, f"{pair} has other states or another label_several_as_wrong on line {where}")
        else:
            self._findings.note("repeated", f"line {line} (as line {where})")

    def _check_strays(self, cells: list[str]) -> None:
        """In the wide form, a row that has slid sideways would put each label in another interval."""
        for index, cell in enumerate(cells):
            if not self._heading(index) and spelling.label_in(cell):
                raise ValueError(f"the label {spelling.shown(cell)} is in column {index + 1}, which has no heading")

    def _note_unread(self) -> None:
        beyond = range(self._width, max(map(len, self._labelled)) - 1)
        for index in filter(self._filled, [*self._header.unread, *beyond]):
            heading = self._heading(index)
            self._findings.note("unread", spelling.shown(heading) if heading else f"column {index + 1} (no heading)")

    def _heading(self, index: int) -> str:
        return self._header.cells[index].strip() if index < self._width else ""

    def _filled(self, index: int) -> bool:
        return not self._labelled or any(index < len(row) and row[index].strip() for row in self._labelled)


def _getter(indices: list[int]) -> Callable[[list[str]], tuple[str, ...]]:
    return itemgetter(*indices) if len(indices) > 1 else lambda cells: tuple(cells[index] for index in indices)

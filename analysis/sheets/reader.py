"""From a file's rows to its pairs."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

from trajprobe.analysis.rows import Pair
from trajprobe.analysis.sheets import asides, grid, samples, spelling, verdicts
from trajprobe.analysis.sheets.findings import Findings
from trajprobe.analysis.sheets.header import Header, find_header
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
        return _Reader(path, header, grid.lines(text, delimiter)).sheet()
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


class _Reader:
    def __init__(self, path: Path, header: Header, rows: Iterable[grid.Line]) -> None:
        self._path, self._header, self._findings = path, header, Findings()
        self._rows: list[grid.Line] = []
        for line, cells in rows:
            try:
                if asides.holds_pairs(header, line, header.pad(cells), self._findings):
                    self._rows.append((line, cells))
            except ValueError as error:
                self._findings.error(line, error)
        self._columns = {name: at for name, at in header.columns.items() if name == "instance" or self._filled(at)}
        about = [name for name in samples.COLUMNS if name in self._columns]
        self._samples = samples.Samples(about, path.stem, self._findings)
        self._about, self._steps = _getter([self._columns[name] for name in about]), _getter(header.step_columns)
        beside = [self._columns.get(name, -1) for name in verdicts.COLUMNS]
        self._slots = [
            (index, header.intervals.get(index), _getter([index, *beside])) for index in header.label_columns
        ]
        self._whose: dict[tuple[str, ...], samples.Who] = {}
        self._found: dict[tuple[samples.Who, tuple[int, int]], tuple[verdicts.Verdict, int]] = {}

    def sheet(self) -> Sheet:
        for line, cells in self._rows:
            try:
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
            raise ValueError(f"{pair} is {verdict.label} here, but {first.label} on line {where}")
        if verdict != first:
            raise ValueError(f"{pair} has other states or another label_several_as_wrong on line {where}")
        self._findings.note("repeated", f"line {line} (as line {where})")

    def _check_strays(self, cells: list[str]) -> None:
        """In the wide form, a label outside the intervals means a mistyped heading or a row that slid sideways."""
        for index, cell in enumerate(cells):
            if cell and index not in self._header.read and spelling.label_in(cell):
                heading = self._header.heading(index)
                if not heading or re.search(r"\d", heading):
                    raise ValueError(f"{spelling.shown(cell)} is in {self._column(index)}, which is not an interval")

    def _note_unread(self) -> None:
        for index in range(max(len(cells) for _, cells in self._rows) - 1):
            if index not in self._header.read and self._filled(index):
                self._findings.note("unread", self._column(index))

    def _column(self, index: int) -> str:
        heading = self._header.heading(index)
        return f"column {index + 1} ({spelling.shown(heading) if heading else 'no heading'})"

    def _filled(self, index: int) -> bool:
        return any(index < len(cells) and cells[index].strip() for _, cells in self._rows)


def _getter(indices: list[int]) -> Callable[[list[str]], tuple[str, ...]]:
    return itemgetter(*indices) if len(indices) > 1 else lambda cells: tuple(cells[index] for index in indices)

"""The three questions that are asked of runs, and their answers in every form."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

lazy import pandas as pd

from trajprobe.analysis import exports, markup
from trajprobe.analysis.comparison import comparison_by, pair_of
from trajprobe.analysis.display import RECORD_COLUMNS, Table
from trajprobe.analysis.finding import finding
from trajprobe.analysis.layout import main_tables
from trajprobe.analysis.measures import measures_by
from trajprobe.analysis.notices import error_lines, notices
from trajprobe.analysis.pooling import Pool, Poolable, Source, pool
from trajprobe.analysis.rows import Row
from trajprobe.hooks.steps import StepChoice

By = str | Iterable[str] | None
INTERVALS = "Brackets hold 95% intervals, for which the instance is the independent unit."


@dataclass(frozen=True, repr=False)
class Tables:
    """Tables with what must be said of them. A notebook shows them; each form is computed when it is asked for."""

    pool: Pool
    _tables: Callable[[], list[Table]]
    _rows: Callable[[], tuple[list[str], list[Row]]]
    _summary: Callable[[], dict[str, Any]]
    _lead: Callable[[], list[str]] = list

    @classmethod
    def of(cls, found: Pool, tables: list[Table]) -> Tables:
        records = [record for table in tables for record in table.records()]
        notes = list(dict.fromkeys(note for table in tables for note in table.notes))
        runs = [member.name for member in found.members]
        summary = {"runs": runs, "figures": records, "notes": notes, "notices": notices(found)}
        return cls(found, tables.copy, lambda: (RECORD_COLUMNS, records), summary.copy)

    @cached_property
    def tables(self) -> list[Table]:
        return self._tables()

    @cached_property
    def notes(self) -> list[str]:
        return [*self._lead(), *notices(self.pool), *error_lines(self.pool), *[INTERVALS] * bool(self.tables)]

    @property
    def frame(self) -> pd.DataFrame:
        """With the columns of `csv`."""
        columns, rows = self._rows()
        return pd.DataFrame(rows, columns=columns)

    def csv(self) -> str:
        return exports.csv_text(*self._rows())

    def summary(self) -> dict[str, Any]:
        """What --json prints."""
        return self._summary()

    def markdown(self) -> str:
        return markup.markdown(self.tables, self.notes)

    def latex(self) -> str:
        return markup.latex(self.tables, [INTERVALS, *notices(self.pool)])

    __repr__ = _repr_markdown_ = markdown


def table7(*results: Poolable, by: By = None, several_is_wrong: bool = False) -> Tables:
    """Table 7 and the scores of runs or label files, pooled and `by` run, model, task, domain, skill or level."""
    found = pool(*results)
    found.sections(*(keys := grouping(by)))  # refuses at once what could not be shown
    return Tables(
        found,
        partial(main_tables, found, keys, several_is_wrong),
        partial(exports.table7_rows, found, keys, several_is_wrong),
        partial(exports.summary, found, keys, several_is_wrong),
        partial(finding, found, several_is_wrong),
    )


def measures(*results: Poolable, by: By = None) -> Tables:
    """What Table 7 hides: other counts of self-correction, when samples commit, and more."""
    found = pool(*results)
    return Tables.of(found, measures_by(found, grouping(by)))


def compare(
    first: Source,
    second: Source,
    *,
    by: By = None,
    rater: str | None = None,
    at: StepChoice = None,
    mixed: bool = False,
) -> Tables:
    """The second run minus the first, paired by instance. The other arguments are those of `pool`."""
    found = pair_of(first, second, rater, at, mixed)
    return Tables.of(found, comparison_by(found, grouping(by)))


def grouping(by: By) -> tuple[str, ...]:
    text = by if isinstance(by, str) else " ".join(by or ())
    return tuple(text.lower().replace(",", " ").split())

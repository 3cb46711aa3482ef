"""A run's rows as data frames."""

from collections.abc import Iterable

import pandas as pd

from trajprobe.analysis.rows import SAMPLE, VERDICT_COLUMNS, Pair, Row
from trajprobe.probes.collector import collector_paused

_WHO = ["model", *SAMPLE]
READING_COLUMNS = [
    *[*_WHO, "level", "step", "sigma", "expert", "status", "error"],
    *["state", "answer", "violations", "comp", "rub", "final", "evidence", "clip", "overlay", "votes"],
]
GAP_COLUMNS = [*_WHO, "level", "part", "status", "error"]
_NUMBERS = dict.fromkeys(("comp", "rub", "final"), float)
_TRUTHS = dict.fromkeys(("strict", "last_frame", "outcome_and_process", "unanimous"), "boolean")


def pairs(rows: Iterable[Pair]) -> pd.DataFrame:
    return _frame(rows, list(Pair._fields))


def readings(rows: Iterable[Row]) -> pd.DataFrame:
    return _frame(rows, READING_COLUMNS, **_NUMBERS)


def verdicts(rows: Iterable[Row]) -> pd.DataFrame:
    return _frame(rows, VERDICT_COLUMNS, **_NUMBERS, **_TRUTHS)


def gaps(rows: Iterable[Row]) -> pd.DataFrame:
    return _frame(rows, GAP_COLUMNS)


@collector_paused()
def _frame(rows: Iterable[Row | Pair], columns: list[str], **kinds: object) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=columns).astype(kinds)

"""Table 7 and the scores for other programs: as JSON's values, and as rows of CSV."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from trajprobe.analysis import paper
from trajprobe.analysis.finding import finding
from trajprobe.analysis.layout import leaderboard
from trajprobe.analysis.notices import missing_names, notices
from trajprobe.analysis.pooling import Pool
from trajprobe.analysis.rows import Row
from trajprobe.analysis.scores import MAIN, pass_at, scores_of, usual_groupings
from trajprobe.analysis.tables import total, transitions
from trajprobe.probes.labels import LABELS

_SCORES_BY = [("domain",), ("level",), ("skill",), ("domain", "level"), ("task", "level")]
_SCORE_COLUMNS = ["scored", "planned", *(f"{name}{end}" for name in MAIN for end in ("", "_low", "_high"))]
_TABLE7_COLUMNS = [
    *["from_step", "to_step", "n", *LABELS, *(f"{label}_percent" for label in LABELS)],
    *(f"{label}_{end}" for label in LABELS for end in ("low", "high")),
    *["unplaced", "several_as_wrong", *_SCORE_COLUMNS],
    *(f"paper_{label}_percent" for label in ("stable", "wrong_to_right", "wrong_to_wrong")),
]


def summary(pool: Pool, by: tuple[str, ...], several_is_wrong: bool = False) -> dict[str, Any]:
    """What belongs to the whole is null if its runs stand apart."""
    groups = [
        _counts(group, several_is_wrong) | {"group": group.labels} for group in pool.sections(*by) if group.labels
    ]
    found: dict[str, Any] = dict.fromkeys(("pairs", "intervals", "total", "scores", "scores_by", "pass_at", "finding"))
    if pool.countable:
        useful = usual_groupings(pool)
        found |= _counts(pool, several_is_wrong)
        found["scores"] += _scores(pool.by("task") if ("task",) in useful else [])
        found["scores_by"] = {"_".join(keys): _scores(pool.by(*keys) if keys in useful else []) for keys in _SCORES_BY}
        found |= {
            "pass_at": (chances := pass_at(pool)) and vars(chances),
            "finding": finding(pool, several_is_wrong),
        }
    board, raters = leaderboard(pool, levels=True), {member.rater for member in pool.members}
    return found | {
        "several_as_wrong": several_is_wrong,
        "groups": groups,
        "paper": {
            "table7": [
                {"from_step": before, "to_step": after, "percent": cells}
                for (before, after), cells in (
                    paper.table7_cells(pool) if pool.countable and not several_is_wrong else {}
                ).items()
            ],
            "leaderboard": [
                dict(zip(["model", "level"], line.names[1:], strict=False))
                | dict(zip(board.columns, line.cells, strict=True))
                for line in board.lines
                if line.quoted
            ]
            if board
            else [],
        },
        "runs": [member.name for member in pool.members],
        "rater": raters.pop() if len(raters) == 1 else None,
        "missing": [name for run in pool.runs for name in missing_names(run)],
        "notices": notices(pool),
    }


def table7_rows(pool: Pool, by: tuple[str, ...] = (), several_is_wrong: bool = False) -> tuple[list[str], list[Row]]:
    """The columns, and a row for each group and interval. A group's scores stand in each of its rows."""
    rows = []
    for group in (group for group in pool.sections(*by) if group.labels or not by):
        beside: Row = dict(group.labels)
        for one in _scores([group]):
            beside |= {"scored": one["n"], "planned": one["planned"]}
            for name in (name for name in MAIN if one[name] is not None):
                low, high = one[f"{name}_ci95"]
                beside |= {name: round(one[name], 4), f"{name}_low": low, f"{name}_high": high}
        quoted = {} if several_is_wrong else paper.table7_cells(group)
        for steps, interval in zip(group.intervals, transitions(group, several_is_wrong), strict=True):
            row = {"from_step": interval.from_step, "to_step": interval.to_step, "n": interval.n} | beside
            row |= {"unplaced": interval.unplaced, "several_as_wrong": several_is_wrong}
            for label, cell in interval.cells.items():
                low, high = cell.ci95 or (None, None)
                row |= {label: cell.count, f"{label}_percent": cell.percent, f"{label}_low": low, f"{label}_high": high}
            rows.append(row | {f"paper_{label}_percent": text for label, text in quoted.get(steps, {}).items()})
        rows += [beside] * (not group.intervals and "scored" in beside)
    return [*dict.fromkeys(by), *_TABLE7_COLUMNS], rows


def csv_text(columns: Sequence[str], rows: Iterable[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_as_text(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _as_text(value: object) -> object:
    """Keep a spreadsheet from running a folder's name, or a model's words, as a formula."""
    if isinstance(value, dict):
        value = [f"{name}:{count}" for name, count in value.items()]
    if isinstance(value, list):
        value = " ".join("; ".join(value).split())
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def _counts(pool: Pool, several_is_wrong: bool) -> dict[str, Any]:
    rows = transitions(pool, several_is_wrong)
    labelled, intervals = sum(len(track.pairs) for track in pool.tracks), [row.summary() for row in rows]
    return {"pairs": labelled, "intervals": intervals, "total": total(rows).summary(), "scores": _scores([pool])}


def _scores(groups: list[Pool]) -> list[dict[str, Any]]:
    return [one.summary() for one in scores_of(groups)]

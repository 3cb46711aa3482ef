"""The report's page: one file, with nothing from the network."""

import base64
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2

from trajprobe.analysis.comparison import comparison_tables
from trajprobe.analysis.display import Table
from trajprobe.analysis.estimates import Estimate
from trajprobe.analysis.experiments import Experiments
from trajprobe.analysis.finding import finding
from trajprobe.analysis.layout import leaderboard, score_table, table7, usual_scores
from trajprobe.analysis.measures import corrected, measure_tables
from trajprobe.analysis.notices import missing_names, notices
from trajprobe.analysis.plots.saving import experiment_figures, usual_figures
from trajprobe.analysis.pooling import Pool
from trajprobe.analysis.report.pictures import Picture, carried, figures
from trajprobe.analysis.report.stamp import MARK
from trajprobe.analysis.rows import SAMPLE, grouped, having
from trajprobe.analysis.scores import usual_groupings
from trajprobe.analysis.tables import HEADINGS
from trajprobe.analysis.tracks import Case, Member, Track
from trajprobe.probes.collector import collector_paused

SHOWN_CORRECTIONS = 4
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Part:
    """The results of samples that can be counted together."""

    name: str | None
    finding: list[str]
    main: list[Table]
    further: dict[str, list[Table]]
    corrections: Estimate
    figures: list[Picture]
    measures: list[Table]

    @classmethod
    def of(cls, pool: Pool) -> Part:
        further = {"With “several” counted as wrong": [table7([pool], several_is_wrong=True)]}
        for keys in usual_groupings(pool):
            if not (groups := pool.by(*keys)):  # a plugin's task may have a domain and no skills
                continue
            further[f"By {' and '.join(keys)}"] = [table7(groups) if len(keys) == 1 else None, score_table(groups)]
        further["The leaderboard by level"] = [leaderboard(pool, levels=True)]
        return cls(
            name=pool.name if pool.labels else None,
            finding=finding(pool),
            main=_present([table7([pool]), score_table(usual_scores(pool)), leaderboard(pool)]),
            further={title: found for title, tables in further.items() if (found := _present(tables))},
            corrections=corrected(pool),
            figures=figures(usual_figures(pool)),
            measures=measure_tables(pool),
        )


class Selections:
    """The cases behind each cell, for the page's script. A case is a row of the samples' table and two steps."""

    def __init__(self, tracks: list[Track]) -> None:
        self._rows = {track: index for index, track in enumerate(tracks)}
        self._cases: dict[Case, int] = {}
        self._cells: list[list[int]] = []

    def add(self, cases: Iterable[Case]) -> int | None:
        """The number by which the script finds them, unless there are none."""
        if not (found := [self._cases.setdefault(case, len(self._cases)) for case in cases]):
            return None
        self._cells.append(found)
        return len(self._cells) - 1

    def data(self) -> dict[str, Any]:
        return {"cases": [(self._rows[track], *steps) for track, *steps in self._cases], "cells": self._cells}


@collector_paused()
def render(pool: Pool, homes: dict[Member, Path]) -> str:
    """`homes` says where each member's clips lie, seen from the page."""
    bases = {member: "" if home == Path() else f"{quote(home.as_posix())}/" for member, home in homes.items()}
    pair = replace(pool, paired=True)
    script = (_HERE / "report.js").read_text(encoding="utf-8")
    prompts = list(dict.fromkeys(track.prompt for track in pool.tracks))
    return _template().render(
        mark=MARK,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        pool=pool,
        notices=notices(pool),
        parts=[Part.of(part) for part in ([pool] if pool.countable else pool.by("run"))],
        comparison=comparison_tables(pair) if len(pair.members) == 2 and pair.countable else [],
        experiments=[
            (member.name, found, tables, figures(experiment_figures(found)))
            for member in pool.members
            if member.run and ((tables := (found := Experiments.on(member.run)).tables) or found.problem)
        ],
        shown_corrections=SHOWN_CORRECTIONS,
        selections=Selections(pool.tracks),
        steps=sorted({step for track in pool.tracks for step in track.readings or track.member.steps}),
        samples=_sample_rows(pool, bases, prompts),
        prompts=prompts,
        has_overlays=any("overlay" in row for track in pool.tracks for row in track.readings.values()),
        carried={bases[member] + quote(place): uri for (member, place), uri in carried(pool).items()},
        errors=[
            rows[0] | {"run": member.name}
            for member in pool.members
            if member.run
            for rows in grouped(having(member.run.gap_rows, "error"), *SAMPLE, "error").values()
        ],
        lists=_lists(pool),
        settings=(settings := [_settings(member) for member in pool.members]),
        setting_names=list(dict.fromkeys(name for one in settings for name in one)),
    )


@cache
def _template() -> jinja2.Template:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    pages.tests["estimate"] = lambda cell: isinstance(cell, Estimate)
    return pages.get_template("report.html")


def _sample_rows(pool: Pool, bases: dict[Member, str], prompts: list[str]) -> Iterable[dict[str, Any]]:
    numbers = {prompt: number for number, prompt in enumerate(prompts)}
    for track in pool.tracks:
        base, reasons = bases[track.member], track.rows.reasons if track.rows else {}
        rows = track.readings or {step: {"status": track.states.get(step, "given")} for step in track.member.steps}
        cells = {step: _cell(row.get("state") or row["status"], row, base) for step, row in rows.items()}
        for pair in track.pairs:
            reason = reasons.get((pair.from_step, pair.to_step))
            cells[pair.to_step]["label"] = f"{pair.from_step}:{HEADINGS[str(pair.label)]}" + (
                f". {reason}" if reason else ""
            )
        name = (
            f"{track.run}: {track}"
            if len(pool.members) > 1
            else f"{track.model}: {track}"
            if len(pool.models) > 1
            else track
        )
        verdict = _cell(_outcome(track.verdict), track.verdict, base) | {"kind": track.verdict["status"]}
        yield {"name": name, "prompt": numbers[track.prompt], "cells": cells, "verdict": verdict}


def _cell(text: str, row: dict[str, Any], base: str) -> dict[str, str]:
    answer = [f"Answer: {' '.join(row['answer'])}"] if row.get("answer") and "votes" in row else []
    return {
        "kind": text,
        "text": "·" if text == "given" else text,
        "clip": base + quote(row["clip"]) if "clip" in row else "",
        "overlay": base + row["overlay"] if "overlay" in row else "",
        "evidence": row.get("error") or "; ".join([*answer, *row.get("evidence", ())]),
        "label": "",
    }


def _outcome(verdict: dict[str, Any]) -> str:
    numbers = [
        f"{name} {verdict[key]:.2f}"
        for key, name in (("comp", "Comp."), ("rub", "Rub."))
        if verdict.get(key) is not None
    ]
    if (last := verdict.get("last_frame")) is not None:
        numbers.append(f"ends {'right' if last else 'wrong'}")
    if not numbers and "strict" in verdict:
        numbers.append("success" if verdict["strict"] else "failure")
    return ", ".join(numbers) or verdict["status"]


def _lists(pool: Pool) -> dict[str, list[str]]:
    origins = [origin for run in pool.runs if (origin := run.record.origin)]
    return {
        "Missing files": [name for run in pool.runs for name in missing_names(run)],
        "Files that fit no instance": [name for origin in origins for name in origin.strays],
        "Kept from an earlier command": [name for origin in origins for name in origin.kept],
    }


def _settings(member: Member) -> dict[str, Any]:
    if not (run := member.run):
        return {"rater": member.rater, "at": member.steps}
    settings = run.record.settings.model_dump(exclude_none=True)
    return (
        settings.pop("sampling", {})
        | settings
        | run.record.model_dump(include={"revision", "rater"}, exclude_none=True)
        | (run.vlm.backend.model_dump(exclude={"kind", "model", "revision"}) if run.vlm else {})
        | (run.vlm.model_dump(exclude={"backend"}) if run.vlm else {})
        | {f"fast path: {name}": " and ".join(ways) for name, ways in run.record.fast_paths.items()}
        | run.record.versions
    )


def _present(tables: list[Table | None]) -> list[Table]:
    return [table for table in tables if table]

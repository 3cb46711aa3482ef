"""Where a report goes, and what is written beside it."""

import os
import shutil
from pathlib import Path

from trajprobe.analysis import pooling
from trajprobe.analysis.branches import OUTCOME_COLUMNS
from trajprobe.analysis.experiments import Experiments
from trajprobe.analysis.exports import csv_text, table7_rows
from trajprobe.analysis.pooling import Pool, Poolable
from trajprobe.analysis.report.stamp import MARK, bears, stamp
from trajprobe.analysis.rows import SCORE_COLUMNS, VERDICT_COLUMNS, Pair
from trajprobe.analysis.tracks import Member
from trajprobe.probes.files import write_whole
from trajprobe.probes.store import RunFolder
lazy from trajprobe.analysis.report.page import render

PAGE, FILES = "report.html", "report_files"


def write_report(*results: Poolable, out: str | Path | None = None) -> Path:
    """Returns the page's path. `out` is an .html file, or a folder that is to hold all that the page shows.

    By default a single run gets its own report and CSV files, and anything else a page in the working folder.
    """
    pool = pooling.pool(*results)
    if out is None and len(pool.members) == 1 and (run := pool.members[0].run) and not run.thinned:
        return update_report(pool, redraw=True)
    out = Path(out or PAGE)
    alone = out.suffix.lower() in (".html", ".htm")
    page = out if alone else out / PAGE
    if page.exists() and not _is_report(page):
        raise ValueError(f"{page} exists, and is not a report that may be replaced; choose another --out")
    return _write_linked(pool, page) if alone else _write_to_share(pool, page)


def update_report(pool: Pool, *, redraw: bool = False) -> Path:
    """A single run's own files. The page takes seconds to draw, so it is kept if it shows these very results."""
    (run,) = pool.runs
    write_tables(pool, run.path)
    experiments = Experiments.on(run)
    if outcomes := [row for contrast in experiments.contrasts for row in contrast.rows()]:
        write_whole(run.path / "interventions.csv", csv_text(OUTCOME_COLUMNS, outcomes).encode())
    page, ending = run.path / PAGE, stamp(run, experiments)
    return page if not redraw and bears(page, ending) else _write_linked(pool, page, ending)


def _write_page(pool: Pool, page: Path, homes: dict[Member, Path], ending: str = "") -> None:
    write_whole(page, (render(pool, homes) + ending).encode())


def _write_linked(pool: Pool, page: Path, ending: str = "") -> Path:
    homes = {one: Path(os.path.relpath(one.path.resolve(), page.parent.resolve())) for one in pool.members}
    _write_page(pool, page, homes, ending)
    return page


def _write_to_share(pool: Pool, page: Path) -> Path:
    files = page.with_name(FILES)
    if files.exists() and not page.exists():
        raise ValueError(f"{files} exists, and belongs to no report; choose another --out")
    if inside := [one.path for one in pool.members if one.path.resolve().is_relative_to(files.resolve())]:
        raise ValueError(f"{inside[0]} would be replaced; move it, or choose another --out")
    homes = {member: Path(FILES, str(number)) for number, member in enumerate(pool.members, 1)}
    _write_page(pool, page, homes)
    if files.exists():
        shutil.rmtree(files)  # or another study's clips would be shared with these
    for part in pool.by("run"):
        (member,) = part.members
        write_tables(part, home := page.parent / homes[member])
        for place in _places(part, member):
            (home / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(member.path / place, home / place)
    return page


def _places(part: Pool, member: Member) -> set[str]:
    rows = (row for track in part.tracks for row in (*track.readings.values(), track.verdict))
    named = {row[name] for row in rows for name in ("clip", "overlay") if name in row}
    return {place for place in named if (member.path / place).is_file()}


def write_tables(pool: Pool, folder: Path) -> None:
    verdicts = [track.verdict for track in pool.tracks if track.rows]
    for name, (columns, rows) in {
        "pairs": (Pair._fields, (pair._asdict() for track in pool.tracks for pair in track.pairs)),
        "scores": (SCORE_COLUMNS, verdicts),
        "verdicts": (VERDICT_COLUMNS, verdicts),
        "table7": table7_rows(pool),
    }.items():
        write_whole(folder / f"{name}.csv", csv_text(columns, rows).encode())


def _is_report(path: Path) -> bool:
    if path.name == PAGE and RunFolder(path.parent).exists():
        return True
    with path.open("rb") as file:
        return MARK.encode() in file.read(1000)

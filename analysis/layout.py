"""Table 7, the scores and the leaderboard, laid out for showing."""

from itertools import product

from trajprobe.analysis import paper, scores
from trajprobe.analysis.display import Cell, Line, Table
from trajprobe.analysis.pooling import Pool
from trajprobe.analysis.scores import Scores, score_remarks, scores_of
from trajprobe.analysis.tables import HEADINGS, total, transitions
from trajprobe.probes.suites.vgi_tasks import DOMAINS

PAPER = "paper"


def main_tables(pool: Pool, by: tuple[str, ...], several_is_wrong: bool = False) -> list[Table]:
    groups = pool.sections(*by)
    scored = score_table(groups if by else usual_scores(pool))
    return [table for table in (table7(groups, several_is_wrong), scored, leaderboard(pool, "level" in by)) if table]


def usual_scores(pool: Pool) -> list[Pool]:
    """Ungrouped, the scores still show each run or task, or else VGI-Bench's domains and levels."""
    keys = ["run"] if len(pool.members) > 1 else ["domain", "level"] if pool.on_vgi_bench else ["task"]
    return [pool, *(part for key in keys if len(parts := pool.by(key)) > 1 or key == "domain" for part in parts)]


def table7(groups: list[Pool], several_is_wrong: bool = False) -> Table | None:
    """The paper's cells go with the whole, or with each group if there is no whole."""
    keys = tuple(groups[-1].labels)
    lines, pairs, unplaced = [], [], 0
    for group in groups:
        names = tuple(group.labels.get(key, "all") for key in keys)
        quoted = {} if several_is_wrong or (group.labels and not groups[0].labels) else paper.table7_cells(group)
        rows = transitions(group, several_is_wrong)
        whole = total(rows)
        for row in [*rows, whole] if len(rows) > 1 else rows:
            lines.append(Line((*names, str(row)), [str(row.n), *row.cells.values()]))
            if cells := quoted.get((row.from_step or 0, row.to_step or 0)):
                lines.append(Line((*names, PAPER), ["", *(cells.get(label, "") for label in HEADINGS)], quoted=True))
        pairs.append(whole.n)
        unplaced = max(unplaced, whole.unplaced)
    if not any(pairs):
        return None
    title = "Table 7 with “several” counted as wrong" if several_is_wrong else "Table 7"
    if not groups[0].labels or len(groups) == 1:
        title += f": {', '.join(groups[0].models)}, {pairs[0]} pairs"
    notes = [paper.TABLE7_NOTE] * any(line.quoted for line in lines) + _overlap(keys)
    if unplaced:
        notes.append(
            f"{unplaced} pairs count in n but are in no column, since their answers were not compared or their states "
            "are not given. The intervals allow for any label that they could have."
        )
    stubs = (*map(str.capitalize, keys), "Steps")
    return Table("table7", f"{title}, % (count)", stubs, {"n": "n", **HEADINGS}, lines, notes)


def score_table(groups: list[Pool]) -> Table | None:
    if not (found := scores_of(groups)):
        return None
    columns = {name: heading for name, heading in scores.HEADINGS.items() if any(name in one.means for one in found)}
    stills = list(columns) == ["last_frame"]
    lines = [
        Line(
            (one.group.name,),
            [str(one.n) if one.n == one.planned else f"{one.n}/{one.planned}", *map(one.means.get, columns)],
        )
        for one in found
    ]
    kinds = {tuple(one.group.labels) for one in found if one.group.labels}
    stub = " and ".join(*kinds).capitalize() if len(kinds) == 1 else "Group"
    notes = [] if found[0].group.labels else score_remarks(found[0])
    return Table(
        "scores",
        f"{'Stills' if stills else 'Final videos'}, ×100",
        (stub,),
        {"n": "n", **({"last_frame": "Success"} if stills else columns)},
        lines,
        notes + _overlap(tuple(key for keys in kinds for key in keys)),
    )


def leaderboard(pool: Pool, levels: bool = False) -> Table | None:
    """Each run's Final, or its success on stills, above the paper's rows. Only on VGI-Bench's own instances."""
    if not pool.on_vgi_bench or not (runs := scores_of(pool.by("run"))):
        return None
    depths: list[str | None] = [None]
    if all(list(one.means) == ["last_frame"] for one in runs):
        measure, published, title = "last_frame", paper.IMAGE_MODELS, "Success on stills"
        columns = {"overall": "Overall"} | paper.LEVELS
    else:
        measure, published, title = "final", paper.VIDEO_MODELS, "Final"
        columns = {"overall": "Overall"} | paper.DOMAINS
        depths += paper.LEVELS if levels else []
    ours = {one.group.name if len(runs) > 1 else one.group.models[0]: one for one in runs if measure in one.means}
    if not ours:
        return None
    lines, parts = [], [None, *list(columns)[1:]]
    placed = {name: _places(one, measure) for name, one in ours.items()}
    for quoted, models in ((False, placed), (True, published)):
        for (model, values), level in product(models.items(), depths):
            names = PAPER if quoted else "ours", model, paper.LEVELS.get(level or "", "all")
            cells = [values.get((None, part) if measure == "last_frame" else (part, level)) for part in parts]
            lines.append(Line(names[: 2 + (len(depths) > 1)], cells, quoted=quoted))
    stubs, notes = ("Source", "Model", "Level")[: len(lines[0].names)], [paper.LEADERBOARD_NOTE]
    for name, one in ours.items():
        tasks = {track.task for track in one.group.tracks if track.verdict["status"] == "ok"}
        notes.append(f"{name} is scored on {one.n} samples in {len(tasks)} tasks; the benchmark has {len(DOMAINS)}.")
    return Table("leaderboard", f"{title} beside the leaderboard, ×100", stubs, columns, lines, notes)


def _places(whole: Scores, measure: str) -> dict[paper.Place, Cell]:
    """A run that lacks a domain has no overall Final."""
    run = whole.group
    parts = [whole, *scores_of([*run.by("domain"), *run.by("level"), *run.by("domain", "level")])]
    found: dict[paper.Place, Cell] = {
        (one.group.labels.get("domain"), one.group.labels.get("level")): one.means[measure] for one in parts
    }
    covered = measure != "final" or all((domain, None) in found for domain in paper.DOMAINS)
    return {place: cell for place, cell in found.items() if covered or place[0]}


def _overlap(keys: tuple[str, ...]) -> list[str]:
    return ["A sample counts under each of its task's skills, and under none if these are not known."] * (
        "skill" in keys
    )

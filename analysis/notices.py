"""What a reader of the tables must know: what is missing from them, and what to do about it."""

import shlex
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from trajprobe.analysis.pooling import Pool
from trajprobe.analysis.rows import SAMPLE, SampleRows, grouped, having
from trajprobe.analysis.run import Run
from trajprobe.analysis.sheets.findings import some
from trajprobe.analysis.tracks import MAKING, Member
from trajprobe.probes.rater_registry import PLUGIN
from trajprobe.probes.records import PERSON, OutsideSettings, Settings
from trajprobe.probes.suites.vgi_tasks import ORACLE

MINI_CAVEAT = "wan-mini is a toy model. These results show what it does, and tell nothing about Wan 2.2."
SHOWN_ERRORS = 3


def notices(pool: Pool) -> list[str]:
    return member_notices(pool) if pool.parts else _about_pooling(pool) + member_notices(pool)


def member_notices(pool: Pool) -> list[str]:
    """One that does not hold for every member begins with its member's name."""
    each = {member.name: _about(member) + _about_the_making(member) * (not pool.parts) for member in pool.members}
    found = [
        text if all(text in others for others in each.values()) else f"{name}: {text}"
        for name, texts in each.items()
        for text in texts
    ]
    return list(dict.fromkeys(found))


def _about_pooling(pool: Pool) -> list[str]:
    if pool.paired:
        return [f"These runs {pool.clash}, yet are compared."] * bool(pool.clash)
    if not pool.countable:
        return [
            f"These runs {pool.clash}, so they stand apart." if pool.clash else f"{pool.repeat}, so they stand apart."
        ]
    if len(pool.members) < 2:
        return []
    found = [f"These runs {pool.clash}, yet are counted together."] * bool(pool.clash)
    for model in pool.models:
        made = [one.settings for one in pool.members if one.settings and one.settings.model == model]
        names = [name for name in (*MAKING, "pruned_at", "suite") if len({getattr(one, name) for one in made}) > 1]
        if names := names + ["first frames or prompts"] * bool(pool.redrawn(model)):
            found.append(f"The runs of {model} differ in {', '.join(names)}, and count as one model; see --by run.")
    if len(pool.members) - len(pool.runs) > 1:
        found.append("Label files do not name their raters. These are counted together as if they had the same.")
    if unknown := [one.name for one in pool.members if one.steps and not one.settings]:
        found.append(f"The number of denoising steps is not recorded for {some(unknown)}; check that it is the same.")
    return found


def error_lines(pool: Pool) -> list[str]:
    """One sample for each of the first few kinds of error."""
    errors = grouped((row for run in pool.runs for row in having(run.gap_rows, "error")), "error")
    line = "  {task}/{instance}, seed {seed}: {error}"
    return [line.format_map(rows[0]) for rows in list(errors.values())[:SHOWN_ERRORS]]


def _about(member: Member) -> list[str]:
    if isinstance(member.source, Run):
        return _about_the_run(member.source)
    overlapping = any(later[0] < earlier[1] for earlier, later in pairwise(member.intervals))
    found = ["The file's intervals overlap, so the row for all intervals mixes probe steps."] * overlapping
    counts = Counter(pair[:4] for pair in member.source.pairs).values()
    if lacking := sum(count < len(member.intervals) for count in counts):
        found.append(
            f"{lacking} of {len(counts)} samples lack some of the file's intervals. The rates are biased if those "
            "pairs were left out for what they show, as a run's pairs.csv leaves out uncompared wrong answers."
        )
    return member.source.notices + found


def _about_the_making(member: Member) -> list[str]:
    if not (made := member.settings):
        return []
    found = []
    if made.stop_after:
        found.append(f"Denoising stopped after step {made.stop_after} of {made.final}, so there are no scores.")
    if made.suite.endswith(ORACLE):
        found.append("The prompts gave the solutions away.")
    if made.lora:
        found.append(f"The model has a LoRA, at scale {made.lora_scale:g}.")
    if made.ensemble:
        members, steps = made.ensemble.members, made.ensemble.steps
        found.append(f"Each sample is an ensemble of {members} draws of noise, averaged up to step {steps}.")
    if made.branch:
        found.append(f"This is the branch {made.branch.name} of an intervention.")
    if made.pruned_at:
        found.append(f"These samples were chosen for looking best at step {made.pruned_at}, so they are not typical.")
    return found


def _about_the_run(run: Run) -> list[str]:
    settings = run.record.settings
    found = [*_gaps(run), *_about_the_rater(run)]
    if unlisted := sum(one.unlisted for one in run.sample_rows):
        found.append(f"{unlisted} samples have no clips.json, so their clips are taken as they are, unchecked.")
    if (origin := run.record.origin) and (strays := origin.strays):
        found.append(f"{len(strays)} files or folders fit no instance, and were passed over: {_some(strays)}.")
    if origin and (kept := origin.kept):
        found.append(
            f"{len(kept)} samples are not in {origin.folder}, and count as they were taken in before: {_some(kept)}."
        )
    if run.thinned:
        found.append(f"The pairs are formed from only the steps {', '.join(map(str, settings.at))}.")
    if mixed := [f"{name}: {' and '.join(ways)}" for name, ways in run.record.fast_paths.items() if len(ways) > 1]:
        found.append(f"The samples were not all made by the same fast paths ({'; '.join(mixed)}).")
    if isinstance(settings, Settings) and settings.view == "noisy":
        found.append("These clips show the noisy latent, not the model's prediction.")
    return found + [MINI_CAVEAT] * (settings.model == "wan-mini")


def missing_names(run: Run) -> list[str]:
    """Each sample that lacks a file, with the parts that it lacks unless it lacks all."""
    seeds, parts = len({row["seed"] for row in run.verdict_rows}) > 1, len(run.record.settings.captured) + 1
    names = []
    for (task, instance, seed), gaps in sorted(grouped(having(run.gap_rows, "missing"), *SAMPLE).items()):
        lacking = ", ".join("final video" if gap["part"] == "score" else gap["part"] for gap in gaps)
        names.append(
            f"{task}/{instance}" + (f" seed {seed}" if seeds else "") + (f" ({lacking})" if len(gaps) < parts else "")
        )
    return names


def _gaps(run: Run) -> list[str]:
    settings, gaps, planned = run.record.settings, run.gap_rows, len(run.verdict_rows)
    advice = {
        "error": "have errors, and what failed is left out of the tables. Run the same command again to retry.",
        "pending": "are not made yet. If no command is at work on them, run the one that began the run again.",
        "undecoded": "are captured but not decoded. If no command is at work on them, `probe-trajectory decode RUN` "
        "makes their clips.",
        "unread": "are not fully rated. If no command is at work on them, run `probe-trajectory rate RUN`.",
        "missing": f"lack files, so the tables cover fewer: {_some(missing_names(run))}.",
        "unrated": "are not fully rated. Run the same command again to go on; no call is paid for twice."
        if run.vlm
        else "are decoded but not rated; their clips are in clips/. A VLM rates any task: run `probe-trajectory rate "
        "RUN --rater ...`. To rate mazes or pick-one tasks of your own by the rules, add --rules FILE (or a rules.json "
        "to each instance) and run the same command again; nothing is generated twice.",
    }
    if (rater := run.record.rater or "").startswith(PERSON):
        name = shlex.quote(rater.removeprefix(PERSON))
        advice["unrated"] = f"are not fully labelled. To go on, run `probe-trajectory label` with --name {name}."
    if run.thinned and not rater.startswith("rules/"):
        advice["unrated"] = "are not fully rated. Wrong answers were compared only between the run's own probe steps."
    counts = Counter(kind for one in run.sample_rows for kind in {_kind(run, one, gap["status"]) for gap in one.gaps})
    found = [f"{counts[status]} of {planned} samples {text}" for status, text in advice.items() if counts[status]]
    if uncompared := sum(gap["part"].startswith("pair") for gap in gaps):
        found.append(
            f"{uncompared} pairs of wrong answers are not compared yet, so stable and wrong→wrong′ are too low."
        )
    if isinstance(settings, OutsideSettings) and settings.at and len(having(run.verdict_rows, "missing")) == planned:
        found.append(
            "No final video was found. If the last saved step ends the denoising, import again with --steps N."
        )
    return found


def _kind(run: Run, rows: SampleRows, status: str) -> str:
    """A gap's status, or a finer one that calls for other advice."""
    if status == "pending" and rows.undecoded:
        return "undecoded"
    by_rules = not (run.vlm or (run.record.rater or "").startswith(PERSON))
    return "unread" if status == "unrated" and by_rules and rows.instance.rules else status


def _about_the_rater(run: Run) -> list[str]:
    if not run.vlm:
        return [f"Labelled by {run.record.rater}."] * (run.record.rater or "").startswith((PERSON, PLUGIN))
    found = [f"Model-labelled by {run.record.rater}."]
    changes = {
        f"even sampling at {run.vlm.even_fps or 0:g} fps with no zoom": run.vlm.even_fps,
        "no windows": not run.vlm.windows,
        "contact sheets": run.vlm.sheets,
        "Comp. only, on which success then rests": run.vlm.measure == "comp",
        "Rub. only, on which success then rests, so that a frozen video can succeed": run.vlm.measure == "rub",
    }
    if (changed := [text for text, holds in changes.items() if holds]) and any(
        "strict" in row for row in run.verdict_rows
    ):
        found.append(f"The judge departs from VGI-Bench's protocol: {'; '.join(changed)}.")
    if run.vlm.repeats > 1:
        votes = [row["votes"] for row in run.reading_rows() if "votes" in row]
        verdicts = [row["unanimous"] for row in run.verdict_rows if row.get("unanimous") is not None]
        found.append(
            f"The {run.vlm.repeats} votes disagreed on {sum(len(set(one)) > 1 for one in votes)} of {len(votes)} "
            f"snapshots and {verdicts.count(False)} of {len(verdicts)} scores."
        )
    return found


def _some(names: Sequence[str]) -> str:
    return some(names, ", named in the report")

"""A user's own instances: a folder in VBVR's form, or one image."""

import itertools
import re
from functools import partial
from pathlib import Path

from trajprobe.probes.media import IMAGE_SUFFIXES, VIDEO_SUFFIXES, read_frames, read_image
from trajprobe.probes.records import Criteria
from trajprobe.probes.suites.instance import (
    NO_LEVEL,
    Entry,
    ImageFile,
    Instance,
    normal_name,
    pixel_bytes,
    read_json,
    read_text,
    required_text,
    source_of,
    walk,
)
from trajprobe.probes.suites.names import check_distinct
from trajprobe.probes.task_rules import Rules, parse_rules, stored_rules

Checklist = tuple[str, ...]


def folder_entries(root: Path, rules: Rules | None, checklist: Checklist) -> list[Entry]:
    """Every `<task>/<id>/` below the root that holds a first_frame image and prompt.txt. Tasks take turns.

    The rules and the checklist are for instances that have none of their own.
    """
    tasks: dict[str, dict[str, Path]] = {}
    for folder, names in walk(root):
        if any(name.lower() == "prompt.txt" or Path(name).stem.lower() == "first_frame" for name in names):
            other = tasks.setdefault(normal_name(folder.parent.name), {}).setdefault(normal_name(folder.name), folder)
            if other != folder:
                raise ValueError(f"{other} and {folder} have the same task and id; run one split at a time")
    check_distinct((task, name) for task, folders in tasks.items() for name in folders)
    entries = [
        [Entry(task, NO_LEVEL, name, partial(_load, task, name, at, rules, checklist)) for name, at in folders.items()]
        for task, folders in tasks.items()
    ]
    return [entry for turn in itertools.zip_longest(*entries) for entry in turn if entry]


def custom_instance(
    task: str,
    name: str,
    first_frame: Path,
    prompt: str,
    rules: Rules | None,
    checklist: Checklist,
    final_frame: Path | None,
    video: Path | None = None,
    solution: str | None = None,
    **criteria: str,
) -> Instance:
    if final_frame:
        criteria["reference"] = source_of(pixel_bytes(read_image(final_frame)), "")
    return Instance(
        task=task,
        level=NO_LEVEL,
        name=name,
        source=source_of(pixel_bytes(read_image(first_frame)), prompt),
        prompt=prompt,
        rubric=own_rubric(prompt, checklist),
        rules=rules,
        first_frame=ImageFile(first_frame),
        final_frame=ImageFile(final_frame) if final_frame else None,
        reference=partial(read_frames, video) if video else None,
        criteria=Criteria.model_validate(criteria),
        solution=solution,
    )


def own_rubric(prompt: str, checklist: Checklist) -> tuple[str, ...]:
    """A user's checklist has the prompt for its goal."""
    return (prompt, *checklist) if checklist else ()


def read_rules(path: Path) -> Rules | None:
    fields = read_json(path)
    try:
        return stored_rules(parse_rules(fields))
    except ValueError as error:
        raise ValueError(f"cannot read the rules {path}: {error}") from error


def read_checklist(path: Path) -> Checklist:
    """One rule a line, without the bullets or numbers that people put before them."""
    text = required_text(path)
    if path.suffix.lower() == ".json":
        raise ValueError(f"{path}: a rubric of your own is plain text, with one rule a line")
    lines = (re.sub(r"^([-*•]|\(?\d+[.)])\s+", "", line.strip()) for line in text.splitlines())
    return tuple(line for line in lines if line)


def _load(task: str, name: str, folder: Path, rules: Rules | None, checklist: Checklist) -> Instance:
    files = {path.name.lower(): path for path in sorted(folder.iterdir())}

    def find(stem: str, suffixes: tuple[str, ...]) -> Path | None:
        return next((files[stem + suffix] for suffix in suffixes if stem + suffix in files), None)

    first = find("first_frame", IMAGE_SUFFIXES)
    if first is None or "prompt.txt" not in files:
        raise ValueError(f"{folder} has no {'prompt.txt' if first else 'first_frame.png (or .jpg, .webp)'}")
    texts = {"completeness": files.get("completeness.txt"), "description": files.get("answer.txt")}
    return custom_instance(
        task,
        name,
        first,
        required_text(files["prompt.txt"]),
        read_rules(files["rules.json"]) if "rules.json" in files else rules,
        read_checklist(files["rubric.txt"]) if "rubric.txt" in files else checklist,
        find("final_frame", IMAGE_SUFFIXES),
        find("ground_truth", VIDEO_SUFFIXES),
        read_text(files["solution.txt"]) if "solution.txt" in files else None,
        **{field: read_text(path) for field, path in texts.items() if path},
    )

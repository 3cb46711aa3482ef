"""Find the step folders of Chain-of-Steps and vbvr-rl. Their files count steps from 0, and runs count from 1."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from trajprobe.hooks.steps import StepChoice, choose_steps
from trajprobe.probes.media import VIDEO_SUFFIXES, read_frames
from trajprobe.probes.outside.intake import Found, Intake, folders_below
from trajprobe.probes.outside.naming import Names
from trajprobe.probes.outside.videos import expected_samples
from trajprobe.probes.records import FINAL, OutsideSettings
from trajprobe.probes.store import RunFolder
from trajprobe.probes.suites.choice import Listing, SuiteChoice
from trajprobe.probes.suites.folder import own_rubric
from trajprobe.probes.suites.instance import (
    NO_LEVEL,
    Entry,
    Instance,
    absolute,
    normal_name,
    pixel_bytes,
    read_json,
    source_of,
)
from trajprobe.probes.suites.names import check_distinct, printable


@dataclass(frozen=True)
class StepFolder:
    """`home` is the path that names the sample: the folder without its `_steps`."""

    path: Path
    home: Path
    steps: dict[int, Path]
    final: Path | None
    seed: int
    prompt: str | None


def find_steps(
    root: Path, run: RunFolder, choice: SuiteChoice, model: str | None, at: StepChoice, total: int | None
) -> Intake:
    """`total` is the number of denoising steps, if the user knows it. Only then is a step taken for the final video."""
    videos_in = cache(_videos_in)
    folders = [one for place, names in folders_below(root, run) if (one := _step_folder(place, names, videos_in))]
    if not folders:
        raise ValueError(f"{root} holds no step folders, with files such as step_000.mp4")
    root, probed = absolute(root), _probed(folders, at, total)
    if choice.suite and choice.prompt:
        raise ValueError("give --suite or --prompt, not both")
    listing = choice.listing() if choice.suite else _listing(root, folders, choice)
    names, chosen, strays = Names(listing.entries), set(listing.chosen), []
    found, places = {}, defaultdict[Entry, dict[int, Path]](dict)
    for folder in folders:
        match = names.match(folder.home.parent.name, _between(root, folder.home.parent), folder.home.name)
        if match is None:
            strays.append(printable(folder.path.relative_to(root).as_posix()))
        elif match.entry in chosen:
            seed = match.seed or folder.seed
            if (other := places[match.entry].setdefault(seed, folder.path)) != folder.path:
                raise ValueError(f"{other} and {folder.path} are the same sample; import one model's folder at a time")
            files = {step: folder.steps.get(step) for step in probed} | {
                FINAL: folder.final or folder.steps.get(total or 0)
            }
            instance = match.entry.load()
            found[instance.sample(seed)] = Found(instance, {step: path for step, path in files.items() if path})
    if not found:
        example = listing.chosen[0]
        raise ValueError(
            f"no folder in {root} is named after a chosen instance, as in {example.task}/{example.name}_steps"
        )
    settings = OutsideSettings(model=model or root.name, holds="steps", at=probed, suite=listing.name)
    return Intake(settings, expected_samples(listing.chosen, places), found, root, strays, named=model is not None)


def _between(root: Path, folder: Path) -> tuple[str, ...]:
    return folder.relative_to(root).parts if folder.is_relative_to(root) else ()


def _videos_in(folder: Path) -> dict[str, Path]:
    """By their names without the suffix. Of several, the one whose suffix is listed first."""
    files = sorted(folder.iterdir())
    return {file.stem: file for suffix in VIDEO_SUFFIXES[::-1] for file in files if file.suffix.lower() == suffix}


def _step_folder(path: Path, names: list[str], videos_in: Callable[[Path], dict[str, Path]]) -> StepFolder | None:
    videos = [path / name for name in names if name.lower().endswith(VIDEO_SUFFIXES)]
    steps: dict[int, Path] = {}
    for video in videos:
        match = re.fullmatch(r"step_(\d{1,4})", video.stem, re.IGNORECASE)
        if match and (other := steps.setdefault(int(match[1]) + 1, video)) != video:
            raise ValueError(f"{other} and {video} are the same step")
    if not steps:
        return None
    if "clips.json" in names:
        raise ValueError(f"{path} is part of a run already, whose steps count from 1; use `rate` on that run")
    home = path.parent if path.name == "steps" else path.with_name(path.name.removesuffix("_steps") or path.name)
    finals = [video for video in videos if video.stem.lower() == "final_00"]
    finals += [beside] if (beside := videos_in(home.parent).get(home.name)) else []
    manifest = read_json(path / "manifest.json") if "manifest.json" in names else None
    seed, prompt = _field(manifest, "seed"), _field(_field(manifest, "summary"), "prompt")
    return StepFolder(
        path, home, steps, next(iter(finals), None), seed if type(seed) is int else 0, str(prompt or "").strip() or None
    )


def _field(record: Any, name: str) -> Any:
    return record.get(name) if isinstance(record, dict) else None


def _probed(folders: list[StepFolder], at: StepChoice, total: int | None) -> list[int]:
    saved = {step for folder in folders for step in folder.steps}
    if total is not None and total < max(saved):
        raise ValueError(f"--steps is {total}, but there are files for {max(saved)} steps")
    steps = choose_steps(at, max(saved))
    if at in (None, "all"):
        steps = [step for step in steps if step in saved]
        return steps if len(steps) > 1 else sorted(saved)
    if lacking := [step for step in steps if step not in saved]:
        raise ValueError(f"no folder has step {lacking[0]}, whose file would be numbered {lacking[0] - 1}")
    return steps


def _listing(root: Path, folders: list[StepFolder], choice: SuiteChoice) -> Listing:
    """Without a suite, each sample is its own instance, and starts from the first frame of its last clip."""
    rules, checklist = choice.judged_by()

    def load(task: str, name: str, folder: StepFolder) -> Instance:
        prompt = (choice.prompt or folder.prompt or "").strip()
        if not prompt and not rules:
            raise ValueError(f"{folder.path} does not say what its task was; give --suite, --prompt or --rules")
        first_frame = partial(_first_frame, folder.steps[max(folder.steps)])
        source = source_of(pixel_bytes(first_frame()), prompt)
        return Instance(task, NO_LEVEL, name, source, prompt, own_rubric(prompt, checklist), rules, first_frame)

    def task_of(folder: StepFolder) -> str:
        """The top folder is usually named after the model, which a VLM must not be told."""
        return normal_name(folder.home.parent.name) if _between(root, folder.home.parent) else "custom"

    named = {(task_of(folder), normal_name(folder.home.name)): folder for folder in folders}
    check_distinct(named)
    entries = [Entry(task, NO_LEVEL, name, partial(load, task, name, folder)) for (task, name), folder in named.items()]
    return Listing("custom", entries, choice.among(entries)[: choice.limit])


def _first_frame(path: Path) -> np.ndarray:
    return next(read_frames(path))

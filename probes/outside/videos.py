"""Find any model's final videos, or an image model's stills, for the instances of a suite."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from trajprobe.probes.media import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from trajprobe.probes.outside.intake import Found, Intake, folders_below
from trajprobe.probes.outside.naming import Match, Names
from trajprobe.probes.records import FINAL, OutsideSettings, Sample
from trajprobe.probes.store import RunFolder
from trajprobe.probes.suites.choice import Listing
from trajprobe.probes.suites.instance import Entry, absolute
from trajprobe.probes.suites.names import printable
from trajprobe.probes.suites.vgi_tasks import VGI


def find_videos(root: Path, run: RunFolder, listing: Listing, model: str | None) -> Intake:
    """Images count only in a folder that has no video of the suite: beside videos they are thumbnails."""
    paths = [place / name for place, names in folders_below(root, run) for name in names]
    root, names = absolute(root), Names(listing.entries)
    for suffixes in (VIDEO_SUFFIXES, IMAGE_SUFFIXES):
        files = [path for path in paths if path.suffix.lower() in suffixes]
        read = {path: names.match(root.name, path.relative_to(root).parts[:-1], path.stem) for path in files}
        if matches := {path: match for path, match in read.items() if match}:
            break
    else:
        example = listing.chosen[0]
        raise ValueError(f"no file in {root} is named after an instance, as in {example.task}/{example.name}.mp4")
    stated = _model(matches)  # two models in one folder are an error, whatever --model says
    model = model or stated
    stills, by_entry = suffixes == IMAGE_SUFFIXES, _by_entry(matches)
    chosen = _posed_as_images(listing.chosen, by_entry) if stills and listing.name == VGI else listing.chosen
    present = {entry: by_entry[entry] for entry in chosen if entry in by_entry}
    if not present:
        raise ValueError(f"{root} has no file for the instances that --tasks, --levels and --limit choose")
    found: dict[Sample, Found] = {}
    for entry, seeds in present.items():
        instance = entry.load()
        found |= {instance.sample(seed): Found(instance, {FINAL: path}) for seed, path in seeds.items()}
    settings = OutsideSettings(
        model=model or root.name, holds="stills" if stills else "videos", at=[], suite=listing.name
    )
    strays = [printable(path.relative_to(root).as_posix()) for path in files if path not in matches]
    return Intake(settings, expected_samples(chosen, present), found, root, strays, named=model is not None)


def expected_samples(entries: Iterable[Entry], seeds: dict[Entry, dict[int, Path]]) -> list[Sample]:
    """Every instance is expected as often as the fullest one. Where it falls short, it lacks the commonest seeds."""
    common = [seed for seed, _ in Counter(seed for some in seeds.values() for seed in sorted(some)).most_common()]
    count = max(map(len, seeds.values()))
    return [
        Sample.of(entry.task, entry.level, entry.name, seed)
        for entry in entries
        for seed in list(dict.fromkeys([*seeds.get(entry, ()), *common[: 2 * count]]))[:count]
    ]


def _by_entry(matches: dict[Path, Match]) -> dict[Entry, dict[int, Path]]:
    files: dict[Entry, dict[int, Path]] = defaultdict(dict)
    for path, match in matches.items():
        if (other := files[match.entry].setdefault(match.seed, path)) != path:
            raise ValueError(
                f"{other} and {path} are both {match.entry.name}; give one model's folder, with one of each"
            )
    return dict(files)


def _model(matches: dict[Path, Match]) -> str | None:
    """The model that the files' names state."""
    named = {match.model.lower(): (match.model, path) for path, match in matches.items() if match.model}
    if len(named) > 1:
        (one, path), (other, other_path) = list(named.values())[:2]
        raise ValueError(f"{path} is named after the model {one}, and {other_path} after {other}; score one at a time")
    return next((model for model, _ in named.values()), None)


def _posed_as_images(entries: list[Entry], present: Iterable[Entry]) -> list[Entry]:
    """Only the tasks with a prompt for image models are expected of one."""
    tasks = {entry.task for entry in present}
    tasks |= {task for task, entry in {one.task: one for one in entries}.items() if entry.load().criteria.image_prompt}
    return [entry for entry in entries if entry.task in tasks]

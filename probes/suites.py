"""Where instances come from: the built-in generators, a folder in VBVR's form, or one image."""

import hashlib
import itertools
import json
import os
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from trajprobe.probes.media import read_frames, read_image
from trajprobe.probes.records import Look, Rules, parse_rules
from trajprobe.probes.tasks import TASKS, draw_scene
from trajprobe.probes.tasks.canvas import LEVELS, Canvas, Scene

PAPER_SAMPLES = 117
NO_LEVEL = "no_lv"
MAX_TEXT_BYTES = 100_000
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


@dataclass(frozen=True)
class Instance:
    """A first frame, a prompt and what is needed to judge it. Pictures are made or read when asked for.

    `source` identifies the picture and the prompt, so that a run notices when they change under the same name.
    """

    task: str
    level: str
    name: str
    source: str
    prompt: str
    rubric: tuple[str, ...]
    rules: Rules | None
    first_frame: Callable[[], np.ndarray]
    final_frame: Callable[[], np.ndarray] | None = None
    reference: Callable[[], Iterable[np.ndarray]] | None = None


def builtin_suite(canvas: Canvas, look: Look, count: int) -> list[Instance]:
    """Tasks and levels take turns, so any count is balanced and a larger one extends a smaller."""
    kinds = [(task, level) for level in LEVELS for task in TASKS]
    return [_builtin(*kinds[index % len(kinds)], index // len(kinds), canvas, look) for index in range(count)]


def _builtin(task: str, level: str, number: int, canvas: Canvas, look: Look) -> Instance:
    name = f"{task}_{level}_{number:03}"

    def scene() -> Scene:  # drawn anew each time: a scene keeps its full-size picture
        return draw_scene(np.random.default_rng(zlib.crc32(name.encode())), task, level, canvas, look, held_out=True)

    drawn = scene()
    return Instance(
        task=task,
        level=level,
        name=name,
        source=_source(drawn.layout + f"{name} {look}".encode(), drawn.prompt),
        prompt=drawn.prompt,
        rubric=drawn.rubric,
        rules=drawn.rules,
        first_frame=lambda: scene().frame(0),
        final_frame=lambda: scene().frame(1),
        reference=lambda: map(scene().frame, np.linspace(0, 1, canvas.frames)),
    )


def folder_suite(root: Path, limit: int | None, rules: Rules | None) -> list[Instance]:
    """Every `<task>/<id>/` below the root that holds a first_frame image and prompt.txt. Tasks take turns."""
    if not root.is_dir():
        raise ValueError(f"the suite {root} is not a folder; give builtin or a folder of instances")
    tasks: dict[str, dict[str, Path]] = {}
    for folder in _instance_folders(Path(os.path.abspath(root))):  # noqa: PTH100 - links keep their own names
        other = tasks.setdefault(_name(folder.parent.name), {}).setdefault(_name(folder.name), folder)
        if other != folder:
            raise ValueError(f"{other} and {folder} have the same task and id; run one split at a time")
    if not tasks:
        raise ValueError(f"{root} holds no instances: folders <task>/<id>/ with first_frame.png and prompt.txt")
    turns = itertools.zip_longest(*(folders.values() for folders in tasks.values()))
    return [_from_folder(folder, rules) for folder in [folder for turn in turns for folder in turn if folder][:limit]]


def single_image(path: Path, prompt: str, rules: Rules | None) -> Instance:
    if not prompt.strip():
        raise ValueError("the prompt is empty")
    source = _source(_pixels(path), prompt.strip())
    return Instance("custom", NO_LEVEL, _name(path.stem), source, prompt.strip(), (), rules, partial(read_image, path))


def read_rules(path: Path) -> Rules:
    text = _read_text(path)
    try:
        return parse_rules(json.loads(text))
    except ValueError as error:
        raise ValueError(f"cannot read the rules {path}: {error}") from error


def _instance_folders(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    for place, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        if any(name.lower() == "prompt.txt" or Path(name).stem.lower() == "first_frame" for name in names):
            yield Path(place)


def _from_folder(folder: Path, rules: Rules | None) -> Instance:
    files = {path.name.lower(): path for path in folder.iterdir()}

    def picture(stem: str) -> Path | None:
        return next((files[stem + suffix] for suffix in _IMAGE_SUFFIXES if stem + suffix in files), None)

    first, final, video = picture("first_frame"), picture("final_frame"), files.get("ground_truth.mp4")
    if first is None or "prompt.txt" not in files:
        raise ValueError(f"{folder} has no {'prompt.txt' if first else 'first_frame.png (or .jpg, .webp)'}")
    prompt = _read_text(files["prompt.txt"])
    if not prompt:
        raise ValueError(f"{files['prompt.txt']} is empty")
    return Instance(
        task=_name(folder.parent.name),
        level=NO_LEVEL,
        name=_name(folder.name),
        source=_source(_pixels(first), prompt),
        prompt=prompt,
        rubric=(),
        rules=read_rules(files["rules.json"]) if "rules.json" in files else rules,
        first_frame=partial(read_image, first),
        final_frame=partial(read_image, final) if final else None,
        reference=partial(read_frames, video) if video else None,
    )


def _read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_TEXT_BYTES // 1000} kB")
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text


def _name(text: str) -> str:
    """macOS spells accents otherwise than Linux does, and a sample's noise follows its name."""
    return unicodedata.normalize("NFC", text)


def _pixels(path: Path) -> bytes:
    image = read_image(path)
    return repr(image.shape).encode() + image.tobytes()


def _source(picture: bytes, prompt: str) -> str:
    return hashlib.sha256(picture + prompt.encode()).hexdigest()[:24]

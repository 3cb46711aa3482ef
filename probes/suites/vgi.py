"""VGI-Bench's data, from the hub or from a folder in its layout."""

import re
from collections.abc import Iterable
from functools import cached_property, partial
from pathlib import Path

from trajprobe.models.weights import hub_snapshot
from trajprobe.probes.media import IMAGE_SUFFIXES, check_file, reading
from trajprobe.probes.records import Criteria
from trajprobe.probes.suites.instance import (
    NO_LEVEL,
    Entry,
    ImageFile,
    Instance,
    absolute,
    normal_name,
    read_json,
    required_text,
    source_of,
    walk,
)
from trajprobe.probes.suites.names import folded
from trajprobe.probes.suites.vgi_rubric import RubricFile, as_text
from trajprobe.probes.suites.vgi_tasks import WINDOWS_SEE
from trajprobe.probes.task_rules import Rules

REPOSITORY = "hexuan21/VGI-Bench"
_SIGNS = ("judge_spec", "input_image", "_judge_rubric_*.json", "_video_prompt_*.txt")


def download() -> Path:
    advice = "run again to go on, or give a copy as --suite DIR"
    return Path(hub_snapshot(REPOSITORY, advice, repo_type="dataset", allow_patterns=["bench_data/*"]))


def vgi_entries(root: Path, rules: Rules | None, wanted: Iterable[str]) -> list[Entry]:
    """Empty unless the root is one task's folder, `bench_data`, or a folder above that.

    A task without images is an error, unless only others are `wanted`.
    """
    root = absolute(root)
    for place in (root / "data" / "bench_data", root / "bench_data", root):
        inside = [folder for folder in sorted(place.glob("[!._]*")) if _is_task(folder)]
        if folders := [place] if _is_task(place) else inside:
            break
    tasks: dict[str, _Task] = {}
    for folder in folders:
        task = _Task(folder, rules)
        if (other := tasks.setdefault(folded(task.name), task)) is not task:
            raise ValueError(f"{other.folder} and {folder} are the same task; keep one")
    entries, chosen = {task: task.entries() for task in tasks.values()}, {name.lower() for name in wanted}
    for task, found in entries.items():
        if not found and (not chosen or task.name.lower() in chosen):
            raise ValueError(f"{task.folder} has no input images, such as input_image/lv1/{task.name}_lv1_001.png")
    return [entry for found in entries.values() for entry in found]


def _is_task(folder: Path) -> bool:
    return folder.is_dir() and any(any(folder.glob(sign)) for sign in _SIGNS)


class _Task:
    """One task's folder. Names are found in any letter case."""

    def __init__(self, folder: Path, rules: Rules | None) -> None:
        self.folder, self.name, self._rules = folder, normal_name(folder.name).removeprefix("v_"), rules
        paths = [place / name for place, names in walk(folder) for name in names]
        self._files = {normal_name(path.relative_to(folder).as_posix()).lower(): path for path in paths}

    def entries(self) -> list[Entry]:
        form = re.compile(rf"{re.escape(self.name.lower())}_(?:(\w+)_)?(\d{{3}})")
        matches = [form.fullmatch(Path(name).stem) for name in self._files if name.endswith(IMAGE_SUFFIXES)]
        entries = []
        for level, number in sorted({(match[1] or NO_LEVEL, match[2]) for match in matches if match}):
            name = f"{self.name}_{number}" if level == NO_LEVEL else f"{self.name}_{level}_{number}"
            if image := self._picture(self._places(level), [name]):
                entries.append(Entry(self.name, level, name, partial(self._load, level, number, name, image)))
        return entries

    def _load(self, level: str, number: str, name: str, image: Path) -> Instance:
        task, raw = self.name, "_raw/" if level == NO_LEVEL else f"_raw/{level}/"
        keys = (f"{task}_{level}_{number}", f"{task}_{number}", f"{task}_default", "default", task, "rubric")
        rubric, answer = self._rubrics.entry(keys, name)
        prompt = required_text(self._required(f"prompt/video_gen_prompt/{task}.txt", f"_video_prompt_{task}.txt"))
        image_prompt = self._find(f"prompt/image_gen_prompt/{task}.txt")
        reference = self._picture(self._places(level), [f"{name}_gt"]) or self._picture(
            [raw], [f"{name}_{kind}_gt" for kind in ("sim", "line", "render")]
        )
        described = [
            self._find(f"judge_spec/_gt_desc_{task}.json", f"_gt_desc_{task}.json"),
            self._find(f"{raw}{name}_gt_desc.json", f"_raw/{name}_gt_desc.json"),
        ]
        descriptions = [*(_description(path) for path in described if path), answer]
        criteria = Criteria.model_validate(
            {
                "completeness": required_text(self._spec("_completeness_judge.txt")),
                "description": "\n\n".join(filter(None, descriptions)) or None,
                "reference": source_of(_content(reference), "") if reference else None,
                # An answer that stands in for the checklist is all that the windows have to go by.
                "windows_see": [
                    part for part, tasks in WINDOWS_SEE.items() if task in tasks or (answer and part == "description")
                ],
                "image_prompt": required_text(image_prompt) if image_prompt else None,
            }
        )
        return Instance(
            task=task,
            level=level,
            name=name,
            source=source_of(_content(image), prompt),
            prompt=prompt,
            rubric=rubric,
            rules=self._rules,
            first_frame=ImageFile(image),
            final_frame=ImageFile(reference) if reference else None,
            criteria=criteria,
            solution=criteria.description,
        )

    @cached_property
    def _rubrics(self) -> RubricFile:
        return RubricFile(self._spec(f"_judge_rubric_{self.name}.json"))

    def _places(self, level: str) -> list[str]:
        return [f"input_image/{level}/", f"{level}/", *(["input_image/", ""] if level == NO_LEVEL else [])]

    def _picture(self, places: Iterable[str], stems: list[str]) -> Path | None:
        return self._find(*(place + stem + suffix for place in places for stem in stems for suffix in IMAGE_SUFFIXES))

    def _find(self, *names: str) -> Path | None:
        return next((self._files[name.lower()] for name in names if name.lower() in self._files), None)

    def _spec(self, name: str) -> Path:
        return self._required(f"judge_spec/{name}", name)

    def _required(self, *names: str) -> Path:
        if not (path := self._find(*names)):
            raise ValueError(f"{self.folder / names[0]} is missing")
        return path


def _content(image: Path) -> bytes:
    with reading("image", image):
        check_file(image)
        return image.read_bytes()


def _description(path: Path) -> str:
    content = read_json(path)
    return as_text(content.get("description", content) if isinstance(content, dict) else content)

"""VGI-Bench's rubric files, in their three shapes."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from trajprobe.probes.suites.instance import read_json


def as_text(value: object) -> str:
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class RubricFile:
    def __init__(self, path: Path) -> None:
        self._path, content = path, read_json(path)
        if isinstance(content, list):
            named = [entry for entry in content if isinstance(entry, dict) and "id" in entry]
            self._entries = {str(entry["id"]).lower(): entry for entry in named}
            if len({json.dumps(entry, sort_keys=True) for entry in named}) > len(self._entries):
                raise ValueError(f"{path} has different entries under one id")
        elif not isinstance(content, dict):
            raise ValueError(f"{path} holds no rubric: it must be a JSON list or object")
        elif "answer" in content or not isinstance(content.get("rubric", {}), dict):
            self._entries = {"default": content}
        else:
            self._entries = {key.lower(): entry for key, entry in content.items()}

    def entry(self, keys: Iterable[str], instance: str) -> tuple[tuple[str, ...], str | None]:
        """The goal and checklist under the first key that is present, and the answer if it stands in for a list."""
        found = [self._entries[key.lower()] for key in keys if key.lower() in self._entries]
        if not found and len(self._entries) != 1:
            raise ValueError(f"{self._path} has no rubric for {instance}")
        entry = (found or list(self._entries.values()))[0]
        entry = entry if isinstance(entry, dict) else {"rubric": entry}
        rubric, answer = entry.get("rubric"), entry.get("answer")
        items = [] if rubric is None else rubric if isinstance(rubric, list) else [rubric]
        if not all(isinstance(item, str) for item in items):
            raise ValueError(f"the rubric for {instance} in {self._path} must be a list of strings")
        lines = [item.strip() for item in items if item.strip()]
        if not lines and answer in (None, ""):
            raise ValueError(f"the rubric for {instance} in {self._path} is empty")
        if lines:
            lines[0] = re.sub(r"^overall\s+task\s*[:：-]\s*", "", lines[0], flags=re.IGNORECASE)
        listed = lines and isinstance(rubric, list)
        return tuple(lines), None if listed or answer in (None, "") else as_text(answer)

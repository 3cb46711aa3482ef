"""From a user's rater options to checked settings."""

import json
import math
import os
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

lazy from huggingface_hub.utils import disable_progress_bars

from trajprobe.models import plugins
from trajprobe.models.weights import fingerprint, hub_snapshot
from trajprobe.probes.rater_registry import RATERS, OutsideRater, known_rater
from trajprobe.probes.verdicts import Backend, Measure, VlmSettings
from trajprobe.probes.vlm.questions import PROTOCOL
from trajprobe.probes.vlm.remote import GOOGLE, OPENAI, check_url

PAPER_JUDGE = "gemini-3-flash-preview"
DEFAULT_LOCAL = "Qwen/Qwen3.5-9B"
VOTING_TEMPERATURE = 0.7
_MODEL_FILES = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
# Their makers forbid any temperature but their own, or warn that it makes the model loop.
_FIXED_TEMPERATURE = re.compile(r"(^|/)(gemini-[3-9]|gpt-[5-9]|o\d)")
_RANGES = {
    "repeats": (1, 99),
    "state_fps": (0.1, 30),
    "even_fps": (0.1, 30),
    "temperature": (0, 2),
    "max_tokens": (1, 10**6),
    "max_calls": (0, math.inf),
    "concurrency": (1, 512),
    "timeout": (0.01, 86_400),
}


@dataclass(frozen=True)
class RaterChoice:
    """The options that choose a rater. docs/vlm.md describes them."""

    rater: str | None = None
    base_url: str | None = None
    repeats: int = 1
    sheets: bool = False
    state_fps: float = 4
    measure: Measure = "all"
    even_fps: float | None = None
    windows: bool = True
    temperature: float | None = None
    max_tokens: int = 8000
    json_schema: bool = False
    request_fields: str | None = None
    max_calls: int | None = None
    concurrency: int = 32
    timeout: float = 600

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise ValueError(f"{_flag(name)} must be from {least} to {most}, not {value}")
        if self.repeats % 2 == 0:
            raise ValueError("--repeats must be odd, so that votes cannot tie")
        if self.by_rules or self.outside:
            who = self.outside or "the rule rater"
            self._refuse(f"{who}; name a VLM with --rater", *(field.name for field in fields(self)[1:]))

    @property
    def by_rules(self) -> bool:
        return self.rater in (None, "rules")

    @property
    def outside(self) -> OutsideRater | None:
        return known_rater(self.rater) if self.rater else None

    def settings(self) -> VlmSettings:
        """For a model on the hub, this looks up its commit."""
        names = VlmSettings.model_fields.keys() - {"backend", "protocol"}
        return VlmSettings(backend=self._backend(), protocol=PROTOCOL, **{name: getattr(self, name) for name in names})

    def weights(self, backend: Backend) -> Path:
        """A local model's folder, downloaded if need be."""
        folder = self._folder
        return folder or _from_hub(backend.model, revision=backend.revision, allow_patterns=_MODEL_FILES)

    @property
    def _folder(self) -> Path | None:
        name = (self.rater or "").partition(":")[2]
        return folder if name and (folder := Path(name).expanduser()).is_dir() else None

    def _backend(self) -> Backend:
        kind, _, model = (self.rater or "").partition(":")
        if kind == "local":
            self._refuse("a local model", "base_url", "request_fields", "json_schema")
            return self._with("local", *self._local(model or DEFAULT_LOCAL))
        if kind == "gemini":
            self._refuse("gemini, which is Google's own server; use openai:MODEL", "base_url")
            return self._with("openai", model or PAPER_JUDGE, base_url=GOOGLE)
        if kind == "openai" and model:
            given = self.base_url if self.base_url is not None else os.environ.get("OPENAI_BASE_URL") or OPENAI
            return self._with("openai", model, base_url=check_url(given))
        names = ", ".join(["rules", *RATERS, "gemini", "openai:MODEL", "local or local:MODEL"])
        raise ValueError(f"unknown rater {self.rater!r}; choose {names}. {plugins.ADVICE}")

    def _local(self, model: str) -> tuple[str, str]:
        """The model's name and revision."""
        if not (folder := self._folder):
            with disable_progress_bars():
                return model, _from_hub(model, allow_patterns=["config.json"]).name
        if not any(folder.glob("*.safetensors")):
            raise ValueError(f"{folder} holds no .safetensors weights")
        return folder.resolve().name, fingerprint(folder, ("[!.]*.safetensors", "[!.]*.json", "[!.]*.jinja"))

    def _with(self, kind: Any, model: str, revision: str | None = None, base_url: str | None = None) -> Backend:
        temperature = self.temperature
        if temperature is None and not (base_url and _FIXED_TEMPERATURE.search(model.lower())):
            temperature = VOTING_TEMPERATURE if self.repeats > 1 else 0
        if temperature == 0 and self.repeats > 1:
            raise ValueError("at --temperature 0 every vote of --repeats would be the same")
        return Backend(
            kind=kind,
            model=model,
            base_url=base_url,
            revision=revision,
            temperature=temperature,
            max_tokens=self.max_tokens,
            json_schema=self.json_schema,
            request_fields=self._request_fields(),
        )

    def _request_fields(self) -> dict[str, Any]:
        try:
            given = json.loads(self.request_fields or "{}")
        except ValueError as error:
            raise ValueError(f"--request-fields is not JSON: {error}") from error
        if not isinstance(given, dict) or {"model", "messages", "stream"} & given.keys():
            raise ValueError("--request-fields must be a JSON object, without model, messages or stream")
        if any(re.search(r"(^|_)(api_?key|authorization)$", name.lower()) for name in given):
            raise ValueError("--request-fields is stored in the run, so it takes no key; set OPENAI_API_KEY")
        return dict(sorted(given.items()))

    def _refuse(self, where: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) != getattr(RaterChoice, name):
                raise ValueError(f"{_flag(name)} does not apply to {where}")


def _flag(name: str) -> str:
    return "--no-windows" if name == "windows" else f"--{name.replace('_', '-')}"


def _from_hub(model: str, **options: Any) -> Path:
    return Path(hub_snapshot(model, "check the name, or give a folder as local:DIR", **options))

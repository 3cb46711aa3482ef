"""Raters that plugins add, and what a plugin's reading must hold to be counted."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from trajprobe.models import plugins
from trajprobe.probes.labels import COMPARED_STATES
from trajprobe.probes.records import Reading

PLUGIN = "plugin:"  # begins the name under which such a rater's readings are kept
RESERVED = ("rules", "gemini", "openai", "local", "person", "plugin")


@dataclass(frozen=True)
class OutsideRater:
    name: str
    version: str
    read: Callable[[Any, Any], Reading]
    parallel: bool = False

    def __str__(self) -> str:
        return f"{PLUGIN}{self.name}@{self.version}"


RATERS: dict[str, OutsideRater] = {}


def known_rater(name: str) -> OutsideRater | None:
    if name.partition(":")[0] in RESERVED:
        return None
    plugins.load()
    return RATERS.get(name)


def checked_reading(reading: object, *, needs_scores: bool) -> Reading:
    """What a Reading leaves out has a default, which would pass for a score of 0 or for an unchanged answer."""
    if not isinstance(reading, Reading):
        raise ValueError(f"the plugin gave {type(reading).__name__}, not a Reading")
    if reading.state in COMPARED_STATES and reading.answer is None:
        raise ValueError(f"the plugin's reading is {reading.state}, and has no answer by which to tell it from others")
    scores = ("comp" in reading.model_fields_set, bool(reading.violations))
    if reading.state != "unreadable" and not all(scores) and (needs_scores or any(scores)):
        raise ValueError("the plugin's reading needs both comp and violations, with a count for each rubric item")
    if not 0 <= reading.comp <= 1:
        raise ValueError(f"the plugin's reading has comp {reading.comp}, which must be from 0 to 1")
    return Reading.model_validate(reading.model_dump())  # a line that cannot be read back would damage the log

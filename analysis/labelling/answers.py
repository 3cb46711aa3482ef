"""One person's answers, as lines in the readings logs of the runs that are being labelled."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, get_args

from trajprobe.analysis.labelling.questions import Subject
from trajprobe.probes.records import PERSON, Rating, Reading, State
from trajprobe.probes.store import RunFolder
from trajprobe.probes.verdicts import Comparison

CHOICES = {"state": get_args(State), "pair": ("same", "different")}
_NEVER = datetime.min.replace(tzinfo=UTC)


def rater_name(name: str) -> str:
    name = unicodedata.normalize("NFKC", name)
    if not re.fullmatch(r"\w[\w.-]{0,39}", name):
        raise ValueError(f"{name!r} cannot name a rater; give --name with up to 40 letters, digits, '_', '.' or '-'")
    return PERSON + name


class Answers:
    """Runs that hold the same clip share its answer: the newest stands, and `copied` counts where it was lacking."""

    def __init__(self, runs: Sequence[RunFolder], subjects: Sequence[Subject], rater: str) -> None:
        self._rater, self._holders = rater, defaultdict[str, set[RunFolder]](set)
        for subject in subjects:
            for question in subject.questions:
                self._holders[question.key].add(subject.run)
        logs = {run: _own_lines(run, rater) for run in runs}
        lines = sorted((line for log in logs.values() for line in log.values()), key=lambda line: line.time)
        self._time = lines[-1].time if lines else _NEVER
        self.given: dict[str, str] = {}  # by key, oldest first
        for line in lines:
            self._note(line.key, _answer(line))
        self.copied = 0
        for line in {line.key: line for line in lines}.values():
            for run in self._holders.get(line.key, ()):
                if (answer := _answer(line)) and answer != _answer(logs[run].get(line.key)):
                    run.log(line.key, rater, time=line.time, sync=True, **_result(answer))
                    self.copied += 1

    def save(self, key: str, answer: str | None) -> None:
        """None takes the answer back. A line is newer than all before it, even if the clock has been set back."""
        self._time = max(datetime.now(UTC), self._time + timedelta(microseconds=1))
        for run in self._holders[key]:
            run.log(key, self._rater, time=self._time, sync=True, **_result(answer))
        self._note(key, answer)

    def _note(self, key: str, answer: str | None) -> None:
        self.given.pop(key, None)
        if answer:
            self.given[key] = answer


def _own_lines(run: RunFolder, rater: str) -> dict[str, Rating]:
    """Other raters' lines are most of a log, and are not parsed."""
    mark, other = PERSON.encode(), Rating(key="", rater="", time=_NEVER)
    lines = run.newest(lambda text: Rating.model_validate_json(text) if mark in text else other)
    names = {line.rater for line in lines.values()}
    if rater not in names and (alike := [name for name in names if name.casefold() == rater.casefold()]):
        known = alike[0].removeprefix(PERSON)
        raise ValueError(f"{run.root} has labels by {known}; give --name {known} to resume them, or another name")
    return {key: line for key, line in lines.items() if line.rater == rater}


def _answer(line: Rating | None) -> str | None:
    if line and line.comparison:
        return "same" if line.comparison.same else "different"
    return line.reading.state if line and line.reading else None


def _result(answer: str | None) -> dict[str, Any]:
    if answer in CHOICES["pair"]:
        return {"comparison": Comparison(same=answer == "same", votes=[answer == "same"], evidence="")}
    return {"reading": Reading.model_validate({"state": answer, "evidence": []})} if answer else {}

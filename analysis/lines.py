"""Lines of the readings log, in a form that is quick to read and small enough to hold for a large run.

Most of a rule reading is its lists of points, which matter only where two wrong answers differ. Where these are
spelled as RunFolder.log spells them, a pattern checks them, and they stay text until they are asked for.
A line in any other spelling is validated whole. Where a checksum vouches for them, they need only be found.
"""

import re
from functools import lru_cache
from typing import Any

from pydantic_core import from_json

from trajprobe.probes.labels import COMPARED_STATES, Points
from trajprobe.probes.records import Rating, Reading

_POINT = rb"\[[0-9]\.[0-9]++,[0-9]\.[0-9]++\]"
_LIST = rb"\[(?:%s(?:,%s)*)?\]" % (_POINT, _POINT)
_POINTS, _CHECKED_POINTS = (
    re.compile(rb',"places":(%s),"fringe":(%s)(?=,"tolerance":)' % (one, one)) for one in (_LIST, rb'\[[^"]*')
)


class BriefReading:
    """A Reading in a fraction of the memory. It has `places` and `fringe` only in a state whose answer is compared."""

    __slots__ = ("_fringe", "_places", "answer", "comp", "evidence", "state", "tolerance", "violations", "votes")
    _places: bytes | Points
    _fringe: bytes | Points

    def __init__(self, reading: Reading, points: re.Match[bytes] | None) -> None:
        self.state, self.answer, self.violations = reading.state, reading.answer, reading.violations
        self.comp, self.evidence, self.votes = reading.comp, reading.evidence, reading.votes
        self.tolerance = reading.tolerance
        if self.state in COMPARED_STATES:
            self._places, self._fringe = points.groups() if points else (reading.places, reading.fringe)

    @property
    def places(self) -> Points:
        return from_json(self._places) if isinstance(self._places, bytes) else self._places

    @property
    def fringe(self) -> Points:
        return from_json(self._fringe) if isinstance(self._fringe, bytes) else self._fringe

    def scores(self) -> dict[str, Any]:
        return _scores(self.comp, *self.violations.items())


class Line:
    """A Rating. One with an error has no result."""

    __slots__ = ("comparison", "error", "judgement", "key", "rater", "reading", "seconds", "time")

    def __init__(self, text: bytes, pattern: re.Pattern[bytes] = _POINTS) -> None:
        if points := pattern.search(text):
            text = text[: points.start()] + text[points.end() :]
        rating: Rating = Rating.__pydantic_validator__.validate_json(text)
        self.key, self.rater, self.time, self.error = rating.key, rating.rater, rating.time, rating.error
        ok, self.seconds = self.error is None, rating.seconds
        self.reading = BriefReading(rating.reading, points) if ok and rating.reading else None
        self.comparison, self.judgement = (rating.comparison, rating.judgement) if ok else (None, None)

    @property
    def taken_back(self) -> bool:
        return self.error is None and not (self.reading or self.comparison or self.judgement)


def checked_line(text: bytes) -> Line:
    return Line(text, _CHECKED_POINTS)


@lru_cache(maxsize=4096)
def _scores(comp: float, *violations: tuple[str, int]) -> dict[str, Any]:
    """They follow from a few small numbers, so most readings of a run share theirs."""
    reading = Reading.model_construct(comp=comp, violations=dict(violations))
    return {"comp": comp, "rub": reading.rub, "final": reading.final}

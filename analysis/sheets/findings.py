"""The errors and notices of one file, gathered so that a person sees them together."""

from collections import defaultdict
from collections.abc import Sequence

SHOWN_ERRORS = 8
MOST_ERRORS = 1000
NAMED = 5
_NOTICES = {
    "unlabelled": "Pairs with no label yet are left out",
    "repeated": "Pairs that repeat an earlier one with the same label are counted once",
    "aside": "Rows that are not read as pairs are passed over",
    "overruled": "Where the states or label_several_as_wrong do not fit the label, the label counts and they do not",
    "unprimed": 'A wrong→wrong with no prime counts as a changed answer, so write "stable" where it stayed the same',
    "respelled": "Names that differ only in case or spacing count as one",
    "unread": "Some columns are not read",
    **{name: f"Some instances have no {name}" for name in ("level", "domain", "skills")},
}


class Findings:
    def __init__(self) -> None:
        self._errors: dict[tuple[int, str], None] = {}
        self._cases: dict[str, list[str]] = defaultdict(list)

    def error(self, line: int, problem: object) -> None:
        self._errors[line, str(problem)] = None
        if len(self._errors) == MOST_ERRORS:
            self.check()

    def note(self, kind: str, case: str) -> None:
        self._cases[kind].append(case)

    def check(self) -> None:
        errors = [f"line {line}: {problem}" for line, problem in sorted(self._errors)]
        if len(errors) == 1:
            raise ValueError(errors[0])
        if errors:
            count = f"{'at least ' * (len(errors) >= MOST_ERRORS)}{len(errors):,} errors"
            count += f", of which {SHOWN_ERRORS} follow" * (len(errors) > SHOWN_ERRORS)
            raise ValueError("\n  ".join([count, *errors[:SHOWN_ERRORS]]))

    def notices(self) -> list[str]:
        return [f"{text}: {some(self._cases[kind])}." for kind, text in _NOTICES.items() if kind in self._cases]


def some(cases: Sequence[str], where: str = "") -> str:
    return ", ".join(cases[:NAMED]) + (f" and {len(cases) - NAMED:,} more{where}" if len(cases) > NAMED else "")

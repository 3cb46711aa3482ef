"""Where one person stands: the question before them, what they have skipped, and what undo takes back."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from trajprobe.analysis.labelling.answers import CHOICES, Answers, rater_name
from trajprobe.analysis.labelling.questions import Question, Subject, blocks, draw, shuffled
from trajprobe.probes.collector import collector_paused
from trajprobe.probes.store import RunFolder


class Desk:
    """An action whose line cannot be written raises OSError and changes nothing here."""

    @collector_paused()
    def __init__(self, paths: Sequence[Path], name: str, limit: int | None = None) -> None:
        self.rater, self.notices = rater_name(name), list[str]()
        runs = [RunFolder(path) for path in {path.resolve(): path for path in paths}.values()]
        self._subjects: list[Subject] = []
        for run in runs:
            subjects, lacking = draw(run, self.rater, limit)
            self._subjects += subjects
            if lacking:
                self.notices.append(f"Samples of {run.root} that are left out for having no clips: {lacking:,}.")
        if not self._subjects:
            raise ValueError(" ".join(["there is nothing to label.", *self.notices]))
        self._answers = Answers(runs, self._subjects, self.rater)
        if self._answers.copied:
            self.notices.append(f"Answers copied between runs that hold the same clips: {self._answers.copied:,}.")
        self._blocks = blocks(self._subjects)
        self._questions = {one.key: one for subject in self._subjects for one in subject.questions}
        self._history = [key for key in self._answers.given if key in self._questions]
        self._skipped: set[str] = set()
        self._advance()

    def answer(self, answer: str) -> None:
        question = self._asked()
        if answer not in CHOICES[question.kind]:
            raise ValueError("That is no answer to this question.")
        self._answers.save(question.key, answer)
        self._history.append(question.key)
        self._advance()

    def skip(self) -> None:
        key = self._asked().key
        self._skipped.add(key)
        self._history.append(key)
        self._advance()

    def undo(self) -> str:
        """Ask the last question again. Returns the answer that it had, or "skip"."""
        if not self._history:
            raise ValueError("There is nothing to undo.")
        key = self._history[-1]
        if answer := self._answers.given.get(key):
            self._answers.save(key, None)
        self._skipped.discard(self._history.pop())
        self._advance(self._questions[key])
        return answer or "skip"

    def revisit(self) -> None:
        """Ask the skipped questions again."""
        self._history = [key for key in self._history if key not in self._skipped]
        self._skipped.clear()
        self._advance()

    def counts(self) -> dict[str, int]:
        """`left` is what the current block still holds of the current kind of question."""
        given, current = self._answers.given, self.current
        clips = [key for key, one in self._questions.items() if one.kind == "state"]
        number = next((n for n, block in enumerate(self._blocks) if any(self._open(block))), len(self._blocks) - 1)
        return {
            "clips": len(clips),
            "clips_done": sum(key in given for key in clips),
            "samples": len(self._subjects),
            "samples_done": sum(not any(self._unanswered([one])) for one in self._subjects),
            "block": number + 1,
            "blocks": len(self._blocks),
            "left": len({one.key for one in self._open(self._blocks[number]) if current and one.kind == current.kind}),
            "skipped": len(self._skipped),
            "undoable": len(self._history),
        }

    def progress(self) -> str:
        text = "{samples_done:,} of {samples:,} samples are finished, and {clips_done:,} of {clips:,} clips labelled."
        return text.format_map(self.counts())

    def _asked(self) -> Question:
        if self.current is None:
            raise ValueError("There is no question left.")
        return self.current

    def _advance(self, first: Question | None = None) -> None:
        ahead = (one for one in self._ahead() if first is None or one.key != first.key)
        self.current = first or next(ahead, None)
        self.upcoming = next(ahead, None)

    def _ahead(self) -> Iterator[Question]:
        for block in self._blocks:
            if waiting := {one.key for one in self._open(block)}:
                for kind in CHOICES:
                    order = shuffled([one for one in self._needed(block) if one.kind == kind])
                    yield from (one for one in order if one.key in waiting)

    def _needed(self, subjects: Iterable[Subject]) -> Iterator[Question]:
        given = self._answers.given
        for subject in subjects:
            for one in subject.questions:
                if not one.states or given.get(one.states[0]) == given.get(one.states[1]) == "wrong":
                    yield one

    def _unanswered(self, subjects: Iterable[Subject]) -> Iterator[Question]:
        return (one for one in self._needed(subjects) if one.key not in self._answers.given)

    def _open(self, subjects: Iterable[Subject]) -> Iterator[Question]:
        return (one for one in self._unanswered(subjects) if one.key not in self._skipped)

"""Every call to a VLM, kept by its content, with the pictures that were sent and each raw reply."""

import hashlib
from contextlib import suppress
from pathlib import Path

from trajprobe.probes.files import write_whole
from trajprobe.probes.schema import Record
from trajprobe.probes.store import key_of
from trajprobe.probes.verdicts import VlmSettings
from trajprobe.probes.vlm.pictures import Picture
from trajprobe.probes.vlm.questions import Question, Reply
from trajprobe.probes.vlm.transport import RawReply

_UNFINISHED = {
    **dict.fromkeys(("length", "max_tokens"), "it was cut off at the token limit"),
    **{reason: f"the server ended it early ({reason})" for reason in ("content_filter", "error", "abort")},
    "thinking": "it holds thoughts and no answer",
}


class Call(Record):
    """In `parts`, a picture is its caption and its file below calls/."""

    remedy = "delete it to ask again"

    model: str
    vote: int
    system: str
    parts: list[str | tuple[str, str]]
    replies: list[RawReply]


def usable[R: Reply](question: Question[R], raw: RawReply) -> R:
    """The parsed reply. Raises ValueError, with the reason, if it is cut off or malformed."""
    if problem := _UNFINISHED.get((raw.finish or "").lower().partition(":")[0]):
        raise ValueError(problem)
    return question.parse(raw.text)


class CallCache:
    def __init__(self, folder: Path, settings: VlmSettings) -> None:
        self._folder, self._settings = folder, settings

    def key[R: Reply](self, question: Question[R], vote: int) -> str:
        # The token limit decides whether a reply is whole, not what it says: raising it keeps what was paid for.
        backend = self._settings.backend.model_dump(exclude={"max_tokens"})
        return key_of(backend, self._settings.sheets, vote, question.system, _parts(question))

    def find[R: Reply](self, key: str, question: Question[R]) -> R | None:
        for raw in self._replies(key):
            with suppress(ValueError):
                return usable(question, raw)
        return None

    def seconds[R: Reply](self, question: Question[R]) -> float | None:
        """What the replies to all its votes took when they were given, if that is known."""
        votes = range(self._settings.repeats)
        times = [raw.seconds for vote in votes for raw in self._replies(self.key(question, vote))]
        return None if None in times else round(sum(filter(None, times)), 4)

    def keep[R: Reply](self, key: str, question: Question[R], vote: int, raw: RawReply) -> None:
        call = Call(
            model=self._settings.backend.model,
            vote=vote,
            system=question.system,
            parts=_parts(question),
            replies=[*self._replies(key), raw],
        )
        write_whole(self._path(key), call.to_bytes())
        for picture in question.pictures:
            if not (path := self._folder / _file(picture)).exists():
                write_whole(path, picture.jpeg)

    def _replies(self, key: str) -> list[RawReply]:
        try:
            return Call.read(self._path(key)).replies
        except FileNotFoundError:
            return []

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / f"{key}.json"


def _parts[R: Reply](question: Question[R]) -> list[str | tuple[str, str]]:
    return [part if isinstance(part, str) else (part.caption, _file(part)) for part in question.parts]


def _file(picture: Picture) -> str:
    digest = hashlib.sha256(picture.jpeg).hexdigest()[:32]
    return f"pictures/{digest[:2]}/{digest}.jpg"

"""What a back end is given and gives back, and the ways in which it can fail."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from trajprobe.probes.schema import Record


@dataclass(frozen=True)
class Message:
    """`content` is text and JPEG files. `seed` is for a back end that can use one."""

    system: str
    content: Sequence[str | bytes]
    schema: Callable[[], dict[str, Any]]
    seed: int


class RawReply(Record):
    """A reply as it came, with the name of the model that the server says gave it, and the time that it took."""

    text: str
    finish: str | None = None
    model: str | None = None
    tokens_in: int = 0
    tokens_out: int = 0
    seconds: float | None = None


class Transport(Protocol):
    def send(self, message: Message) -> RawReply: ...

    def close(self) -> None: ...


class CallError(Exception):
    """A request that got no reply."""


class Busy(CallError):
    """It may work later: after `wait` seconds, if the server said how long."""

    def __init__(self, message: str, wait: float | None = None, *, rate_limit: bool = False) -> None:
        super().__init__(message)
        self.wait, self.rate_limit = wait, rate_limit


class Rejected(CallError):
    """This request will not work. Others may."""


class Refused(CallError):
    """No request will work until the user changes something."""

"""The label of a step pair, as a pure function of its two readings."""

from collections.abc import Callable, Sequence
from itertools import chain
from math import sqrt
from typing import Literal, Protocol, get_args

import numpy as np

from trajprobe.probes.records import State

Label = Literal["unreadable", "stable", "right_to_wrong", "wrong_to_right", "wrong_to_wrong"]
LABELS: tuple[Label, ...] = get_args(Label)
COMPARED_STATES: tuple[State, ...] = ("wrong", "several")  # `label_pair` looks at no other answer

Points = Sequence[Sequence[float]]


class Seen(Protocol):
    """The parts of a Reading on which a label rests."""

    @property
    def state(self) -> State: ...
    @property
    def answer(self) -> list[str] | None: ...
    @property
    def places(self) -> Points: ...
    @property
    def fringe(self) -> Points: ...
    @property
    def tolerance(self) -> float: ...


def same_answer(one: Seen, other: Seen) -> bool:
    """Equal answers, or ones that differ only in faint ink or by which side of a cell's edge they graze."""
    if one.answer == other.answer:
        return True
    places, others = one.places, other.places
    if not places or not others:
        return False
    (x, y), (other_x, other_y) = _coordinates(places, one.fringe), _coordinates(others, other.fringe)
    squares = (x[:, None] - other_x) ** 2 + (y[:, None] - other_y) ** 2
    farthest = max(squares[: len(places)].min(1).max(), squares[:, : len(others)].min(0).max())
    return sqrt(farthest) <= min(one.tolerance, other.tolerance)


def label_pair[S: Seen](
    before: S,
    after: S,
    *,
    same: Callable[[S, S], bool | None] = same_answer,
    several_is_wrong: bool = False,
) -> Label | None:
    """`same` is asked only where both sides are wrong. If it does not know, there is no label.

    With `several_is_wrong`, a set of faint candidates counts as one wrong answer instead of none.
    """
    states = {before.state, after.state}
    if "unreadable" in states or ("several" in states and not several_is_wrong):
        return "unreadable"
    if before.state == "right":
        return "stable" if after.state == "right" else "right_to_wrong"
    if after.state == "right":
        return "wrong_to_right"
    if (agreed := same(before, after)) is None:
        return None
    return "stable" if agreed else "wrong_to_wrong"


def both_labels[S: Seen](before: S, after: S, same: Callable[[S, S], bool | None]) -> tuple[Label | None, Label | None]:
    """The label, and the label with `several` counted as wrong. `same` is asked once at most."""
    label = label_pair(before, after, same=same)
    return label, label_pair(before, after, same=same, several_is_wrong=True) if label == "unreadable" else label


def _coordinates(places: Points, fringe: Points) -> np.ndarray:
    """A row of x and a row of y."""
    return np.fromiter(chain(*places, *fringe), float).reshape(-1, 2).T

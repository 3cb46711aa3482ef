"""The label of a step pair, as a pure function of its two readings."""

from collections.abc import Callable
from typing import Literal, get_args

import numpy as np

from trajprobe.probes.records import Reading

Label = Literal["unreadable", "stable", "right_to_wrong", "wrong_to_right", "wrong_to_wrong"]
LABELS: tuple[Label, ...] = get_args(Label)


def same_answer(one: Reading, other: Reading) -> bool:
    """Equal answers, or ones that differ only in faint ink or by which side of a cell's edge they graze."""
    if one.answer == other.answer:
        return True
    if not one.places or not other.places:
        return False
    return max(_farthest(one, other), _farthest(other, one)) <= min(one.tolerance, other.tolerance)


def label_pair(
    before: Reading,
    after: Reading,
    *,
    same: Callable[[Reading, Reading], bool | None] = same_answer,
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


def _farthest(one: Reading, other: Reading) -> float:
    gaps = np.linalg.norm(np.array(one.places)[:, None] - np.array(other.places + other.fringe), axis=2)
    return float(gaps.min(1).max())

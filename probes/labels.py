"""The label of a step pair, as a pure function of its two readings."""

from typing import Literal, get_args

import numpy as np

from trajprobe.probes.records import Reading

Label = Literal["unreadable", "stable", "right_to_wrong", "wrong_to_right", "wrong_to_wrong"]
LABELS: tuple[Label, ...] = get_args(Label)


def label_pair(before: Reading, after: Reading, *, several_is_wrong: bool = False) -> Label:
    """With `several_is_wrong`, a set of faint candidates counts as one wrong answer instead of none."""
    states = {before.state, after.state}
    if "unreadable" in states or ("several" in states and not several_is_wrong):
        return "unreadable"
    if before.state == "right":
        return "stable" if after.state == "right" else "right_to_wrong"
    if after.state == "right":
        return "wrong_to_right"
    return "stable" if same_answer(before, after) else "wrong_to_wrong"


def same_answer(one: Reading, other: Reading) -> bool:
    """Equal answers, or ones that differ only in faint ink or by which side of a cell's edge they graze."""
    if one.answer == other.answer:
        return True
    if not one.places or not other.places:
        return False
    return max(_farthest(one, other), _farthest(other, one)) <= min(one.tolerance, other.tolerance)


def _farthest(one: Reading, other: Reading) -> float:
    gaps = np.linalg.norm(np.array(one.places)[:, None] - np.array(other.places + other.fringe), axis=2)
    return float(gaps.min(1).max())
